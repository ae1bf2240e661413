#include "policy/scale.h"

#include "base/clock.h"
#include "base/util.h"

#define CROWDED_FOR (500 * MILLISECOND)
#define WINDOW SECOND

/* Steps come often while a service is in use, so a window this long has ended in idleness. */
#define STALE_AFTER (10 * WINDOW)

static void judge_latency(struct scaler *scaler, const struct scale_settings *settings,
                          const struct scale_reading *reading)
{
    if (reading->now - scaler->window_start < WINDOW)
        return;
    uint64_t timed = reading->timed - scaler->timed, late = reading->late - scaler->late;
    if (reading->now - scaler->window_start >= STALE_AFTER)
        scaler->missing = false;
    /* With requests under way and no answer, nothing has got better. */
    else if (timed || !reading->load)
        scaler->missing = (double)late > (double)timed * settings->late_share;
    scaler->window_start = reading->now;
    scaler->timed = reading->timed;
    scaler->late = reading->late;
}

/* A replica cannot make one request faster, so a missed objective counts only if requests overlap. */
static bool too_much_for(unsigned replicas, const struct scaler *scaler, const struct scale_settings *settings,
                         const struct scale_reading *reading)
{
    return reading->load > (uint64_t)replicas * (scaler->missing ? 1 : settings->queue_depth);
}

void scale_step(struct scaler *scaler, const struct scale_settings *settings, const struct scale_reading *reading)
{
    judge_latency(scaler, settings, reading);
    unsigned before = scaler->wanted;
    unsigned wanted = (unsigned)lesser(greater(before, greater(settings->min, reading->load > 0)), settings->max);

    /* While the first is still waking, a queue says nothing of how many are needed. */
    bool crowded = reading->serving && too_much_for(reading->serving, scaler, settings, reading);
    scaler->crowded_since = !crowded ? 0 : scaler->crowded_since ? scaler->crowded_since : reading->now;
    bool lasting = crowded && reading->now - scaler->crowded_since >= CROWDED_FOR;
    if (lasting && reading->serving >= wanted && wanted < lesser(settings->max, reading->most_that_fit)) {
        wanted++;
        scaler->crowded_since = 0;
    }
    scaler->awake =
        reading->load ? reading->serving + (!reading->serving || (crowded && reading->serving < reading->most_that_fit))
                      : 0;

    if (wanted != before || wanted <= greater(settings->min, 1) || scaler->missing ||
        too_much_for(wanted - 1, scaler, settings, reading)) {
        scaler->needed_at = reading->now;
    } else if (reading->now - scaler->needed_at >= settings->cooldown) {
        wanted--;
        scaler->needed_at = reading->now;
    }
    scaler->wanted = wanted;
}

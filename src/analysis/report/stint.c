#include "analysis/report/stint.h"

#include "analysis/report/figures.h"

/* docs/causes.md has the same thresholds. */
#include <fnmatch.h>

#define HEALTHY_BUSY 0.7
#define FEW_SMS 0.4 /* of the busy time */
#define SMALL_MEMORY 0.3
#define SMALL_BUSY 0.4
#define FULL_BUSY 0.8
#define FULL_CACHE 0.9
#define LONG_PAUSE 30 /* seconds */
#define MUCH_WAITING 0.25
#define MUCH_QUEUEING 0.5
#define OFTEN_HOT 0.1
#define OFTEN_CAPPED 0.25
#define HOT_DEGREES 83
#define SLOW_CLOCK 0.7
#define HUNG_BUSY 0.98
#define HUNG_POWER 0.3
#define HUNG_POWER_UNFED 0.5 /* where its memory is known to be still */
#define HUNG_WATTS 150       /* but on a large card that half is real work, so at most this */
#define HUNG_ACTIVITY 0.02

static double mean_of(const struct stint *stint, const struct subject *subject, enum gauge gauge)
{
    return subject ? gauge_mean(subject, gauge, stint->first, stint->end) : NAN;
}

static struct cell holder_sum(const struct stint *stint, enum gauge gauge)
{
    return stint->claim.holder ? gauge_sum(stint->claim.holder, gauge, stint->first, stint->end) : (struct cell){0};
}

static double gpu_mean(const struct stint *stint, enum gauge gauge)
{
    const struct subject *gpu = stint->setting->gpu->subject;
    return mean_of(stint, gauge >= GAUGE_CLOCK && gauge <= GAUGE_OVERHEATED ? subject_board(gpu) : gpu, gauge);
}

/* Who worked most, or in an idle stint held most memory, or else stayed longest. */
static const struct subject *chief_holder(const struct stint *stint)
{
    bool idle = !(cell_mean(stint->busy) > gauge_facts[GAUGE_BUSY].quiet);
    const struct subject *chief = NULL;
    double most = 0, longest = 0;
    HOLDERS_DURING (holder, stint->setting->gpu, stint->first, stint->end) {
        double there = holder_seconds(holder, stint->first, stint->end);
        if (there <= 0)
            continue;
        double amount = gauge_sum(holder, idle ? GAUGE_MEMORY : GAUGE_BUSY, stint->first, stint->end).sum;
        if (amount > most || (amount == most && there > longest))
            chief = holder, most = amount, longest = there;
    }
    return chief;
}

static void figure_add(float *figure, double value)
{
    *figure = (float)known_sum(*figure, value);
}

static void server_measure(struct stint *stint, const struct subject *server, const struct objective *slo)
{
    float *figures = stint->claim.figures;
    struct cell queue = gauge_sum(server, GAUGE_QUEUED, stint->first, stint->end);
    double answers = server_answers(server, stint->first, stint->end);
    struct quality quality = service_quality(server, slo, stint->first, stint->end);
    if (queue.seen <= 0 && isnan(answers) && isnan(quality.seconds))
        return;
    stint->serves = true;
    stint->answers = known_sum(stint->answers, answers);
    stint->queueing = fmax(stint->queueing, 1 - queue.quiet / queue.seen);
    figure_add(&figures[FIGURE_QUEUED], cell_mean(queue));
    figure_add(&figures[FIGURE_RUNNING], mean_of(stint, server, GAUGE_RUNNING));
    figure_add(&figures[FIGURE_REQUEST_RATE], mean_of(stint, server, GAUGE_SUCCESSES));
    figures[FIGURE_CACHE] = (float)fmax(figures[FIGURE_CACHE], server_cache(server, stint->first, stint->end));
    if (quality.standing > stint->quality.standing) {
        stint->quality = quality;
        figures[FIGURE_LATENCY] = (float)quality.seconds;
        figures[FIGURE_OBJECTIVE] = (float)quality.limit;
    }
    if (!stint->claim.holder)
        stint->claim.holder = server;
}

static struct stint stint_begin(uint32_t first, uint32_t end)
{
    return (struct stint){.first = first, .end = end, .queueing = NAN, .answers = NAN, .claim = claim_blank()};
}

static float if_known(double value)
{
    return value > 0 ? (float)value : NAN;
}

struct stint stint_measure(const struct setting *setting, uint32_t first, uint32_t end, double vacant)
{
    const struct fleet_gpu *gpu = setting->gpu;
    struct stint stint = stint_begin(first, end);
    stint.setting = setting;
    stint.busy = fleet_busy(gpu, first, end);
    double held = 1 - vacant / stint.busy.seen;
    stint.busy.seen -= vacant;
    stint.busy.quiet = fmaxf(0, stint.busy.quiet - (float)vacant);
    stint.claim.gpu = gpu;
    stint.claim.holder = chief_holder(&stint);
    stint.claim.seconds = stint.busy.seen;

    float *figures = stint.claim.figures;
    struct cell memory = gauge_sum(gpu->subject, GAUGE_MEMORY, first, end);
    figures[FIGURE_BUSY] = (float)fmin(1, cell_mean(stint.busy));
    figures[FIGURE_ENGINE] = (float)(gpu_mean(&stint, GAUGE_ENGINE) / held);
    figures[FIGURE_SM] = (float)(gpu_mean(&stint, GAUGE_SM) / held);
    figures[FIGURE_TENSOR] = (float)(gpu_mean(&stint, GAUGE_TENSOR) / held);
    figures[FIGURE_BANDWIDTH] = (float)(gpu_mean(&stint, GAUGE_BANDWIDTH) / held);
    figures[FIGURE_MEMORY] = memory.seen > 0 ? memory.peak : NAN;
    figures[FIGURE_MEMORY_TOTAL] = if_known(gpu->subject->memory);
    figures[FIGURE_POWER] = (float)gpu_mean(&stint, GAUGE_POWER);
    figures[FIGURE_POWER_LIMIT] = if_known(gpu->subject->power_limit);
    figures[FIGURE_CLOCK] = (float)gpu_mean(&stint, GAUGE_CLOCK);
    figures[FIGURE_TOP_CLOCK] = if_known(setting->top_clock);
    figures[FIGURE_TEMPERATURE] = (float)gpu_mean(&stint, GAUGE_TEMPERATURE);
    figures[FIGURE_KERNEL] = if_known(figures[FIGURE_BUSY] / mean_of(&stint, stint.claim.holder, GAUGE_LAUNCHES));

    LISTED_EACH (server, &gpu->servers)
        server_measure(&stint, server, setting->slo);
    if (!stint.serves && setting->assumes_slo) {
        stint.quality.standing = STANDING_UNMEASURED;
        figures[FIGURE_OBJECTIVE] = (float)clock_seconds(setting->slo->limit);
    }
    return stint;
}

static bool claim_busy(struct stint *stint, enum reason reason, double share, double threshold)
{
    stint->claim.reason = reason;
    stint->claim.busy = stint->busy.sum * share;
    stint->claim.figures[FIGURE_THRESHOLD] = (float)threshold;
    return true;
}

static bool claim_idle(struct stint *stint, enum reason reason, double threshold)
{
    stint->claim.idle = fmax(0, stint->busy.seen - stint->busy.sum);
    return claim_busy(stint, reason, 0, threshold);
}

/* Waits are measured only of those who have used the GPU lately. */
bool stint_is_attended(const struct stint *stint)
{
    return holder_sum(stint, GAUGE_ON_CPU).seen >= 0.9 * stint->busy.seen;
}

bool stint_judge_hang(struct stint *stint)
{
    const float *figures = stint->claim.figures;
    double activity = fmaxf(figures[FIGURE_BANDWIDTH], figures[FIGURE_TENSOR]);
    double unfed = fmin(HUNG_POWER_UNFED, fmax(HUNG_POWER, HUNG_WATTS / stint->setting->full_power));
    double threshold = isnan(figures[FIGURE_BANDWIDTH]) ? HUNG_POWER : unfed;
    bool progresses = stint->answers > 0 || holder_sum(stint, GAUGE_LAUNCHES).sum > 0 || activity > HUNG_ACTIVITY ||
                      (isnan(activity) && figures[FIGURE_SM] > 2 * HUNG_ACTIVITY);
    if (progresses || figures[FIGURE_BUSY] < HUNG_BUSY ||
        !(figures[FIGURE_POWER] <= threshold * stint->setting->full_power))
        return false;
    stint->claim.idle = fmax(0, stint->busy.seen - stint->busy.sum);
    return claim_busy(stint, REASON_SPINNING, 1, threshold);
}

static bool is_unclear(struct stint *stint)
{
    double busy = gpu_mean(stint, GAUGE_BUSY), engine = gpu_mean(stint, GAUGE_ENGINE);
    double video = gpu_mean(stint, GAUGE_VIDEO);
    if (fabs(busy - engine) > 0.4 && fmin(busy, engine) < 0.1 * fmax(busy, engine))
        return claim_busy(stint, DOUBT_DISAGREE, 0, NAN);
    if (video > 0.1 && stint->claim.figures[FIGURE_BUSY] < HEALTHY_BUSY)
        return claim_busy(stint, DOUBT_VIDEO, 0, NAN);
    return false;
}

/* These cards reach their top clock only under a light load, and their limit cannot be raised. */
static bool has_all_its_power(const struct stint *stint)
{
    static const struct {
        const char *model;
        double watts;
    } cards[] = {
        {"* A2", 60},        {"* T4", 70},       {"* T4G", 70},        {"* L4", 72},
        {"* P4", 75},        {"* A10", 150},     {"* A30", 165},       {"* A40", 300},
        {"* L40", 300},      {"* L40S", 350},    {"*A100-PCIE*", 250}, {"*A100 80GB PCIe", 300},
        {"*H100 PCIe", 350}, {"*H100 NVL", 400}, {"*H200 NVL", 600},   {"*H100 80GB HBM3", 700},
        {"* H200", 700},     {"* B200", 1000},
    };
    const char *model = subject_board(stint->setting->gpu->subject)->name;
    double watts = fmaxf(stint->claim.figures[FIGURE_POWER], stint->claim.figures[FIGURE_POWER_LIMIT]);
    for (size_t i = 0; model && i < COUNT(cards); i++)
        if (fnmatch(cards[i].model, model, 0) == 0)
            return watts >= 0.9 * cards[i].watts;
    return false;
}

/* A GPU at full load sits at its power limit by design, and an idle one lowers its clock. Neither is a fault. */
static bool is_throttled(struct stint *stint)
{
    float *figures = stint->claim.figures;
    if (figures[FIGURE_BUSY] < HEALTHY_BUSY)
        return false;
    double hot = gpu_mean(stint, GAUGE_OVERHEATED), capped = gpu_mean(stint, GAUGE_POWER_CAPPED);
    double awake = 1 - stint->busy.quiet / stint->busy.seen;
    double speed = figures[FIGURE_CLOCK] / figures[FIGURE_TOP_CLOCK] / awake;
    bool slow = speed < SLOW_CLOCK;
    if (hot >= OFTEN_HOT || (slow && isnan(hot) && figures[FIGURE_TEMPERATURE] >= HOT_DEGREES)) {
        figures[FIGURE_SLOWED] = (float)hot;
        return claim_busy(stint, REASON_HOT, speed < 0.95 ? 1 - speed : hot, isnan(hot) ? NAN : OFTEN_HOT);
    }
    if (!slow)
        return false;
    bool at_limit = capped >= OFTEN_CAPPED || figures[FIGURE_POWER] >= 0.9 * figures[FIGURE_POWER_LIMIT];
    if ((at_limit || isnan(figures[FIGURE_POWER_LIMIT])) && has_all_its_power(stint))
        return false;
    figures[FIGURE_SLOWED] = (float)capped;
    /* A light load that is always there, such as a display, lets the clock fall too. */
    return (at_limit || !(figures[FIGURE_BANDWIDTH] < 0.1)) &&
           claim_busy(stint, at_limit ? REASON_CAPPED : REASON_LOW_CLOCK, 1 - speed, SLOW_CLOCK);
}

static bool has_queue(const struct stint *stint)
{
    enum standing standing = stint->quality.standing;
    return stint->claim.figures[FIGURE_QUEUED] >= 1 && stint->queueing >= MUCH_QUEUEING && standing != STANDING_MET &&
           standing != STANDING_EASY;
}

static bool is_overloaded(struct stint *stint)
{
    float *figures = stint->claim.figures;
    bool full = figures[FIGURE_BUSY] >= HEALTHY_BUSY || figures[FIGURE_CACHE] >= FULL_CACHE;
    if (has_queue(stint))
        return full && claim_busy(stint, REASON_QUEUE, 1, MUCH_QUEUEING);
    if (stint->quality.standing == STANDING_MISSED)
        return claim_busy(stint, REASON_LATE, 1, NAN);
    double waiting = 0;
    HOLDERS_DURING (holder, stint->setting->gpu, stint->first, stint->end)
        waiting = fmax(waiting, gauge_sum(holder, GAUGE_WAITING, stint->first, stint->end).sum / stint->busy.seen);
    if (!full || waiting < MUCH_WAITING)
        return false;
    figures[FIGURE_WAIT] = (float)fmin(1, waiting);
    return claim_busy(stint, REASON_TURNS, 1, MUCH_WAITING);
}

static bool has_small_kernels(struct stint *stint)
{
    const float *figures = stint->claim.figures;
    double fill = figures[FIGURE_SM] / figures[FIGURE_BUSY];
    /* A kernel that is bound by memory needs few SMs to get all that the GPU has. */
    bool streams = figures[FIGURE_BANDWIDTH] >= 0.5;
    return figures[FIGURE_BUSY] >= HEALTHY_BUSY && fill < FEW_SMS && !streams &&
           claim_busy(stint, REASON_FEW_SMS, 1 - fill, FEW_SMS);
}

static bool is_busy(struct stint *stint)
{
    const float *figures = stint->claim.figures;
    if (figures[FIGURE_BUSY] < HEALTHY_BUSY)
        return false;
    bool faint = figures[FIGURE_POWER] < 0.4 * stint->setting->full_power || figures[FIGURE_BANDWIDTH] < 0.05;
    if (isnan(figures[FIGURE_SM]) && faint && !(figures[FIGURE_POWER] > 0.6 * figures[FIGURE_POWER_LIMIT]))
        claim_busy(stint, DOUBT_LOW_POWER, 0, NAN);
    else if (gpu_mean(stint, GAUGE_POWER_CAPPED) >= OFTEN_CAPPED && !has_all_its_power(stint) &&
             !(subject_board(stint->setting->gpu->subject)->top_clock > 0))
        claim_busy(stint, DOUBT_CAPPED, 0, NAN);
    return true;
}

/* Of a server, only while requests wait: between them it waits for the network, as it should. */
static bool is_held_up(struct stint *stint)
{
    if (stint->serves ? !has_queue(stint) : stint->quality.standing != STANDING_NO_OBJECTIVE)
        return false;
    enum reason reason = REASON_NONE;
    double most = MUCH_WAITING * (1 - stint->claim.figures[FIGURE_BUSY]);
    for (enum gauge gauge = GAUGE_ON_CPU; gauge <= GAUGE_ON_SYNC; gauge++) {
        double share = holder_sum(stint, gauge).sum / stint->busy.seen;
        if (share > most) {
            stint->claim.figures[FIGURE_WAIT] = (float)(most = share);
            reason = REASON_ON_CPU + (gauge - GAUGE_ON_CPU);
        }
    }
    if (reason == REASON_NONE && has_queue(stint))
        reason = REASON_IDLE_QUEUE;
    return reason != REASON_NONE && claim_idle(stint, reason, HEALTHY_BUSY);
}

static bool has_headroom(struct stint *stint)
{
    enum standing standing = stint->quality.standing;
    return (standing == STANDING_MET || standing == STANDING_UNMEASURED) &&
           claim_idle(stint, standing == STANDING_MET ? REASON_PROTECTS : REASON_MAY_PROTECT, NAN);
}

static bool is_oversized(struct stint *stint)
{
    const float *figures = stint->claim.figures;
    double awake = stint->busy.seen - stint->busy.quiet;
    return figures[FIGURE_MEMORY] <= SMALL_MEMORY * figures[FIGURE_MEMORY_TOTAL] && awake > stint->busy.seen / 2 &&
           stint->busy.sum <= SMALL_BUSY * awake && stint->busy.peak < FULL_BUSY &&
           claim_idle(stint, REASON_SMALL_LOAD, SMALL_MEMORY);
}

/*
 * Gaps that are shorter than the time between readings make some readings idle by chance, and runs of those look like
 * pauses. Real pauses end much less often than chance would have it.
 */
static double pause_length(const struct stint *stint)
{
    const struct cell *busy = &stint->busy;
    double awake = 1 - busy->quiet / busy->seen;
    if (stint->setting->period > 0 && busy->spells >= 0.6 * awake * busy->quiet / stint->setting->period)
        return NAN;
    return busy->quiet / fmaxf(1, busy->spells);
}

static bool lacks_demand(struct stint *stint)
{
    const struct cell *busy = &stint->busy;
    double pause = pause_length(stint);
    stint->claim.figures[FIGURE_PAUSE] = if_known(pause);
    if (stint->serves)
        return claim_idle(stint, REASON_FEW_REQUESTS, HEALTHY_BUSY);
    bool pauses = pause >= LONG_PAUSE && busy->quiet >= 0.4 * (busy->seen - busy->sum);
    bool rests = holder_sum(stint, GAUGE_ON_CPU).seen > 0;
    return (pauses || rests || busy->quiet >= 0.85 * busy->seen) && claim_idle(stint, REASON_PAUSES, HEALTHY_BUSY);
}

void stint_judge(struct stint *stint)
{
    static bool (*const rules[])(struct stint *) = {
        is_unclear, is_throttled, is_overloaded, has_small_kernels, is_busy,
        is_held_up, has_headroom, is_oversized,  lacks_demand,
    };
    for (size_t i = 0; i < COUNT(rules); i++)
        if (rules[i](stint))
            return;
    claim_idle(stint, REASON_GAPS, HEALTHY_BUSY);
}

struct claim server_judge(const struct subject *server, const struct objective *slo)
{
    struct stint stint = stint_begin(ALL_TIME);
    server_measure(&stint, server, slo);
    for (const struct track *track = server->tracks; track; track = track->next)
        stint.claim.seconds = fmax(stint.claim.seconds, track_sum(track, ALL_TIME).seen);
    if (stint.claim.seconds >= LEAST_SECONDS && has_queue(&stint))
        claim_busy(&stint, REASON_QUEUE, 0, MUCH_QUEUEING);
    else if (stint.claim.seconds >= LEAST_SECONDS && stint.quality.standing == STANDING_MISSED)
        claim_busy(&stint, REASON_LATE, 0, NAN);
    return stint.claim;
}

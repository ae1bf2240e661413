#include "analysis/report/headline.h"

#include "analysis/report/figures.h"
#include "analysis/report/wording.h"

static double number_at(const json_t *object, const char *key)
{
    const json_t *number = json_object_get(object, key);
    return json_is_number(number) ? json_number_value(number) : NAN;
}

static void snapshot_write(struct buffer *out, const json_t *report)
{
    size_t i, held = 0;
    const json_t *gpu;
    json_array_foreach (json_object_get(report, "gpus"), i, gpu)
        held += number_at(gpu, "allocated_pct") > 50 && number_at(gpu, "busy_pct") <= 100 * STILL_BUSY &&
                !(number_at(gpu, "video_pct") > 0);
    if (held)
        buffer_printf(out, " %zu %s held but idle.", held, held == 1 ? "was" : "were");
    buffer_text(out, " That is too little to name a cause.");
}

static void waste_write(struct buffer *out, const json_t *report)
{
    const json_t *summary = json_object_get(report, "summary"), *finding;
    double wasted = number_at(summary, "wasted_gpu_hours");
    const char *chief = NULL;
    double most = 0;
    bool overloaded = false;
    size_t i;
    json_array_foreach (json_object_get(report, "findings"), i, finding) {
        overloaded |= strcmp(json_text(finding, "cause"), "overloaded") == 0;
        if (json_is_true(json_object_get(finding, "waste")) && number_at(finding, "gpu_hours") > most)
            most = number_at(finding, "gpu_hours"), chief = json_text(finding, "cause");
    }
    if (chief)
        buffer_printf(out, " %.0f%% of the GPU time was wasted; the largest cause is %s.",
                      100 * wasted / number_at(summary, "gpu_hours"), chief);
    else
        buffer_text(out, " No waste was found.");
    if (overloaded)
        buffer_text(out, " Some work waits for want of capacity.");
}

json_t *headline_json(const json_t *report)
{
    const json_t *summary = json_object_get(report, "summary");
    size_t count = json_count(summary, "gpus");
    double busy = number_at(summary, "busy_pct"), hours = number_at(summary, "gpu_hours");
    if (!count)
        return json_string("These inputs have no GPU readings.");
    if (isnan(busy))
        return json_string("These inputs have no GPU utilisation, so busy and idle time are unknown.");
    AUTO(buffer_free) struct buffer out = {0};
    if (count == 1)
        buffer_printf(&out, "The GPU was busy %.0f%% ", busy);
    else
        buffer_printf(&out, "%zu GPUs were busy %.0f%% ", count, busy);
    buffer_text(&out, hours > 0 ? "of " : "at that moment");
    if (hours > 0)
        seconds_write(&out, HOUR_SECONDS * hours / number_at(summary, "boards"));
    buffer_text(&out, ".");
    if (isnan(number_at(summary, "wasted_gpu_hours")))
        snapshot_write(&out, report);
    else
        waste_write(&out, report);
    return text_json(buffer_span(&out));
}

#include "daemon/measure.h"

#include "daemon/summary.h"

void measure_update(struct workload *workload)
{
    struct measure *measure = &workload->measure;
    const struct policy_report *report = &workload->policy.report;
    bool waits = report->closed && report->wants_wake;
    unsigned gpus = 0;
    for (size_t gpu = 0; workload->preloaded && gpu < node.cards.count; gpu++) {
        measure->peak = greater(measure->peak, summary_charged(workload, gpu));
        gpus += report->use[gpu].present;
        waits |= report->use[gpu].asked > 0;
    }
    measure->gpus = (unsigned)greater(measure->gpus, gpus);

    int64_t now = clock_now();
    measure->spent[measure->activity] += now - measure->since;
    measure->since = now;
    measure->activity = !measure->gpus || waits || report->unsettled || workload->policy.held ? ACTIVITY_UNSEEN
                        : report->quiet_since == NEVER                                        ? ACTIVITY_BUSY
                                                                                              : ACTIVITY_IDLE;
}

json_t *measure_json(const struct workload *workload)
{
    struct measure measure = workload->measure;
    measure.spent[measure.activity] += clock_now() - measure.since;
    int64_t busy = measure.spent[ACTIVITY_BUSY], seen = busy + measure.spent[ACTIVITY_IDLE];
    return json_pack("{sf so so si sb}", "seconds", clock_seconds(seen),                                //
                     "busy_pct", seen ? json_real(100.0 * (double)busy / (double)seen) : json_null(),   //
                     "bytes_peak", measure.gpus ? json_integer((json_int_t)measure.peak) : json_null(), //
                     "gpus", (int)measure.gpus, "can_park", workload->policy.report.can_park);
}

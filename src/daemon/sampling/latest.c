#include "daemon/sampling/latest.h"

#include "base/json.h"

static struct sample latest;

void latest_set(const struct sample *sample)
{
    struct buffer holders = latest.holders;
    holders.size = 0;
    buffer_add(&holders, buffer_span(&sample->holders));
    latest = *sample;
    latest.holders = holders;
}

static bool is_share(enum gauge gauge)
{
    return gauge_facts[gauge].most == 1;
}

static json_t *gauges_json(const double *gauges)
{
    json_t *object = json_pack("{sf}", "age", clock_seconds(clock_now() - latest.end));
    for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++) {
        if (isnan(gauges[gauge]))
            continue;
        char key[64];
        snprintf(key, sizeof key, "%s%s", gauge_facts[gauge].name,
                 is_share(gauge)       ? "_pct"
                 : gauge_counts(gauge) ? "_per_second"
                                       : "");
        double value = gauges[gauge] * (is_share(gauge)       ? 100
                                        : gauge_counts(gauge) ? 1 / clock_seconds(latest.end - latest.start)
                                                              : 1);
        json_object_set_new(object, key, gauge == GAUGE_MEMORY ? json_integer((json_int_t)value) : json_real(value));
    }
    return object;
}

json_t *latest_of_gpu(size_t gpu, uid_t caller)
{
    if (!latest.end)
        return json_null();
    json_t *object = gauges_json(latest.gpus[gpu].gauges), *outside = json_array();
    BUFFER_EACH (const struct holder, holder, &latest.holders) {
        if (holder->gpu != gpu || holder->is_workload ||
            (holder->uid != NO_USER && !node_is_owner(caller) && holder->uid != caller))
            continue;
        json_t *item = json_pack("{so so so}", "pid", holder->pid ? json_integer(holder->pid) : json_null(), "name",
                                 text_json(span_of(holder->name)), "uid",
                                 holder->uid == NO_USER ? json_null() : json_integer(holder->uid));
        json_object_update_new(item, gauges_json(holder->gauges));
        json_array_append_new(outside, item);
    }
    json_object_set_new(object, "outside", outside);
    return object;
}

/* Over its GPUs, shares are averaged and the rest is added up. */
json_t *latest_of_workload(const struct workload *workload)
{
    double sums[GAUGE_COUNT] = {0};
    unsigned counts[GAUGE_COUNT] = {0};
    BUFFER_EACH (const struct holder, holder, &latest.holders) {
        if (!holder->is_workload || holder->id != workload->spec.id || holder->uid != workload->uid)
            continue;
        for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++) {
            sums[gauge] += isnan(holder->gauges[gauge]) ? 0 : holder->gauges[gauge];
            counts[gauge] += !isnan(holder->gauges[gauge]);
        }
    }
    for (enum gauge gauge = 0; gauge < GAUGE_COUNT; gauge++)
        sums[gauge] = !counts[gauge] ? NAN : is_share(gauge) ? sums[gauge] / counts[gauge] : sums[gauge];
    return counts[GAUGE_ALLOCATED] ? gauges_json(sums) : json_null();
}

#include "analysis/plan/measured.h"

#include "analysis/plan/rules.h"
#include "base/clock.h"
#include "base/units.h"
#include "sources/smi_csv.h"
#include "wire/spec.h"

#include <errno.h>
#include <math.h>

/* Less than any context: the driver's own, or a login screen's. */
#define EMPTY_CARD (100 * MIB)

/* NAN for what is unknown. */
static int add(struct demands *demands, struct demand *demand, double peak, double busy, struct error *err)
{
    /* Two users, or two machines, may have the same names. */
    while (json_object_get(demands->names, demand->name))
        demand->name = demands_text(demands, "%s-%zu", demand->name, demands->count + 1);
    demand->busy = isnan(busy) ? 1 : fmin(fmax(busy, 0), 1);
    if (isnan(peak)) {
        demand->whole = true;
        demand->basis = "not measured, so the whole card";
    } else {
        demand->memory = (uint64_t)fmin(fmax(peak, 0), 1e18);
        demand->spare = (uint64_t)((double)demand->memory * DEFAULT_HEADROOM);
        demand->basis =
            demands_text(demands, "peak %s + up to %g%%", size_text(demand->memory), 100 * DEFAULT_HEADROOM);
    }
    if (isnan(busy))
        demands_note(demands, "%s has no reading of how busy it is, so it counts as always busy.", demand->name);
    return demands_add(demands, demand, err);
}

static double number(const json_t *object, const char *key)
{
    return json_is_number(json_object_get(object, key)) ? json_number_value(json_object_get(object, key)) : NAN;
}

static struct objective objective_of(const json_t *services, const char *name)
{
    size_t i;
    json_t *service;
    json_array_foreach (services, i, service) {
        const json_t *slo = json_object_get(service, "slo");
        double seconds = number(slo, "seconds"), percentile = number(slo, "percentile");
        if (name && json_text(service, "name") && strcmp(json_text(service, "name"), name) == 0 && seconds > 0 &&
            seconds < 1e9 && percentile > 0 && percentile < 100)
            return (struct objective){(int64_t)(seconds * SECOND), 1 - percentile / 100};
    }
    return (struct objective){0};
}

static int add_workload(const char *origin, const json_t *workload, const json_t *services, struct demands *demands,
                        struct error *err)
{
    const json_t *measured = json_object_get(workload, "measured");
    struct demand demand = DEMAND_DEFAULTS;
    if (!json_text(workload, "name"))
        return error_set(err, EINVAL, "%s: a workload has no name", origin);
    demand.name = demands_text(demands, "%s", json_text(workload, "name"));
    demand.origin = origin;
    demand.slo = objective_of(services, json_text(workload, "service"));
    demand.gpus = (unsigned)lesser(greater(json_count(measured, "gpus"), 1), UINT16_MAX);
    demand.suspend = !json_is_false(json_object_get(measured, "can_park"));
    demand.isolation = terms_from(workload).exclusive ? ISOLATION_EXCLUSIVE : ISOLATION_NONE;
    return add(demands, &demand, number(measured, "bytes_peak"), number(measured, "busy_pct") / 100, err);
}

int measured_read_status(const char *origin, const json_t *status, struct demands *demands, struct error *err)
{
    const json_t *gpus = json_object_get(status, "gpus"), *services = json_object_get(status, "services");
    size_t i, before = demands->count, queued = 0;
    json_t *item;
    json_array_foreach (gpus, i, item)
        if (json_text(item, "name") && number(item, "total") > (double)demands->hardware.memory)
            hardware_identify(json_text(item, "name"), json_count(item, "total"), &demands->hardware);
    demands->per_node = (unsigned)greater(demands->per_node, json_array_size(gpus));
    demands->simulated |= json_is_true(json_object_get(status, "simulated"));

    double shortest = NAN;
    json_array_foreach (json_object_get(status, "workloads"), i, item) {
        if (json_is_null(json_object_get(item, "pid"))) {
            queued++;
            continue;
        }
        shortest = fmin(shortest, number(json_object_get(item, "measured"), "seconds"));
        if (add_workload(origin, item, services, demands, err) < 0)
            return -1;
    }
    json_array_foreach (services, i, item)
        if (!json_array_size(json_object_get(item, "replicas")) &&
            add_workload(origin, item, services, demands, err) < 0)
            return -1;
    if (demands->count == before)
        return error_set(err, ENODATA, "%s has no workloads: start them with 'gpudoze run', or give a list of them",
                         origin);
    if (queued)
        demands_note(demands, "Jobs that have not started are left out: %zu.", queued);
    if (shortest >= 0 && shortest < 24 * 3600)
        demands_note(demands, "The shortest measurement took %s, so it may have missed peaks.",
                     duration_text((int64_t)(shortest * 1000) * MILLISECOND));
    return 0;
}

/* The log is periodic, so samples weigh the same, and a gap counts for nothing. */
struct logged {
    const char *name;
    double peak, total, busy;
    size_t readings; /* of `busy` */
};

static struct logged *logged_for(const struct smi_sample *sample, const char *prefix, struct buffer *gpus,
                                 json_t *places, struct arena *arena)
{
    char name[200];
    snprintf(name, sizeof name, "%.80s%.*s%sgpu%.*s", prefix, (int)lesser(sample->host.size, 64), sample->host.bytes,
             sample->host.size ? "-" : "", (int)lesser(sample->gpu.size, 48), sample->gpu.bytes);
    const json_t *place = json_object_get(places, name);
    if (place)
        return BUFFER_ITEMS(gpus, struct logged) + json_integer_value(place);
    json_object_set_new_nocheck(places, name, json_integer(BUFFER_COUNT(gpus, struct logged)));
    struct logged *gpu = BUFFER_PUSH(gpus, struct logged);
    *gpu = (struct logged){arena_copy(arena, span_of(name)), .peak = NAN, .total = NAN};
    return gpu;
}

static int add_logged(const char *origin, const struct logged *gpu, struct demands *demands, struct error *err)
{
    if (gpu->readings && !gpu->busy && gpu->peak < EMPTY_CARD) {
        demands_note(demands, "%s was never used, and is left out.", gpu->name);
        return 0;
    }
    struct demand demand = DEMAND_DEFAULTS;
    demand.name = gpu->name;
    demand.origin = origin;
    double peak = gpu->peak;
    if (gpu->total > 0) {
        /* The reading includes a context, which the rules add again; and whatever the reading, it did fit this card. */
        demand.memory = rules_largest(&(struct hardware){.memory = (uint64_t)gpu->total});
        peak = isnan(peak) ? peak : fmin(peak - (double)context_estimate((uint64_t)gpu->total), (double)demand.memory);
    }
    return add(demands, &demand, peak, gpu->readings ? gpu->busy / (double)gpu->readings : NAN, err);
}

int measured_read_log(struct csv *csv, const char *prefix, struct demands *demands, struct error *err)
{
    if (smi_csv_begin(csv, err) < 0)
        return -1;
    AUTO(buffer_free) struct buffer gpus = {0};
    json_auto_t *places = json_object();
    struct smi_sample sample;
    size_t damaged = 0;
    bool numbered = false;
    int more;
    while ((more = smi_csv_next(csv, &sample, &damaged, err)) > 0) {
        /* A sample that lacks every reading still shows that the GPU is there, unless it is a stray line. */
        if (isnan(sample.busy) && isnan(sample.used) && isnan(sample.total) && !span_starts(sample.model, "NVIDIA")) {
            damaged++;
            continue;
        }
        struct logged *gpu = logged_for(&sample, prefix, &gpus, places, demands->arena);
        if (BUFFER_COUNT(&gpus, struct logged) > PLAN_MOST_REPLICAS)
            return error_set(err, E2BIG, "%s has more than %d GPUs", csv_name(csv), PLAN_MOST_REPLICAS);
        if (sample.total > (double)demands->hardware.memory || (!demands->hardware.memory && !gpu->readings))
            hardware_identify(sample.model.bytes, sample.total > 0 ? (uint64_t)sample.total : 0, &demands->hardware);
        numbered |= sample.gpu.size > 0;
        gpu->peak = fmax(gpu->peak, sample.used);
        gpu->total = fmax(gpu->total, sample.total);
        gpu->readings += !isnan(sample.busy);
        gpu->busy += isnan(sample.busy) ? 0 : sample.busy;
    }
    if (more < 0)
        return -1;
    if (!gpus.size)
        return error_set(err, ENODATA, "%s has no readings", csv_name(csv));
    const char *origin = demands_text(demands, "%s", csv_name(csv));
    if (damaged)
        demands_note(demands, "%s: lines that were damaged or had no reading: %zu.", origin, damaged);
    if (!numbered)
        demands_note(demands, "%s has no index or uuid, so it is read as one GPU.", origin);
    for (size_t i = 0; i < BUFFER_COUNT(&gpus, struct logged); i++)
        if (add_logged(origin, &BUFFER_ITEMS(&gpus, struct logged)[i], demands, err) < 0)
            return error_wrap(err, "%s", origin);
    return 0;
}

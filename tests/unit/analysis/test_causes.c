/* Each cause is found where it is planted, and nothing else is. Look-alikes stand side by side. */
#include "analysis/report/report.h"
#include "planted.h"
#include "unit.h"

#include <math.h>

#define HOUR 3600.0
#define DAY (24 * HOUR)
#define SEEDS 8

static void healthy(struct planting *at)
{
    bool checkpoint = fmod(at->time, 1200) > 1140;
    at_work(at, checkpoint ? 0 : about(at, 0.93, 0.1), 60);
}

static void unused(struct planting *at)
{
    at_work(at, random_chance(&at->seed, 3) ? 0.04 : 0, 0.004);
}

static void hoarded(struct planting *at)
{
    at_work(at, at->time < at->length / 20 ? about(at, 0.9, 0.1) : about(at, 0, 0.02), 40);
    if (random_in(&at->seed, 0, 999) == 0)
        at_work(at, 0.3, 40);
}

static void reserved(struct planting *at)
{
    unused(at);
    at->gpu[GAUGE_ALLOCATED] = at->holder[GAUGE_ALLOCATED] = 1;
}

static void asleep(struct planting *at)
{
    at_work(at, 0, 40);
    at->holder[GAUGE_ALLOCATED] = 0;
    at->holder[GAUGE_ASLEEP] = 1;
}

static void bursts(struct planting *at)
{
    double scale = fmax(1, at->period / 10);
    at_work(at, in_burst(at, 40 * scale, 120 * scale) ? about(at, 0.85, 0.15) : about(at, 0, 0.02), 40);
}

static void office_hours(struct planting *at)
{
    at_work(at, fmod(at->time, DAY) < 9 * HOUR ? about(at, 0.5, 0.3) : 0, 40);
}

static void notebook(struct planting *at)
{
    at_work(at, fmod(at->time, DAY) < 2 * HOUR ? about(at, 0.9, 0.1) : 0, 40);
}

static void tides(struct planting *at)
{
    at_work(at, about(at, 0.4 + 0.3 * sin(at->time * 2 * M_PI / DAY), 0.1), 40);
}

static void sawtooth(struct planting *at)
{
    at_work(at, in_burst(at, 2, 3) ? about(at, 0.95, 0.05) : about(at, 0, 0.02), 40);
}

static void small_sawtooth(struct planting *at)
{
    at_work(at, in_burst(at, 1, 3) ? about(at, 0.95, 0.05) : about(at, 0.1, 0.05), 8);
}

static void half_fed(struct planting *at)
{
    at_work(at, about(at, 0.3, 0.15), 60);
}

static void oversized(struct planting *at)
{
    at_work(at, about(at, 0.2, 0.1), 8);
}

static void small_but_busy(struct planting *at)
{
    at_work(at, about(at, 0.95, 0.05), 8);
}

static void waits_for(struct planting *at, enum gauge gauge)
{
    sawtooth(at);
    at->holder[GAUGE_ALLOCATED] = 1;
    for (enum gauge other = GAUGE_ON_CPU; other <= GAUGE_ON_SYNC; other++)
        at->holder[other] = about(at, other == gauge ? 0.5 : 0.05, 0.05);
}

static void on_cpu(struct planting *at)
{
    waits_for(at, GAUGE_ON_CPU);
}

static void on_storage(struct planting *at)
{
    waits_for(at, GAUGE_ON_STORAGE);
}

static void on_network(struct planting *at)
{
    waits_for(at, GAUGE_ON_NETWORK);
}

static void on_copies(struct planting *at)
{
    waits_for(at, GAUGE_ON_COPIES);
}

static void on_sync(struct planting *at)
{
    waits_for(at, GAUGE_ON_SYNC);
}

static void all_on_storage(struct planting *at)
{
    on_storage(at);
    at_work(at, about(at, 0, 0.01), 40);
}

static void on_nothing(struct planting *at)
{
    waits_for(at, GAUGE_ALLOCATED);
}

static void full_sms(struct planting *at)
{
    at_work(at, about(at, 1, 0.01), 60);
    at->gpu[GAUGE_SM] = about(at, 0.8, 0.1);
}

static void small_kernels(struct planting *at)
{
    full_sms(at);
    at->gpu[GAUGE_SM] = about(at, 0.15, 0.08);
    at->gpu[GAUGE_POWER] = about(at, 180, 25);
    at->gpu[GAUGE_BANDWIDTH] = about(at, 0.06, 0.04);
}

static void hung(struct planting *at)
{
    small_kernels(at);
    at->gpu[GAUGE_POWER] = about(at, 130, 10);
    at->gpu[GAUGE_BANDWIDTH] = about(at, 0, 0.01);
}

static void hangs_midway(struct planting *at)
{
    (at->time < 0.4 * at->length ? full_sms : hung)(at);
}

static void compute_bound(struct planting *at)
{
    full_sms(at);
    at->gpu[GAUGE_BANDWIDTH] = 0;
}

static void at_power_limit(struct planting *at)
{
    full_sms(at);
    at->gpu[GAUGE_POWER_CAPPED] = random_chance(&at->seed, 90);
    at->gpu[GAUGE_OVERHEATED] = 0;
    at->gpu[GAUGE_CLOCK] = about(at, 1650, 100);
}

static void capped(struct planting *at)
{
    at_power_limit(at);
    at->gpu[GAUGE_CLOCK] = about(at, 1000, 100);
}

static void overheated(struct planting *at)
{
    full_sms(at);
    bool hot = random_chance(&at->seed, 60);
    at->gpu[GAUGE_OVERHEATED] = hot;
    at->gpu[GAUGE_CLOCK] = about(at, hot ? 1100 : 1900, 80);
}

static void well_served(struct planting *at)
{
    at_work(at, about(at, 0.9, 0.1), 72);
    at_service(at, 50, random_chance(&at->seed, 10), 0.4);
}

static void overloaded(struct planting *at)
{
    at_work(at, about(at, 0.97, 0.05), 72);
    at_service(at, 60, 40, 8);
}

static void long_queue_in_time(struct planting *at)
{
    overloaded(at);
    at->latency = 0.4;
}

static void idle_queue(struct planting *at)
{
    at_work(at, about(at, 0.15, 0.1), 72);
    at_service(at, 10, 30, 8);
}

static void tiny_model_queue(struct planting *at)
{
    at_work(at, 0.02, 0.5);
    at_service(at, 10, 30, 8);
}

static void stuck_server(struct planting *at)
{
    at_work(at, 0, 72);
    at_service(at, 0, 30, 8);
}

static void no_requests(struct planting *at)
{
    at_work(at, 0, 72);
    at_service(at, 0, 0, 1);
}

static void light_traffic(struct planting *at)
{
    at_work(at, about(at, 0.35, 0.2), 72);
    at_service(at, 20, 0, 0.4);
}

static void light_and_quick(struct planting *at)
{
    light_traffic(at);
    at->latency = 0.02;
}

static void light_and_late(struct planting *at)
{
    light_traffic(at);
    at->latency = 2;
}

static void video(struct planting *at)
{
    at_work(at, about(at, 0.04, 0.04), 3);
    at->gpu[GAUGE_VIDEO] = about(at, 0.9, 0.1);
}

static void disagreeing(struct planting *at)
{
    full_sms(at);
    at->gpu[GAUGE_SM] = at->gpu[GAUGE_ENGINE] = 0;
}

static const struct scene {
    const char *name;
    pattern *make;
    const char *cause;  /* the only one, or "" for none */
    double least, most; /* of the time, at stake */
    bool slo, days;
    const char *waits_for;
} scenes[] = {
#define SCENE(make, ...) {#make, make, .cause = __VA_ARGS__}
    SCENE(healthy, ""),
    SCENE(healthy, "", .slo = true),
    SCENE(unused, "unused", 0.95, 1),
    SCENE(unused, "unused", 0.95, 1, .slo = true),
    SCENE(hoarded, "hoarded", 0.8, 0.96),
    SCENE(reserved, "hoarded", 0.95, 1),
    SCENE(asleep, "unused", 0.95, 1),
    SCENE(no_requests, "demand-idle", 0.95, 1),
    SCENE(notebook, "hoarded", 0.85, 0.95, .days = true),
    SCENE(office_hours, "demand-idle", 0.7, 0.85, .days = true),
    SCENE(tides, "demand-idle", 0.5, 0.65, .days = true),
    SCENE(bursts, "demand-idle", 0.6, 0.9),
    SCENE(bursts, "headroom", 0.6, 0.9, .slo = true),
    SCENE(sawtooth, "starved", 0.5, 0.75),
    SCENE(half_fed, "starved", 0.65, 0.75),
    SCENE(small_sawtooth, "starved", 0.55, 0.8),
    SCENE(oversized, "oversized", 0.75, 0.85),
    SCENE(small_but_busy, ""),
    SCENE(on_cpu, "starved", 0.5, 0.75, .waits_for = "cpu"),
    SCENE(on_storage, "starved", 0.5, 0.75, .waits_for = "storage"),
    SCENE(all_on_storage, "starved", 0.95, 1, .waits_for = "storage"),
    SCENE(on_network, "starved", 0.5, 0.75, .waits_for = "network"),
    SCENE(on_copies, "starved", 0.5, 0.75, .waits_for = "copies"),
    SCENE(on_sync, "starved", 0.5, 0.75, .waits_for = "synchronisation"),
    SCENE(on_nothing, "demand-idle", 0.5, 0.75),
    SCENE(full_sms, ""),
    SCENE(small_kernels, "small-kernels", 0.8, 0.9),
    SCENE(hung, "hung", 0.95, 1),
    SCENE(hangs_midway, "hung", 0.55, 0.62),
    SCENE(compute_bound, ""),
    SCENE(at_power_limit, ""),
    SCENE(capped, "throttled", 0.45, 0.55),
    SCENE(overheated, "throttled", 0.2, 0.35),
    SCENE(well_served, ""),
    SCENE(well_served, "", .slo = true),
    SCENE(overloaded, "overloaded", 0.9, 1),
    SCENE(overloaded, "overloaded", 0.9, 1, .slo = true),
    SCENE(long_queue_in_time, "", .slo = true),
    SCENE(idle_queue, "starved", 0.8, 0.9),
    SCENE(tiny_model_queue, "starved", 0.95, 1),
    SCENE(stuck_server, "hung", 0.95, 1),
    SCENE(light_traffic, "demand-idle", 0.6, 0.7),
    SCENE(light_traffic, "headroom", 0.6, 0.7, .slo = true),
    SCENE(light_and_quick, "demand-idle", 0.6, 0.7, .slo = true),
    SCENE(light_and_late, "overloaded", 0.3, 0.4, .slo = true),
    SCENE(video, ""),
    SCENE(disagreeing, ""),
};

/* A large fleet makes cells wide, whatever the period. */
struct sampling {
    double period, length, width;
};

static bool is_found(const struct scene *scene, struct sampling sampling, uint64_t seed)
{
    AUTO(usage_free) struct usage *usage = usage_create();
    usage->width = (int64_t)sampling.width * SECOND;
    plant(usage, "chat", scene->make, sampling.period, sampling.length, seed);
    struct report_options options = {.slo = {scene->slo ? 500 * MILLISECOND : 0, 0.01}};
    json_auto_t *report = report_build(usage, &options);
    const json_t *findings = json_object_get(report, "findings"), *finding;
    bool right = true;
    double share = 0;
    size_t i;
    json_array_foreach (findings, i, finding) {
        const char *waits = json_text(finding, "waits_for");
        share += json_number_value(json_object_get(finding, "gpu_hours")) * HOUR / sampling.length;
        right &= strcmp(json_text(finding, "cause"), scene->cause) == 0 &&
                 strcmp(waits ? waits : "", scene->waits_for ? scene->waits_for : "") == 0;
        assert_null(strstr(json_text(finding, "evidence"), "  "));
    }
    if (right && share >= scene->least && share <= scene->most + 1e-6)
        return true;
    print_error("%s, every %g s for %g s in cells of %g s, seed %d: %.2f at stake\n", scene->name, sampling.period,
                sampling.length, sampling.width, (int)seed, share);
    json_array_foreach (findings, i, finding)
        print_error("    %s: %s\n", json_text(finding, "cause"), json_text(finding, "evidence"));
    return false;
}

TEST(each_cause_is_found_and_no_other)
{
    static const struct sampling samplings[] = {
        {1, 900, 1},        {0.25, 1200, 1}, {5, 3 * HOUR, 1},  {15, 6 * HOUR, 60},
        {60, 12 * HOUR, 1}, {30, DAY, 900},  {300, 7 * DAY, 1}, {60, 3 * DAY, HOUR},
    };
    unsigned wrong = 0;
    for (const struct scene *scene = scenes; scene < scenes + COUNT(scenes); scene++) {
        for (size_t i = 0; i < COUNT(samplings); i++) {
            bool right = true;
            for (uint64_t seed = 1; right && seed <= SEEDS && (!scene->days || samplings[i].length > DAY); seed++)
                right = is_found(scene, samplings[i], seed);
            wrong += !right;
        }
    }
    assert_int_equal(wrong, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_cause_is_found_and_no_other)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

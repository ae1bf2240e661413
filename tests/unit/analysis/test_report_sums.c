/* The report's arithmetic: what counts, how much, and only once. */
#include "analysis/report/causes.h"
#include "analysis/report/fleet.h"
#include "analysis/report/wording.h"
#include "planted.h"
#include "unit.h"

#include <math.h>

#define HOUR (60 * MINUTE)
#define assert_near(a, b) assert_float_equal(a, b, 0.001)

static struct subject *add(struct usage *usage, enum subject_kind kind, struct subject *parent, const char *id)
{
    return usage_subject(usage, kind, parent, span_of(""), span_of(id));
}

static void hold(struct usage *usage, struct subject *subject, enum gauge gauge, int from, int to, double value)
{
    struct track *track = usage_track(usage, subject, gauge, 0, "");
    for (int64_t time = PLANTED_START + from * HOUR; time < PLANTED_START + to * HOUR; time += MINUTE)
        track_hold(usage, track, time, time + MINUTE, value);
}

static json_t *item(const json_t *report, const char *list, size_t index)
{
    json_t *found = json_array_get(json_object_get(report, list), index);
    assert_non_null(found);
    return found;
}

static double number(const json_t *object, const char *key)
{
    assert_true(json_is_number(json_object_get(object, key)));
    return json_number_value(json_object_get(object, key));
}

static bool is_unknown(const json_t *object, const char *key)
{
    return json_is_null(json_object_get(object, key));
}

static bool asks_for(const json_t *report, const char *topic)
{
    size_t i;
    const json_t *lack;
    json_array_foreach (json_object_get(report, "collect"), i, lack)
        if (strcmp(json_text(lack, "topic"), topic) == 0)
            return true;
    return false;
}

TEST(a_gap_is_neither_idle_nor_paid_for)
{
    AUTO(usage_free) struct usage *usage = usage_create();
    struct subject *gpu = add(usage, SUBJECT_GPU, NULL, "0");
    hold(usage, gpu, GAUGE_BUSY, 0, 1, 1);
    hold(usage, gpu, GAUGE_BUSY, 5, 8, 0);
    json_auto_t *report = report_build(usage, &(struct report_options){.rate = 2});
    const json_t *summary = json_object_get(report, "summary");
    assert_near(number(summary, "gpu_hours"), 4);
    assert_near(number(summary, "unobserved_gpu_hours"), 4);
    assert_near(number(summary, "busy_pct"), 25);
    assert_near(number(summary, "cost"), 8);
    assert_near(number(summary, "cost_per_busy_gpu_hour"), 8);
    assert_near(number(summary, "wasted_gpu_hours"), 3);
    assert_true(is_unknown(summary, "allocated_pct") && is_unknown(summary, "sm_pct"));
    assert_true(asks_for(report, "memory"));
}

TEST(only_the_holders_of_a_time_are_visited)
{
    AUTO(usage_free) struct usage *usage = usage_create();
    usage->width = HOUR;
    struct subject *gpu = add(usage, SUBJECT_GPU, NULL, "0");
    hold(usage, gpu, GAUGE_BUSY, 0, 400, 1);
    add(usage, SUBJECT_HOLDER, gpu, "never seen");
    hold(usage, add(usage, SUBJECT_HOLDER, gpu, "always there"), GAUGE_ASLEEP, 0, 400, 1);
    for (int i = 0; i < 300; i++) {
        char id[12];
        snprintf(id, sizeof id, "%d", i);
        hold(usage, add(usage, SUBJECT_HOLDER, gpu, id), GAUGE_ASLEEP, i * 77 % 300, i * 77 % 300 + 1 + i % 9, 1);
    }
    AUTO(fleet_free) struct fleet *fleet = fleet_create(usage);
    BUFFER_EACH (const struct cell, cell, &fleet->gpus->busy->cells) {
        uint32_t first = cell->slot, end = first + 1 + first % 3;
        size_t there = 0, visited = 0;
        LISTED_EACH (holder, &fleet->gpus->holders)
            there += holder_seconds(holder, first, end) > 0;
        HOLDERS_DURING (holder, fleet->gpus, first, end) {
            assert_true(holder_seconds(holder, first, end) > 0);
            visited++;
        }
        assert_int_equal(visited, there);
    }
}

TEST(what_is_unknown_is_null)
{
    AUTO(usage_free) struct usage *usage = usage_create();
    hold(usage, add(usage, SUBJECT_GPU, NULL, "0"), GAUGE_POWER, 0, 1, 70);
    json_auto_t *report = report_build(usage, &(struct report_options){0});
    static const char *const keys[] = {"busy_pct", "idle_gpu_hours", "cost", "cost_per_busy_gpu_hour",
                                       "wasted_gpu_hours"};
    for (size_t i = 0; i < COUNT(keys); i++)
        assert_true(is_unknown(json_object_get(report, "summary"), keys[i]));
    assert_int_equal(json_array_size(json_object_get(report, "findings")), 0);
    assert_true(asks_for(report, "utilisation"));
}

TEST(instances_count_by_size_and_their_board_not_at_all)
{
    AUTO(usage_free) struct usage *usage = usage_create();
    struct subject *board = add(usage, SUBJECT_GPU, NULL, "0");
    struct subject *small = add(usage, SUBJECT_GPU, board, "1"), *large = add(usage, SUBJECT_GPU, board, "2");
    small->share = 0.25;
    large->share = 0.75;
    hold(usage, board, GAUGE_BUSY, 0, 4, 1);
    hold(usage, small, GAUGE_ENGINE, 0, 4, 1);
    hold(usage, large, GAUGE_ENGINE, 0, 4, 0);
    json_auto_t *report = report_build(usage, &(struct report_options){0});
    assert_near(number(json_object_get(report, "summary"), "gpu_hours"), 4);
    assert_near(number(json_object_get(report, "summary"), "busy_pct"), 25);
    assert_near(number(item(report, "findings", 0), "gpu_hours"), 3);
}

TEST(holders_divide_a_shared_gpu)
{
    AUTO(usage_free) struct usage *usage = usage_create();
    struct subject *gpu = add(usage, SUBJECT_GPU, NULL, "0");
    struct subject *a = add(usage, SUBJECT_HOLDER, gpu, "a"), *b = add(usage, SUBJECT_HOLDER, gpu, "b");
    hold(usage, gpu, GAUGE_BUSY, 0, 4, 0.8);
    hold(usage, a, GAUGE_ALLOCATED, 0, 4, 1);
    hold(usage, b, GAUGE_ALLOCATED, 0, 1, 1);
    json_auto_t *copied = report_build(usage, &(struct report_options){0});
    assert_float_equal(number(item(copied, "holders", 0), "gpu_hours"), 3.5, 0.02);
    assert_float_equal(number(item(copied, "holders", 1), "gpu_hours"), 0.5, 0.02);
    assert_true(is_unknown(item(copied, "holders", 1), "busy_pct"));

    hold(usage, a, GAUGE_BUSY, 0, 1, 0.6);
    hold(usage, b, GAUGE_BUSY, 0, 1, 0.2);
    json_auto_t *own = report_build(usage, &(struct report_options){0});
    assert_float_equal(number(item(own, "holders", 0), "busy_gpu_hours"), 3, 0.02);
    assert_near(number(item(own, "holders", 1), "busy_pct"), 20);
}

TEST(a_server_is_matched_by_its_pod_and_namespace)
{
    AUTO(usage_free) struct usage *usage = usage_create();
    static const char *const teams[] = {"test", "prod"};
    for (size_t i = 0; i < COUNT(teams); i++) {
        struct subject *gpu = add(usage, SUBJECT_GPU, NULL, teams[i]), *pod = add(usage, SUBJECT_HOLDER, gpu, "chat");
        pod->team = teams[i];
        hold(usage, gpu, GAUGE_BUSY, 0, 2, 0.95);
        hold(usage, pod, GAUGE_ALLOCATED, 0, 2, 1);
    }
    struct subject *server = add(usage, SUBJECT_SERVER, NULL, "chat");
    server->team = "prod";
    hold(usage, server, GAUGE_QUEUED, 0, 2, 20);
    hold(usage, add(usage, SUBJECT_SERVER, NULL, "elsewhere"), GAUGE_QUEUED, 0, 2, 0);
    json_auto_t *report = report_build(usage, &(struct report_options){0});
    assert_string_equal(json_text(item(report, "findings", 0), "cause"), "overloaded");
    assert_string_equal(json_string_value(item(item(report, "findings", 0), "gpus", 0)), "GPU prod");
    assert_near(number(item(report, "findings", 0), "gpu_hours"), 1.9);
    assert_true(asks_for(report, "placement"));
}

TEST(a_server_alone_can_be_overloaded)
{
    AUTO(usage_free) struct usage *usage = usage_create();
    hold(usage, add(usage, SUBJECT_SERVER, NULL, "chat"), GAUGE_QUEUED, 0, 2, 20);
    json_auto_t *report = report_build(usage, &(struct report_options){0});
    assert_string_equal(json_text(item(report, "findings", 0), "cause"), "overloaded");
    assert_true(is_unknown(item(report, "findings", 0), "gpu_hours"));
}

/* Jobs of every kind follow each other. */
static void cluster(struct planting *at)
{
    static const double loads[][2] = {{0, 0}, {0, 40}, {0.3, 60}, {0.15, 5}, {0.95, 60}};
    if (at->time >= at->until) {
        at->until += about(at, 20000, 15000);
        at->kind = random_in(&at->seed, 0, COUNT(loads) - 1);
    }
    at_work(at, loads[at->kind][0] * about(at, 1, 0.2), loads[at->kind][1]);
}

TEST(a_fleet_gets_a_few_ranked_findings_whose_hours_add_up)
{
    AUTO(usage_free) struct usage *usage = usage_create();
    for (uint64_t i = 0; i < 50; i++) {
        char name[8];
        snprintf(name, sizeof name, "%d", (int)i);
        plant(usage, name, cluster, 60, 48 * 3600, i);
    }
    json_auto_t *report = report_build(usage, &(struct report_options){0});
    const json_t *summary = json_object_get(report, "summary"), *each;
    double stakes = 0, uses = 0, last = INFINITY;
    size_t i;
    json_array_foreach (json_object_get(report, "findings"), i, each) {
        assert_true(number(each, "gpu_hours") <= last);
        stakes += last = number(each, "gpu_hours");
    }
    assert_in_range(i, 4, 8);
    json_array_foreach (json_object_get(summary, "breakdown"), i, each)
        uses += number(each, "gpu_hours");
    assert_float_equal(uses, 50 * 48, 0.01);
    assert_float_equal(stakes, number(summary, "wasted_gpu_hours"), 0.01);
    assert_true(stakes <= number(summary, "idle_gpu_hours") && stakes > 0.85 * number(summary, "idle_gpu_hours"));
}

static void assert_command(struct subject holder, const char *expected, const char *unwanted)
{
    holder.kind = SUBJECT_HOLDER;
    struct claim claim = claim_blank();
    claim.holder = &holder;
    json_auto_t *command = wording_json(reason_facts[REASON_MEMORY_HELD].command, &claim);
    assert_contains(json_string_value(command), expected);
    assert_null(strstr(json_string_value(command), unwanted));
}

TEST(a_command_suits_its_holder_and_quotes_its_name)
{
    assert_command((struct subject){.id = "4242"}, "gpudoze suspend 4242 ", "kubectl");
    assert_command((struct subject){.id = "ann/42 python", .user = "ann"}, "gpudoze suspend 42 ", "kubectl");
    assert_command((struct subject){.id = "lab", .managed = true}, "gpudoze suspend lab\n", "gpudoze run");
    assert_command((struct subject){.id = "a; ${time}", .team = "ml"}, "-n ml delete pod 'a; ${time}'", "suspend");
}

TEST(every_reason_has_its_words)
{
    struct claim claim = claim_blank();
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        claim.figures[i] = 1;
    for (size_t i = REASON_NONE + 1; i < REASON_COUNT; i++) {
        json_auto_t *evidence = wording_json(reason_facts[i].evidence, &claim);
        json_auto_t *command = wording_json(reason_facts[i].command, &claim);
        assert_true(reason_facts[i].title && json_is_string(evidence) && json_is_string(command));
        assert_true(reason_facts[i].fix || reason_facts[i].cause == CAUSE_NONE);
        /* Which a misspelt figure would give. */
        assert_null(strstr(json_string_value(evidence), "NAME"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gap_is_neither_idle_nor_paid_for),
        cmocka_unit_test(only_the_holders_of_a_time_are_visited),
        cmocka_unit_test(what_is_unknown_is_null),
        cmocka_unit_test(instances_count_by_size_and_their_board_not_at_all),
        cmocka_unit_test(holders_divide_a_shared_gpu),
        cmocka_unit_test(a_server_is_matched_by_its_pod_and_namespace),
        cmocka_unit_test(a_server_alone_can_be_overloaded),
        cmocka_unit_test(a_fleet_gets_a_few_ranked_findings_whose_hours_add_up),
        cmocka_unit_test(a_command_suits_its_holder_and_quotes_its_name),
        cmocka_unit_test(every_reason_has_its_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

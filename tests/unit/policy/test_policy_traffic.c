/*
 * Services under load, on a card that holds one of them: how long requests wait, and where the time goes. Each client
 * sends its next request as soon as it has an answer. The policy is stepped only after a change, or when it has asked.
 */
#include "policy/scene.h"

#include <limits.h>

#define TICK (10 * MILLISECOND)
#define CLIENTS 4
#define MODEL 80

struct client {
    bool sent;
    int64_t work;   /* that its request still needs */
    int64_t waited; /* since the request last made progress */
};

/* A job has one request, which never ends. */
struct tenant {
    struct actor *actor;
    struct client clients[CLIENTS];
    int64_t swap;
    int64_t done_at; /* of the action under way */
    int64_t ran, worst_wait;
    unsigned turns, answers, pauses;
};

static struct {
    uint64_t random;
    struct tenant tenants[COUNT(scene.actors)];
    size_t count;
    int64_t elapsed;
} load;

#define TENANTS_EACH(item) for (struct tenant *item = load.tenants; (item) < load.tenants + load.count; (item)++)

static void begin(uint64_t seed)
{
    scene_start(NULL);
    memset(&load, 0, sizeof load);
    load.random = seed;
}

static struct tenant *add(struct actor *actor, int64_t swap)
{
    load.tenants[load.count] = (struct tenant){.actor = actor, .swap = swap};
    return &load.tenants[load.count++];
}

static struct tenant *add_service(int64_t swap, int64_t request)
{
    struct tenant *tenant = add(called(MODEL), swap);
    tenant->actor->traffic.typical = request;
    return tenant;
}

static bool is_job(const struct tenant *tenant)
{
    return !tenant->actor->policy.max_wait;
}

static void advance_client(struct tenant *tenant, struct client *client)
{
    const struct actor *actor = tenant->actor;
    if (!client->sent && !actor->report.closed && !policy_leaving(&actor->policy)) {
        int64_t typical = actor->traffic.typical;
        client->sent = true;
        client->work = is_job(tenant) ? NEVER : (int64_t)random_in(&load.random, typical / 2, typical * 3 / 2);
    }
    client->waited = client->sent && !actor->report.closed ? 0 : client->waited + TICK;
    tenant->worst_wait = later(tenant->worst_wait, client->waited);
    if (!client->waited && (client->work -= TICK) <= 0) {
        client->sent = false;
        tenant->answers++;
    }
}

/* Returns whether the policy would hear of a change. */
static bool advance(struct tenant *tenant)
{
    struct actor *actor = tenant->actor;
    bool done = actor->policy.doing != ACTION_NONE && tenant->done_at <= scene.now, in_flight = false, queued = false;
    if (done)
        complete(actor);
    for (struct client *client = tenant->clients; client < tenant->clients + CLIENTS; client++) {
        advance_client(tenant, client);
        in_flight |= client->sent;
        queued |= !client->sent;
    }
    tenant->ran += actor->report.closed ? 0 : TICK;
    actor->report.wants_wake = actor->report.closed && (in_flight || is_job(tenant));
    if (is_job(tenant))
        return done;
    bool changed = in_flight != actor->traffic.in_flight || queued != actor->traffic.queued;
    actor->traffic.in_flight = in_flight;
    actor->traffic.queued = queued;
    return done || changed;
}

static void carry_out(void)
{
    int64_t room_at = scene.now;
    for (const struct action *action = scene.actions.items; action < scene.actions.items + scene.actions.count;
         action++) {
        struct tenant *tenant = &load.tenants[CONTAINER(action->workload, struct actor, policy) - scene.actors];
        tenant->done_at = later(scene.now + tenant->swap, action->overlap ? room_at : 0);
        room_at = later(room_at, tenant->done_at);
        tenant->turns += action->kind == ACTION_RESUME;
        tenant->pauses += action->kind == ACTION_SUSPEND && tenant->actor->traffic.in_flight;
        tenant->actor->report.closed = true;
    }
}

static void run_for(int64_t span)
{
    TENANTS_EACH (tenant)
        tenant->ran = tenant->worst_wait = tenant->turns = tenant->answers = tenant->pauses = 0;
    for (load.elapsed = 0; load.elapsed < span; load.elapsed += TICK) {
        scene.now += TICK;
        bool changed = scene.actions.next_reading <= scene.now || scene.actions.count;
        TENANTS_EACH (tenant)
            changed |= advance(tenant);
        if (changed && scene_step(0))
            carry_out();
    }
}

/* The first round is left out: all arrive at once, and nobody's times are known. */
static void run(int64_t span)
{
    run_for(span / 4);
    run_for(span);
}

static int64_t percent_swapping(void)
{
    int64_t ran = 0;
    TENANTS_EACH (tenant)
        ran += tenant->ran;
    return 100 - 100 * ran / load.elapsed;
}

static void assert_waits_within(int64_t longest)
{
    TENANTS_EACH (tenant)
        assert_in_range(tenant->worst_wait, 1, is_job(tenant) ? TURN + tenant->swap + TICK : longest);
}

/* Of an equal share of the time that is not spent swapping. */
static void assert_each_gets(int64_t percent)
{
    int64_t share = load.elapsed * (100 - percent_swapping()) / 100 / (int64_t)load.count;
    TENANTS_EACH (tenant)
        assert_in_range(tenant->ran, share * percent / 100, load.elapsed);
}

static const size_t crowds[] = {2, 3, 5};

TEST(equal_services_wait_within_max_wait_and_share_equally)
{
    for (size_t i = 0; i < COUNT(crowds); i++) {
        begin(i);
        while (load.count < crowds[i])
            add_service(100 * MILLISECOND, 100 * MILLISECOND);
        run(2 * MINUTE);
        assert_waits_within(MAX_WAIT);
        assert_each_gets(80);
        assert_in_range(percent_swapping(), 1, 3 * crowds[i]);
        TENANTS_EACH (tenant) {
            assert_int_equal(tenant->pauses, 0);
            assert_in_range(tenant->answers / tenant->turns, 4 * CLIENTS, UINT_MAX);
            /* Or swaps are more frequent than they need be. */
            assert_in_range(tenant->worst_wait, MAX_WAIT * 4 / 5, MAX_WAIT);
        }
    }
}

TEST(any_mix_of_services_and_a_job_keeps_max_wait_and_starves_nobody)
{
    for (uint64_t seed = 0; seed < 60; seed++) {
        begin(seed);
        size_t services = crowds[seed % COUNT(crowds)];
        /* As slow as swaps can be if all the shortest turns are to fit in max_wait. */
        int64_t slowest = 900 * MILLISECOND / (int64_t)(services + 1);
        while (load.count < services)
            add_service((int64_t)random_in(&load.random, TICK, slowest), 20 * MILLISECOND << load.random % 10);
        if (seed % 2)
            add(parked(MODEL), slowest);
        run(MINUTE);
        assert_waits_within(MAX_WAIT);
        assert_each_gets(25);
        assert_in_range(percent_swapping(), 0, 33);
    }
}

TEST(swaps_that_are_slower_than_max_wait_leave_most_of_the_time_for_work)
{
    const int64_t swap = 8 * SECOND;
    for (size_t i = 0; i < COUNT(crowds); i++) {
        begin(i);
        while (load.count < crowds[i])
            add_service(swap, 200 * MILLISECOND);
        run(10 * MINUTE);
        assert_in_range(percent_swapping(), 30, 35);
        assert_each_gets(80);
        assert_waits_within((int64_t)(crowds[i] - 1) * 3 * swap + swap + SECOND);
    }
}

TEST(the_most_impatient_service_sets_the_pace)
{
    begin(1);
    struct tenant *urgent = add_service(20 * MILLISECOND, 20 * MILLISECOND);
    urgent->actor->policy.max_wait = SECOND;
    add_service(50 * MILLISECOND, 50 * MILLISECOND);
    add_service(50 * MILLISECOND, 50 * MILLISECOND);
    run(MINUTE);
    assert_in_range(urgent->worst_wait, 1, SECOND);
    assert_waits_within(MAX_WAIT);
    assert_each_gets(20);
}

TEST(others_make_up_for_a_min_stay_that_fits_in_max_wait)
{
    begin(1);
    while (load.count < 3)
        add_service(100 * MILLISECOND, 100 * MILLISECOND);
    struct tenant *staying = load.tenants;
    staying->actor->policy.min_stay = 3 * SECOND;
    run(2 * MINUTE);
    assert_waits_within(MAX_WAIT);
    assert_in_range(staying->ran, (staying->turns - 1) * 3 * SECOND, load.elapsed);
    assert_int_equal(staying->pauses, 0);
}

TEST(a_service_among_others_that_stay_long_gets_turns_that_are_of_use)
{
    begin(1);
    struct tenant *modest = add_service(50 * MILLISECOND, 100 * MILLISECOND);
    while (load.count < 3)
        add_service(50 * MILLISECOND, 100 * MILLISECOND)->actor->policy.min_stay = 30 * SECOND;
    run(5 * MINUTE);
    assert_in_range(modest->ran / modest->turns, MAX_WAIT / 3, MAX_WAIT);
}

TEST(a_waiter_that_cannot_be_served_does_not_shorten_the_turns_of_others)
{
    begin(1);
    scene.outside[0] = 20;
    add_service(100 * MILLISECOND, 100 * MILLISECOND);
    add_service(100 * MILLISECOND, 100 * MILLISECOND);
    struct actor *hopeless = called(110);
    run(MINUTE);
    assert_waits(hopeless, WAIT_OUTSIDE);
    assert_waits_within(MAX_WAIT);
    assert_in_range(percent_swapping(), 1, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_services_wait_within_max_wait_and_share_equally),
        cmocka_unit_test(any_mix_of_services_and_a_job_keeps_max_wait_and_starves_nobody),
        cmocka_unit_test(swaps_that_are_slower_than_max_wait_leave_most_of_the_time_for_work),
        cmocka_unit_test(the_most_impatient_service_sets_the_pace),
        cmocka_unit_test(others_make_up_for_a_min_stay_that_fits_in_max_wait),
        cmocka_unit_test(a_service_among_others_that_stay_long_gets_turns_that_are_of_use),
        cmocka_unit_test(a_waiter_that_cannot_be_served_does_not_shorten_the_turns_of_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/*
 * A scene for the policy, set by hand. Each card has 128 units of memory, so the margin that the policy adds for the
 * driver is one unit. A workload's context takes two.
 */
#pragma once

#include "base/clock.h"
#include "policy/policy.h"
#include "unit.h"

#define UNIT (8 * MIB)
#define SCENE_GPUS 2
#define IDLE (5 * SECOND)
#define TURN (10 * SECOND)
#define PARK_AFTER MINUTE
#define STARVE_AFTER (10 * MINUTE)
#define MAX_WAIT (5 * SECOND)

#define SCENE(name) cmocka_unit_test_setup(name, scene_start)

/* A test changes the report and the traffic, which the next step passes on. */
struct actor {
    struct policy_workload policy;
    struct policy_report report;
    struct policy_traffic traffic;
    bool gone;
};

extern struct scene {
    struct policy policy;
    int64_t now;
    uint64_t outside[SCENE_GPUS]; /* in units */
    bool unreadable[SCENE_GPUS];
    struct actor actors[6];
    size_t actor_count;
    struct actions actions;
} scene;

int scene_start(void **state);

/* These have a context on GPU 0, and `units` besides. A busy one has never had a turn. */
struct actor *busy(uint64_t units);
struct actor *quiet(uint64_t units);
struct actor *saved(uint64_t units);
struct actor *in_turn(uint64_t units);
struct actor *asking(uint64_t units, uint64_t more);

/* These have a call waiting. */
struct actor *parked(uint64_t units);
struct actor *released(uint64_t units);

/* These are services. One has just come in, and has a request in flight; the other is parked, and has one waiting. */
struct actor *serving(uint64_t units);
struct actor *called(uint64_t units);

/* It has nothing yet, and the policy has placed it on `count` GPUs. `slice` is in units, or 0. */
struct actor *placed(unsigned count, uint64_t slice);

/* These change an actor before its first step, and return it. */
struct actor *with_priority(int priority, struct actor *actor);
struct actor *in_team(unsigned team, struct actor *actor);
struct actor *exclusive(struct actor *actor);
struct actor *on_gpu_1(struct actor *actor);

/* Its last request ends now, and its calls with it. */
void finish_requests(struct actor *service);

void place(struct actor *actor, size_t gpu, uint64_t units);
void ask(struct actor *actor, uint64_t units);
void leave(struct actor *actor);
void tell(struct actor *actor, struct event event);

/* Takes what was granted, or ends the action that is under way, as a workload does when all goes well. */
void complete(struct actor *actor);

/* Completes the eviction of one that has work, whose next call then waits. */
void preempt(struct actor *actor);

/* Ends the action with nothing changed. */
void refuse(struct actor *actor, enum result result);

/* Lets time pass, reads the cards, and expects that many actions. */
#define step(delay, count) assert_int_equal(scene_step(delay), count)
size_t scene_step(int64_t delay);

/* The last step's action on the actor. Its kind is ACTION_NONE if there was none. */
struct action action_on(const struct actor *actor);

#define assert_action(actor, action_kind) assert_int_equal(action_on(actor).kind, action_kind)
#define assert_waits(actor, wait_cause) assert_int_equal((actor)->policy.wait.cause, wait_cause)

#define assert_suspended(actor, state, units)                          \
    do {                                                               \
        assert_action(actor, ACTION_SUSPEND);                          \
        assert_int_equal(action_on(actor).target, state);              \
        assert_int_equal((actor)->policy.evicting[0], (units) * UNIT); \
    } while (0)

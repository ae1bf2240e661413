/*
 * usage: rounds
 * Times the policy's rounds on a full machine: as many workloads as it takes, of which all that do not fit wait.
 */
#include "base/clock.h"
#include "base/random.h"
#include "base/util.h"
#include "policy/policy.h"

#include <stdio.h>
#include <time.h>

#define CARD (80 * GIB)
#define CONTEXT (128 * MIB)
#define SIZE (20 * GIB)
#define RUNNING_EACH 3
#define ROUNDS 60

static struct policy policy;
static struct policy_workload workloads[POLICY_MAX_WORKLOADS];
static struct actions actions;

static void populate(size_t count, bool ranked, struct policy_reading *readings, int64_t now)
{
    uint64_t random = 1;
    for (size_t i = 0; i < count; i++) {
        size_t gpu = i % policy.gpu_count;
        bool runs = i < RUNNING_EACH * policy.gpu_count, released = !runs && policy.gpus[gpu].dedicated;
        struct policy_workload *workload = &workloads[i];
        *workload =
            (struct policy_workload){.idle = MINUTE, .placed = gpu_bit(gpu), .had_turn = runs, .turn_start = now};
        if (ranked) {
            workload->terms.priority = runs ? PRIORITY_SERVICE : PRIORITY_INTERACTIVE * (int)random_in(&random, 0, 2);
            workload->team = runs ? 1 : random_in(&random, 0, 8);
        }
        struct policy_report report = {.state = runs       ? STATE_RUNNING
                                                : released ? STATE_RELEASED
                                                           : STATE_PARKED,
                                       .closed = !runs,
                                       .wants_wake = !runs,
                                       .can_park = true,
                                       .can_release = true,
                                       .can_move = true,
                                       .quiet_since = NEVER};
        report.use[gpu] = (struct policy_use){.present = true,
                                              .movable = SIZE,
                                              .resident = runs ? SIZE : 0,
                                              .missing = runs ? 0 : SIZE,
                                              .fixed = released ? 0 : CONTEXT,
                                              .restore = released ? CONTEXT : 0};
        readings[gpu].free = excess(readings[gpu].free, report.use[gpu].resident + report.use[gpu].fixed);
        policy_step(&policy, &(struct event){.kind = EVENT_JOIN, .workload = workload}, NULL);
        policy_step(&policy, &(struct event){.kind = EVENT_REPORT, .workload = workload, .report = &report}, NULL);
    }
}

static void measure(size_t count, size_t gpus, bool ranked, bool dedicated)
{
    struct policy_reading readings[POLICY_MAX_GPUS];
    int64_t now = MINUTE;
    policy_init(&policy);
    policy.settings.turn = MINUTE;
    policy.gpu_count = gpus;
    for (size_t team = 1; team <= 8; team++)
        policy.settings.guarantees[team] = team == 1 ? gpus * WHOLE_GPU * 7 / 8 : gpus * WHOLE_GPU / 56;
    for (size_t gpu = 0; gpu < gpus; gpu++) {
        policy.gpus[gpu] = (struct policy_gpu){.total = CARD, .dedicated = dedicated};
        readings[gpu] = (struct policy_reading){.known = true, .free = CARD};
    }
    populate(count, ranked, readings, now);
    clock_t began = clock();
    for (int i = 0; i < ROUNDS; i++, now += 50 * MILLISECOND) {
        for (size_t gpu = 0; gpu < gpus; gpu++)
            readings[gpu].known = policy_demand(&policy, gpu) > 0;
        policy_step(&policy, &(struct event){.kind = EVENT_READING, .now = now, .readings = readings}, &actions);
    }
    printf("%9zu %4zu %-6s %-9s %8.3f\n", count, gpus, ranked ? "mixed" : "equal", dedicated ? "yes" : "no",
           (double)(clock() - began) * 1000 / CLOCKS_PER_SEC / ROUNDS);
}

int main(void)
{
    printf("workloads GPUs ranks  dedicated ms a round\n");
    for (int variant = 0; variant < 4; variant++) {
        measure(64, 8, variant & 1, variant & 2);
        measure(POLICY_MAX_WORKLOADS, 8, variant & 1, variant & 2);
        measure(POLICY_MAX_WORKLOADS, POLICY_MAX_GPUS, variant & 1, variant & 2);
    }
    return 0;
}

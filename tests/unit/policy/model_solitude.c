/* What is promised to exclusive workloads, to services that miss their objective, and to gangs. */
#include "policy/model.h"

static bool are_neighbours(const struct program *one, const struct program *other)
{
    return one != other && one->gpu_mask & other->gpu_mask;
}

static bool has_memory(const struct program *program, size_t gpu)
{
    return program->shares[gpu].resident > program->shares[gpu].holes;
}

/* Whether an exclusive waiter would take, for good, what another team could not then have. */
bool would_break_guarantee(struct world *world, const struct program *waiter)
{
    const unsigned *guarantees = world->policy.settings.guarantees;
    unsigned owned[1 + MODEL_TEAMS] = {0}, spoken_for = 0, team = waiter->policy.team;
    bool displaces = false;
    PROGRAMS_EACH (other, world) {
        if (other->policy.terms.exclusive)
            owned[other->policy.team] += WHOLE_GPU * other->to_place;
        displaces |= are_neighbours(waiter, other) && other->policy.team != team && guarantees[other->policy.team];
    }
    for (size_t i = 0; i <= MODEL_TEAMS; i++)
        spoken_for += greater(owned[i], guarantees[i]);
    return owned[team] > guarantees[team] && (displaces || spoken_for > world->policy.gpu_count * WHOLE_GPU);
}

/* Whether it may have to wait for as long as another lives. */
bool is_shut_out(struct world *world, const struct program *program)
{
    bool exclusive = program->policy.terms.exclusive && !program->owner;
    PROGRAMS_EACH (other, world) {
        bool can_leave = can_be_suspended(other) && (other->can_park || only_on_dedicated(world, other));
        if (are_neighbours(program, other) && (other->owner || (exclusive && !can_leave)))
            return true;
    }
    return exclusive && would_break_guarantee(world, program);
}

bool is_beside_exclusive(struct world *world, const struct program *program)
{
    PROGRAMS_EACH (other, world)
        if (are_neighbours(program, other) && other->policy.terms.exclusive &&
            (program_waits(other) || other->owner || other->uprooted))
            return true;
    return false;
}

bool may_be_unwelcome(struct world *world, const struct program *program)
{
    PROGRAMS_EACH (service, world) {
        bool guards = service->traffic.missing ||
                      (service->missed_at && world->now <= service->missed_at + world->policy.settings.starve_after);
        bool immune = service->policy.team != program->policy.team && is_entitled(world, program) && program->working &&
                      program_runs(program);
        if (guards && are_neighbours(program, service) && !immune)
            return true;
    }
    return false;
}

static void check_gang_start(struct world *world, const struct program *gang, size_t gpu)
{
    bool could_have_more = false;
    PROGRAMS_EACH (other, world)
        could_have_more |= other != gang && other->can_park && !other->capturing && other->ask.state != ASK_MADE &&
                           is_dependable(world, other) && other->shares[gpu].resident;
    check(world, gang, world_free(world, gpu) >= gang->policy.expected || !could_have_more,
          "a gang starts on all of its GPUs or on none");
}

void check_company(struct world *world, struct program *program, const struct action *action)
{
    bool exclusive = program->policy.terms.exclusive;
    GPUS_OF (gpu, program) {
        bool uses = program->shares[gpu].present || exclusive || program_opens(program, gpu);
        PROGRAMS_EACH (other, world) {
            if (!uses || other == program || !(other->gpu_mask >> gpu & 1))
                continue;
            bool is_there = other->shares[gpu].resident ||
                            (other->shares[gpu].fixed && (other->gate != GATE_CLOSED || program_resuming(other)));
            check(world, program, !other->owner && (!exclusive || !is_there),
                  "an exclusive workload shares with nobody");
            bool needs_it = other->policy.team != program->policy.team && other->shares[gpu].present &&
                            !other->can_move && is_entitled(world, other);
            check(world, program, !exclusive || program->owner || !borrows(world, program) || !needs_it,
                  "an exclusive workload borrows no GPU that a guarantee needs");
        }
        if (program_opens(program, gpu) && action->kind == ACTION_GRANT && !action->last)
            check_gang_start(world, program, gpu);
    }
    world->tally->gangs += program->to_place > 1 && !program->started;
    world->tally->owners += exclusive && !program->owner;
    program->owner = exclusive;
}

void note_solitude(struct world *world, struct program *program)
{
    if (program->traffic.missing)
        program->missed_at = world->now;
    /* One that its user has taken off its GPUs, or that is out of them and has no work, owns them no longer. */
    if (program->gate == GATE_CLOSED && !program->transition.phase &&
        (program->held || is_told_to_move(world, program) || !program_waits(program)))
        program->owner = false;
}

void check_objective(struct world *world, struct program *program)
{
    bool disturbs = false;
    PROGRAMS_EACH (service, world) {
        if (!service->traffic.missing || !service->traffic.in_flight || !program_runs(service) || service->held)
            continue;
        GPUS_OF (gpu, program)
            disturbs |= has_memory(service, gpu) && has_memory(program, gpu) && surely_above(world, service, program);
    }
    check_brief(world, program, &program->clocks.disturbed,
                disturbs && program->working && program_runs(program) && program->can_park &&
                    !program->transition.phase && !program->capturing && is_dependable(world, program),
                300 * MILLISECOND, "a service that misses its objective is relieved of lower ranks");
}

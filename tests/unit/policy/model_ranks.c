/*
 * What priorities and guarantees promise. Which of a team's workloads its guarantee covers is the policy's choice, so
 * these checks speak only of those that every choice covers, and those that none does.
 */
#include "policy/model.h"

#include "wire/spec.h"

/* The most and the least that it can be said to take, in thousandths of a GPU. */
static unsigned weight(const struct world *world, const struct program *program, bool most)
{
    unsigned sum = 0;
    GPUS_OF (gpu, program) {
        const struct share *share = &program->shares[gpu];
        uint64_t whole = spec_shown(&(struct spec){0}, world_total(world, gpu));
        uint64_t bytes = share->resident - share->holes + share->missing;
        if (program->policy.slice)
            bytes = program->policy.slice;
        else if (program->policy.terms.exclusive || program_opens(program, gpu))
            bytes = whole;
        else if (most)
            bytes +=
                program_ask(program, gpu, ASK_MADE) + program_ask(program, gpu, ASK_GRANTED) + whole / WHOLE_GPU + 1;
        sum += lesser(bytes, whole) * WHOLE_GPU / whole;
    }
    return sum;
}

bool is_entitled(struct world *world, const struct program *program)
{
    const struct policy_workload *own = &program->policy;
    unsigned guarantee = world->policy.settings.guarantees[own->team], taken = 0;
    if (!guarantee)
        return false;
    PROGRAMS_EACH (other, world)
        if (other->policy.team == own->team &&
            (other->policy.terms.priority >= own->terms.priority || other->policy.terms.exclusive))
            taken += weight(world, other, true);
    return taken <= guarantee;
}

bool borrows(const struct world *world, const struct program *program)
{
    unsigned guarantee = world->policy.settings.guarantees[program->policy.team];
    return !guarantee || weight(world, program, false) > guarantee;
}

bool surely_above(struct world *world, const struct program *upper, const struct program *lower)
{
    bool higher = upper->policy.terms.priority > lower->policy.terms.priority;
    if (upper->rescued || lower->rescued)
        return false;
    if (upper->policy.team == lower->policy.team)
        return higher && (borrows(world, lower) || is_entitled(world, upper));
    return borrows(world, lower) && (higher || is_entitled(world, upper));
}

bool maybe_above(struct world *world, const struct program *upper, const struct program *lower)
{
    bool higher = upper->policy.terms.priority > lower->policy.terms.priority;
    if (upper->policy.team == lower->policy.team)
        return higher;
    return !(lower->working && is_entitled(world, lower)) && (higher || !borrows(world, upper));
}

/* Whether it may be waiting for room on a GPU of `other`. */
static bool competes(const struct program *waiter, const struct program *other)
{
    return waiter != other && waiter->gpu_mask & other->gpu_mask && (program_waits(waiter) || waiter->uprooted);
}

void check_preemption(struct world *world, const struct program *victim)
{
    if (!victim->working || !program_runs(victim))
        return;
    bool rightful = false, by_priority = false, reclaim = false;
    PROGRAMS_EACH (waiter, world) {
        if (!competes(waiter, victim))
            continue;
        /* What an exclusive workload takes, it keeps, so not even a rescue lets it take what is guaranteed. */
        bool robs = waiter->policy.terms.exclusive && waiter->policy.team != victim->policy.team &&
                    borrows(world, waiter) && is_entitled(world, victim);
        rightful |= !robs && !surely_above(world, victim, waiter);
        if (surely_above(world, waiter, victim))
            *(waiter->policy.terms.priority > victim->policy.terms.priority ? &by_priority : &reclaim) = true;
    }
    PROGRAMS_EACH (owner, world)
        rightful |= owner->owner && owner->gpu_mask & victim->gpu_mask;
    check(world, victim, rightful, "work is not preempted for lower ranks, nor guaranteed work for borrowers");
    world->tally->by_priority += by_priority;
    world->tally->reclaims += reclaim;
}

/* Whether only those below it stand between a waiter and its memory. A release is a last resort, after an equal's turn.
 */
static bool waits_for_lower_ranks(struct world *world, const struct program *waiter)
{
    bool any = false, all = true;
    PROGRAMS_EACH (other, world) {
        if (other == waiter || !(other->gpu_mask & waiter->gpu_mask))
            continue;
        bool below = surely_above(world, waiter, other);
        if (!is_dependable(world, other) || other->owner || other->capturing ||
            (!below && (program_waits(other) || other->transition.phase)))
            return false;
        any |= below;
        all &= below;
    }
    GPUS_OF (gpu, waiter) {
        uint64_t taken = program_on_card(waiter, gpu) + program_need(waiter, gpu) + margin(world, waiter, gpu);
        taken += world->gpus[gpu].outside + (program_opens(waiter, gpu) ? waiter->policy.expected : 0);
        PROGRAMS_EACH (other, world) {
            if (other == waiter || !(other->gpu_mask >> gpu & 1))
                continue;
            if (surely_above(world, waiter, other))
                taken += greater(immovable(world, other, gpu), all || other->released ? 0 : other->shares[gpu].fixed);
            else if (other->to_place > 1 || waiter->policy.terms.exclusive)
                return false;
            else
                taken += program_on_card(other, gpu) + program_ask(other, gpu, ASK_GRANTED);
        }
        if (taken > world_total(world, gpu) || world->gpus[gpu].unreadable)
            return false;
    }
    return any;
}

void check_precedence(struct world *world, struct program *program)
{
    bool pressing = program_waits(program) && !program->transition.phase && is_dependable(world, program) &&
                    waits_for_lower_ranks(world, program) && !is_shut_out(world, program) &&
                    !may_be_unwelcome(world, program) && !is_told_to_move(world, program);
    /* A service that it displaces may end its requests first. */
    int64_t limit = longest_swap(world) + (world->traits.service ? SECOND : 0);
    check_brief(world, program, &program->clocks.entitled, pressing, limit,
                "work waits no longer than a swap for borrowers and lower priorities");
}

/* The policy says whom it rescues, and the other checks allow for that. This one sees that it had the right to. */
void check_rescue(struct world *world, struct program *program)
{
    const struct policy_settings *settings = &world->policy.settings;
    if (program->policy.rescued && !program->rescued) {
        check(world, program, world->now >= program->rescue_ended + settings->starve_after,
              "only a workload that has starved is rescued");
        GPUS_OF (gpu, program) {
            if (!program->shares[gpu].missing && !program->shares[gpu].resident && gpus_count(program->gpu_mask) > 1)
                continue;
            int64_t *last = &world->gpus[gpu].rescued_at;
            check(world, program, !*last || world->now >= *last + settings->starve_after,
                  "a GPU has one rescue each starve_after");
            *last = world->now;
        }
        program->ran = 0;
        world->tally->rescues++;
    }
    program->rescued = program->policy.rescued;
    if (program->rescued)
        program->rescue_ended = world->now;
    check(world, program, !program->rescued || program->ran <= settings->turn + longest_swap(world),
          "a rescue lasts for one turn");
}

/*
 * A machine for the policy to run: GPUs, programs, outsiders and a user, all random and all from one seed.
 *
 * The model keeps the truth, and tells the policy only what the daemon would, when the daemon would. The checks judge
 * by that truth and never by the policy's books.
 */
#pragma once

#include "base/clock.h"
#include "policy/policy.h"
#include "unit.h"

#define MODEL_GPUS 3
#define MODEL_PROGRAMS 8
#define DRAIN_TIMEOUT SECOND

#define PROGRAMS_EACH(item, world)                                                                            \
    for (struct program *item = (world)->programs; item < (world)->programs + (world)->program_count; item++) \
        if (item->alive)

/* A program on one GPU. */
struct share {
    bool present;
    uint64_t fixed; /* on the card unless the program is released */
    uint64_t resident, holes, missing;
};

enum gate { GATE_OPEN, GATE_ARMED, GATE_CLOSED };
enum ask_state { ASK_NONE, ASK_DUE, ASK_MADE, ASK_GRANTED };

struct ask {
    enum ask_state state;
    size_t gpu;
    uint64_t bytes;
    bool fixed, last;
    unsigned failures;
};

enum phase { PHASE_NONE, PHASE_PAUSE, PHASE_SAVE, PHASE_EVICT, PHASE_CHECKPOINT, PHASE_RESTORE, PHASE_LOAD };

struct transition {
    enum phase phase;
    struct action action;
    bool was_closed;
    int64_t due, deadline;
    uint64_t evicting[MODEL_GPUS];
};

struct program {
    struct policy_workload policy;
    bool alive, changed;
    int64_t starts, ends, killed;

    bool can_park, can_release;
    bool threaded;      /* it goes on calling while one thread waits for memory */
    uint64_t host_room; /* a suspend fails where it would take more than this off a GPU */
    unsigned idle_percent, capture_percent, gpu_mask;
    uint64_t goal, step;

    struct share shares[MODEL_GPUS];
    enum gate gate;
    bool working, capturing, wants_wake, saved, evicted, released;
    int64_t due, remaining, quiet_since;
    struct ask ask;
    struct transition transition;

    bool held, called_back;
    int64_t user_due;

    /* For the checks. */
    int64_t resumed_at, servable_since;
    unsigned setbacks, failed_suspends;
};

struct gpu {
    uint64_t outside;
    bool unreadable;
    int64_t outsider_due, reading_due;
};

/* What has happened, so that a test can tell that its worlds were eventful. */
struct tally {
    uint64_t grants, refusals, resumes, overlaps, restores, preemptions, setbacks;
};

struct world {
    uint64_t seed, random;
    bool trace;
    int64_t now, next_reading;
    struct policy policy;
    struct gpu gpus[MODEL_GPUS];
    size_t program_count;
    struct program programs[MODEL_PROGRAMS];

    unsigned failure_percent;
    int64_t piece_time; /* to move a sixteenth of a card */
    bool terse;         /* a copy is reported only at its end */
    int64_t calm_at;    /* when outsiders, holds and failures stop */
    bool unseen;        /* something has changed that caused no event */

    int64_t progress_at, second_began;
    unsigned actions_this_second;
    struct tally *tally;
};

static inline int64_t world_span(struct world *world, int64_t least_ms, int64_t most_ms)
{
    return (int64_t)random_in(&world->random, least_ms * MILLISECOND, most_ms * MILLISECOND);
}

static inline uint64_t world_total(const struct world *world, size_t gpu)
{
    return world->policy.gpus[gpu].total;
}

static inline uint64_t program_on_card(const struct program *program, size_t gpu)
{
    return program->shares[gpu].resident + (program->released ? 0 : program->shares[gpu].fixed);
}

static inline uint64_t program_absent(const struct program *program, size_t gpu)
{
    return program->shares[gpu].missing + (program->released ? program->shares[gpu].fixed : 0);
}

static inline uint64_t program_ask(const struct program *program, size_t gpu, enum ask_state state)
{
    return program->ask.state == state && program->ask.gpu == gpu ? program->ask.bytes : 0;
}

/* model_world.c */
void world_run(uint64_t seed, bool trace, struct tally *tally);
uint64_t world_free(const struct world *world, size_t gpu);
bool world_fails(struct world *world, struct program *program);
void world_tell(struct world *world, struct program *program, struct event event);
void world_report(struct world *world, struct program *program);

/* model_program.c: what a program and its preload library do. */
void program_invent(struct world *world, struct program *program);
void program_advance(struct world *world, struct program *program);
void program_exit(struct world *world, struct program *program);
void program_close(struct world *world, struct program *program);
void program_open(struct world *world, struct program *program);

/* model_transition.c: the daemon's steps for a suspend or a resume. */
void transition_begin(struct world *world, struct program *program, const struct action *action);
void transition_advance(struct world *world, struct program *program);

/* model_checks.c. Actions are checked one by one, each before it is carried out. */
void check_action(struct world *world, const struct program *program, const struct action *action);
void check_progress(struct world *world);
void check(const struct world *world, const struct program *program, bool holds, const char *rule);
void world_print(const struct world *world);

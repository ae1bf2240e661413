/*
 * Moves to other GPUs. A released workload has nothing on any, so a move is bookkeeping: the driver is told at the next
 * restore, and images belong to no GPU.
 *
 * The process still owns the truth. It reads its GPUs' UUIDs again when the driver gives it back, and the daemon's maps
 * only bridge the time until then. A driver that refuses the move, or ignores it, leaves the workload where it was.
 */
#pragma once

#include "daemon/workload.h"

/* Why the driver cannot be asked to move it, or NULL. */
const char *move_limit(const struct workload *workload);

/* Why it cannot go to those GPUs, or if `gpus` is 0, off the drained ones. Else NULL. */
const char *move_obstacle(struct workload *workload, uint64_t gpus);

/* Reads a GPU as a user names it. Returns its index. */
int move_read_gpu(struct span word, struct error *err);

/* Begins a move by hand to a list of GPUs, unless it is there already or can never be. */
int move_ask(struct workload *workload, const char *list, struct error *err);

/* Of a move that was asked for at `since`: fails if it has come to nothing. */
int move_check(const struct workload *workload, int64_t since, struct error *err);

/* ACTION_MOVE. */
void move_carry_out(struct workload *workload);

/* What to restore the member with. Returns false if it stays on its GPUs. */
bool move_pairs(const struct member *member, struct gpu_pairs *pairs);

/* A restore has failed and left the member checkpointed. Returns whether that has called off a move. */
bool move_call_off(struct member *member);

/* Sets the member's `gpus` from the report that it has just sent. */
void move_locate(struct member *member);

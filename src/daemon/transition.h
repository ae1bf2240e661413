/*
 * Carries out a suspend or a resume. Each is a list of steps, and every member finishes a step before any begins the
 * next, so a tree goes whole or not at all. A step applies to a member only if the member's own state calls for it,
 * which is why the same lists also finish what a killed daemon or mover left half done.
 */
#pragma once

#include "daemon/workload.h"

void transition_begin(struct workload *workload, const struct action *action);

/* Takes the next steps if the last one is done. Returns when to call it again if nothing happens, or NEVER. */
int64_t transition_advance(struct workload *workload);

void transition_command_done(struct member *member, enum outcome outcome, const char *reason);
void transition_job_done(struct member *member, size_t mover, enum outcome outcome, const char *reason);

/* Whether the card's free memory is being watched to learn the workload's size, so that nobody else should allocate. */
bool transition_measuring(const struct workload *workload);

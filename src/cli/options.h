/* The options of a workload, which every command that starts one takes. */
#pragma once

#include "base/words.h"
#include "cli/command.h"
#include "policy/terms.h"
#include "wire/spec.h"

/* With the defaults of the three in which commands differ. */
#define WORKLOAD_FLAGS(idle, gpus, priority)                                                              \
    {"idle", "TIME", "how long it must be idle before its memory is saved (default: " idle ")"},          \
        {"memory", "SIZE", "the size of each GPU as it sees it (default: the card, less some headroom)"}, \
        {"gpus", "K", "how many GPUs it gets, all at once, or 'all' (default: " gpus ")"},                \
        {"priority", "P", "low, batch, interactive, service, high, or a number (default: " priority ")"}, \
        {"team", "TEAM", "the team whose guarantee it uses"}, {"exclusive", NULL, "it shares its GPUs with nobody"}

#define NAME_FLAG {"name", "NAME", "what to call it (default: the command's name)"}

/* A hidden flag: a path to name it after, in place of its command. Unlike a --name, that is numbered if it is taken. */
#define NAME_AFTER "name-after"

/* Adds the WORKLOAD_FLAGS that were given, for a later `run`. */
void options_repeat(const struct invocation *invocation, struct arena *arena, struct words *words);

/* Changes what the flags change, and gives the spec an id, and a name from the first operand if `--name` is absent. */
int options_read(const struct invocation *invocation, struct spec *spec, struct terms *terms, struct error *err);

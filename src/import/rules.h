/* What becomes of each of llama-swap's keys, by tables. */
#pragma once

#include "import/draft.h"

/* The item has its macros written out, is of the rule's kind, and is not empty. `model` is NULL outside `models`. */
typedef int carrier(struct draft *draft, struct model *model, const struct item *item);

/* With none of the last three, the caller reads the key. */
struct rule {
    const char *key;
    enum item_kind kind;
    carrier *carry;
    const struct rule *within; /* for the keys of a map */
    const char *instead;       /* why it is not carried over, or what to do */
};

#define LOADING_STATE "not carried over: a stream that waits gets SSE comments, after 'ping_after'"

/* The table ends with an empty rule. */
int rules_apply(struct draft *draft, struct model *model, const struct item *map, const struct rule *rules);

/* A variable counts as 1. */
int rule_number(struct draft *draft, const struct item *item, long long *number);

/* Sets `key` to a number of seconds, if that is above 0. */
int rule_seconds(struct draft *draft, struct model *model, const struct item *item, const char *key);

bool has_variable(const char *text);

carrier carry_unload_timeout;

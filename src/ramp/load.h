/*
 * Sends queries at a fixed rate, whether or not they are answered, on a thread of its own. Time is cut into slots of
 * 1/rate, and one request is due at a random instant in each, so that it cannot fall into step with a co-tenant. Every
 * time counts from that instant, so a stall, even of this thread, shows in each request that it has held up.
 */
#pragma once

#include "ramp/figures.h"

#define LOAD_MOST_QUERIES 65

struct load;

int load_start(double rate, int64_t timeout, struct load **out, struct error *err);

/* Takes NULL. Hangs up on what is in flight. */
void load_stop(struct load **load);

/* From now on. The query must outlive the load. */
void load_add(struct load *load, const struct query *query);

/* Has the next `requests` of each query measured. */
void load_measure(struct load *load, size_t requests);

/* How many of those are yet to end, of the query that has most. */
size_t load_unfinished(struct load *load);

/* Once none is, hands over the figures for the query that was added after `index` others. */
struct figures load_take(struct load *load, size_t index);

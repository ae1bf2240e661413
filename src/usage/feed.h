/*
 * Turns readings, which are of moments, into stretches of time.
 *
 * A reading stands until the next. Where that comes over 2.5 times later than is usual around there, it stands only for
 * the usual time and the rest is a gap. So does the last. Readings of one moment are averaged. Times may run backwards.
 * A counter's increase is spread over the whole time between two readings, and a drop is a restart from zero.
 * A lone reading that is most of a year from the rest has a wrong date, and its line counts as damaged.
 */
#pragma once

#include "usage/usage.h"

struct feed;

/* For readings that come together, of up to GAUGE_COUNT tracks. `period` is the time between them, or 0 if unknown. */
struct feed *feed_open(struct usage *usage, struct origin *origin, struct track *const *tracks, size_t count,
                       int64_t period);

/* A value for each track; NAN where there is none. */
void feed_add(struct feed *feed, int64_t time, const double *values);

/* Only now have the last readings been counted. Takes NULL. */
void feed_close(struct feed **feed);

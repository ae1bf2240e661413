/*
 * What every part of the benchmark shares: the machine, the results so far, and the way to report them.
 *
 * This program never calls the driver, so it holds nothing on the card and no contender's memory outlives its turn.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"
#include "child.h"
#include "cli/command.h"
#include "kinds.h"

#include <signal.h>

/* From this program's folder, in a build and in a bundle alike. */
#define BUILD_ROOT "../../"

/* For any one step. The driver needs about a minute to checkpoint a full card. */
#define PATIENCE (5 * MINUTE)

#define MAX_CYCLES 100

enum scale { SCALE_SMALL, SCALE_MEDIUM, SCALE_LARGE, SCALES };

extern const char *const kind_names[KINDS];

extern struct bench {
    bool json, simulated;
    unsigned cycles;
    volatile sig_atomic_t interrupted;
    unsigned failures;

    uint64_t card_total, card_free;
    uint64_t sizes[SCALES];                /* those of the targets, or what stands for them on the simulator */
    double link_out, link_in, link_duplex; /* bytes a second; duplex is each way, with both busy */
    struct child helper;                   /* has initialised the driver, and has no context */
    json_t *records;
} bench;

/* Finds the card and measures its link, under a GPUDOZE_DIR of the benchmark's own. Close it even if this fails. */
int bench_open(struct error *err);
void bench_close(void);

/* Whether the card holds `size` bytes and the host `copies` times as many. If not, reports that `what` is left out. */
bool bench_has_room(const char *what, uint64_t size, unsigned copies);

/* Takes the record, keeps it, and prints at once either it or the line of text. */
void report(const char *type, json_t *record, const char *format, ...) __attribute__((format(printf, 3, 4)));
void report_failure(const char *what, const struct error *err);

/* A line of text, and nothing in JSON. A heading over figures says if they are simulated. */
void report_heading(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The latest record that has all of `pattern`'s members, or NULL. Takes the pattern. */
const json_t *record_find(json_t *pattern);

/* Of cycles that each have "seconds": the first, or the median of the others, with their "least" and "most". */
json_t *cycles_summary(json_t *cycles, bool repeat);

/* Arguments for a subject that describe its state. */
json_t *state_json(enum kind kind, uint64_t size, unsigned seed);

static inline double json_figure(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

#define seconds_text(seconds) duration_text((int64_t)((seconds) * SECOND))

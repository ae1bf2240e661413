/*
 * Enters rounds of readings into the usage: those of a GPU, and the processes that were listed on it at that moment.
 *
 * A process's readings are weighed as its GPU's are, so it is never present through a gap in the log. Memory is bounded
 * however many come and go: the more have been told apart, the longer the next must last to be a holder of its own.
 */
#pragma once

#include "sources/source.h"

#include <math.h>

#define DEVICE_GAUGES (GAUGE_LINK_OUT + 1)
#define DEVICE_MOST_PROCESSES 1024

/* How many rounds on each side of a reading bear on its weight. */
#define DEVICE_RECENT 5

struct process {
    uint32_t pid;
    bool graphics;       /* it draws, as a desktop does */
    double busy, memory; /* NAN if unknown */
    char name[64];
};

/* A board or a MIG instance. */
struct device {
    struct subject *subject;
    double values[DEVICE_GAUGES]; /* of the round so far, for the reader to fill; NAN if unknown */
    struct buffer processes;      /* the same, by device_list() */
    uint64_t round, marks;        /* the reader's own */

    struct device *board;
    struct buffer key;
    struct feed *feed;
    struct buffer stays;
    int64_t recent[DEVICE_RECENT];
    uint64_t commits;
};

struct recorder {
    struct source *source;
    int64_t period;        /* of a log with no clock, or else 0 */
    struct buffer devices; /* struct device * */
    size_t next, holders;
    bool pooled; /* some processes have shared a holder */
    bool hidden; /* a GPU was in use, and no process listed */
};

static inline void values_clear(double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = NAN;
}

/* Counts the last readings, and frees all. */
void recorder_close(struct recorder *recorder);

/* Finds or makes it, quickly. NULL, with an error, if there are too many. */
struct device *recorder_gpu(struct recorder *recorder, const struct gpu_label *label, struct error *err);

/* The same for a board's GPU instance. */
struct device *recorder_instance(struct recorder *recorder, struct device *board, struct span id, struct error *err);

/* Without making it. A board goes by its index, and has no `board`. */
struct device *recorder_find(struct recorder *recorder, const struct device *board, struct span id);

/* Notes how much memory it has, unless that is NAN. An instance's part of its board's is its share. */
void device_size(struct device *device, double memory);

/* The same for its power limit and its highest clock. */
void device_limits(struct device *device, double watts, double megahertz);

/* From the columns that every list of processes has. False if they are not those of a process. */
bool process_parse(struct span pid, struct span type, struct span command, struct process *process);

/* False if it has too many. */
bool device_list(struct device *device, const struct process *process);

/* Enters its values and processes, and clears them for the next round. */
int recorder_commit(struct recorder *recorder, struct device *device, int64_t time, struct error *err);

/* For the logs whose every round has all of a machine, with its memory and its processes. */
enum { DEVICE_SPLIT = 1 };

/* Lists an instance in its board's round, once however many compute instances repeat it, and marks the board. */
int recorder_split(struct recorder *recorder, struct device *board, struct span id, double used, double total,
                   struct error *err);

/* Commits each device of that round. One that is in use is allocated, though a container may be shown no process. */
int recorder_commit_lists(struct recorder *recorder, uint64_t round, int64_t time, struct error *err);

#define DEVICES_EACH(item, of)                                                                                      \
    for (struct device **item##_at = BUFFER_ITEMS(&(of)->devices, struct device *), *item;                          \
         (of)->devices.size && (char *)item##_at < (of)->devices.bytes + (of)->devices.size && (item = *item##_at); \
         item##_at++)

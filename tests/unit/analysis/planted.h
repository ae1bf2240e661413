/* Makes up the readings of a GPU that has one thing wrong with it, or nothing, with noise. */
#pragma once

#include "usage/usage.h"

#define PLANTED_START (INT64_C(1750000000) * SECOND)

/* A moment of an 80 GiB, 700 W, 1980 MHz card, of its holder and of its server. NAN is not reported. */
struct planting {
    uint64_t seed;
    double time, length, period; /* seconds */
    double gpu[GAUGE_COUNT], holder[GAUGE_COUNT], server[GAUGE_COUNT];
    double latency; /* seconds, of the slowest answers */

    bool on; /* for a pattern to keep */
    double until;
    size_t kind;
};

typedef void pattern(struct planting *at);

/* Within `spread` of `value`, and not below 0. */
double about(struct planting *at, double value, double spread);

/* Sets utilisation, with the power and memory activity of real work. */
void at_work(struct planting *at, double busy, double gib);

/* The server completes `rate` requests a second. */
void at_service(struct planting *at, double rate, double queued, double latency);

/* Whether it is in a burst; bursts and pauses are about that many seconds long. */
bool in_burst(struct planting *at, double burst, double pause);

/* The holder and the server, where the pattern has them, are both called `name`. */
struct subject *plant(struct usage *usage, const char *name, pattern *make, double period, double length,
                      uint64_t seed);

/*
 * What a holder does while its kernels do not run, from its preload and from /proc for every thread of its tree.
 *
 * A tree is as slow as its slowest thread, so each share is that of the thread that has the most of it. The shares are
 * given out in the order of how sure they are: the driver's waits, the CPU, storage, and last the network, on which
 * many a thread waits that holds nothing up.
 */
#pragma once

#include "daemon/sampling/sample.h"

/* Sets the GAUGE_ON_ gauges of those who have used their GPU lately. */
void waits_measure(struct sample *sample);

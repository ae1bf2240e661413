/* What the subject's kernels and its host code agree on. */
#pragma once

enum content { CONTENT_ZERO, CONTENT_RANDOM, CONTENT_GAUSSIAN };

#define THREADS 256
#define BLOCK_WORDS 4096 /* of 64 bits */

/* Kernels have no logarithm, so they draw from a table of the normal distribution's quantiles. */
#define QUANTILES 65536

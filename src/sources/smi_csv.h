/* A log of `nvidia-smi --query-gpu=... --format=csv`, with its header, with or without units, a sample at a time. */
#pragma once

#include "base/csv.h"

/* NAN is a missing reading. The text lasts until the next sample. */
struct smi_sample {
    struct span host, gpu; /* empty if the log does not say; `gpu` is an index, a UUID or a bus id */
    struct span model;
    double busy;        /* 0 to 1 */
    double used, total; /* bytes */
};

/* Fails with ENOENT, and consumes nothing, if the file has neither utilization.gpu nor memory.used. */
int smi_csv_begin(struct csv *csv, struct error *err);

/* 1 for a sample, 0 at the end. Loggers get killed and overlap, so a damaged line is only counted. */
int smi_csv_next(struct csv *csv, struct smi_sample *sample, size_t *damaged, struct error *err);

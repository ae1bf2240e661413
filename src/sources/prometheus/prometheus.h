/* Metrics of GPU exporters and inference servers: as text, as JSON, or from a server. */
#pragma once

#include "sources/source.h"

#define WHAT_TO_COLLECT "collect DCGM_FI_DEV_GPU_UTIL from dcgm-exporter, or nvidia_gpu_exporter's metrics"

extern const struct format prometheus_text_format, prometheus_json_format;

int prometheus_read_url(struct usage *usage, const char *url, const struct source_options *options, struct error *err);

/* Nothing that they have read is in the usage before this. */
int prometheus_finish(struct usage *usage, struct error *err);

/* Reads what `instance` has just answered. */
int scrape_read(struct source *source, const char *instance, struct error *err);

/* Whether any line is of a metric that means something here. */
bool scrape_is_useful(struct span text);

/* Reads the samples after `from` and up to `to`, in milliseconds. */
int reply_read(struct source *source, int64_t from, int64_t to, struct error *err);

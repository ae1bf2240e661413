/*
 * The replicas' logs: one file for each workload's name, which its processes write themselves, so that they need no
 * daemon. The keeper punches old text out and the file never shrinks, so an offset keeps its meaning.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "wire/spec.h"

#include <limits.h>

/* The name of a service's first replica, and so of its log. */
void log_name(const char *service, char name[static SPEC_NAME_SIZE]);
const char *log_path(const char *name, char path[static PATH_MAX]);

/* For appending. */
int log_open(const char *name, struct error *err);
uint64_t log_size(const char *name);

/* Appends the reason, or else how the server ended, and then the last lines that it has written since `start`. */
void log_explain(const char *name, uint64_t start, const char *reason, struct buffer *out);
void log_explain_file(int fd, uint64_t start, const char *reason, struct buffer *out);

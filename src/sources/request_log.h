/* A table with a row for each request: its time, and perhaps its service and its duration. Azure's traces are such. */
#pragma once

#include "sources/trace.h"

/* As csv_header(). */
int request_log_header(struct csv *csv, struct error *err);

/* Without a column of services, the file is one. */
int request_log_read(struct csv *csv, int64_t request, struct trace *trace, struct error *err);

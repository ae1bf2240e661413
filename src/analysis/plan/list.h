/* Workloads as a user lists them, in YAML or in a spreadsheet. Both take the same keys. */
#pragma once

#include "analysis/plan/demand.h"
#include "base/csv.h"
#include "base/document.h"

int list_read_yaml(const char *path, const struct item *root, struct demands *demands, struct error *err);

/* Whether a table that begins so has names and sizes, and no times. A column of utilization makes it no log then. */
bool list_is_sure(struct span head);

/* Fails with ENOENT, and consumes nothing, if the table has no column of names. */
int list_find_header(struct csv *csv, struct demands *demands, struct error *err);
int list_read_rows(struct csv *csv, struct demands *demands, struct error *err);

/* ServeGen's curves (arXiv 2505.09999): one client a file, and for each ten minutes a rate and a distribution of gaps.
 */
#pragma once

#include "sources/trace.h"

/* Draws the client's requests, and advances the seed. This is the last format to be tried, and says so if it fails. */
int servegen_read(struct csv *csv, struct trace_options *options, struct trace *trace, struct error *err);

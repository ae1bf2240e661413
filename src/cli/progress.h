/* One line on standard error, for work that takes long. A terminal sees it change; a log gets it now and then. */
#pragma once

/* Nothing is shown in the first moments after this. */
void progress_begin(void);
void progress_show(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For work in phases, at once. A log gets a line for each phase, without the detail. */
void progress_phase(const char *phase, const char *detail);

void progress_end(void);

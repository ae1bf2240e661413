/* One line on stderr, with the time, for the daemon and its movers. */
#pragma once

void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

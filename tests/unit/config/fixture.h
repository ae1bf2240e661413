/* Reads a configuration from text, on a machine with three GPUs of 16 GiB. */
#pragma once

#include "base/clock.h"
#include "config/config.h"
#include "unit.h"

/* Of the last reading. After a refusal, the configuration's drain_timeout is -1. */
extern struct config config;
extern struct error err;

int read_path(const char *path);
int read_bytes(const void *bytes, size_t size);

void accept_bytes(const void *bytes, size_t size);
void accept_text(const char *text);
void assert_refused(const char *text, const char *reason);

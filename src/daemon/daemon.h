/* The daemon's life, from taking the installation's folder to SIGTERM. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

struct daemon_options {
    const char *config; /* or NULL */
    bool automatic;
};

/* Fails with EBUSY while another daemon has the folder. */
int daemon_open(const struct daemon_options *options, struct error *err);

/* Returns when told to stop. The workloads need no goodbye: they are ready for the daemon to vanish at any moment. */
void daemon_serve(void);

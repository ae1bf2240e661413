/* The gateway's settings, and the services as a whole. */
#pragma once

#include "config/config.h"

#define MOST_SERVICES 1000
#define DEFAULT_PORT 8080

reader read_tls;      /* struct gateway_settings */
reader read_api_keys; /* struct words */
reader read_origins;  /* struct words */

/* For a service or an alias. */
int serving_check_name(struct reading *reading, const struct item *item, const char *name);

/* Reads `defaults` and `services`, sees that no two share a name or a port, and lists the ports. */
int serving_read(struct reading *reading, const struct item *root, struct config *config);

/* What `top` and the page show: all that `ps` does, each GPU's recent past, and a count of what is private. */
#pragma once

#include "daemon/control.h"

/* The viewer may be NO_USER. */
json_t *overview_json(uid_t viewer);

int serve_top(struct client *client, const json_t *request, struct error *err);

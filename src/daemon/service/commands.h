/* What commands ask about services. They belong to the daemon's user. */
#pragma once

#include "daemon/control.h"
#include "daemon/service/service.h"

int stop_service(struct client *client, const char *name, bool force, struct error *err);
int serve_reload(struct client *client, const json_t *request, struct error *err);

/* Replies to the stops that have come to an end. */
void stops_review(void);

/* Its first replica that is not on its way out. */
struct workload *service_workload(const struct service *service, struct error *err);

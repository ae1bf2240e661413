/* Services as `ps`, /services and /metrics show them. */
#pragma once

#include "daemon/service/service.h"

/* That of its most wakeful replica. */
const char *service_state(const struct service *service);

/* Null for no port. */
json_t *port_url(const struct port *port);

json_t *service_describe(const struct route *route);
void services_write_metrics(struct buffer *out);

/* Brings one service toward what its requests and its settings call for. */
#pragma once

#include "daemon/service/service.h"

/* Returns when to call it again. */
int64_t service_tend(struct service *service);

void service_admit(struct service *service);

/* Stops a replica that is not to be replaced until requests call for it. */
void service_let_go(struct replica *replica, const char *why);

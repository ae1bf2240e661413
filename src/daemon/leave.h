/* How the daemon ends: it closes its ports, lets answers finish, and stops its services or leaves them to the next. */
#pragma once

#include <stdbool.h>

/* The loop stops when all that is done. A second call kills the services, unless the first has kept them. */
void daemon_leave(bool keeping_services);

/* Whether it has been told to stop. */
bool daemon_leaving(void);

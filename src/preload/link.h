/* The connection to the daemon. Everything here needs the process's lock. */
#pragma once

#include "wire/agent.h"

void link_connect(void);
void link_close(void);

/* The socket, or -1. Only the agent's thread reads from it, connects and closes. */
int link_socket(void);

/* Whether there is or has been a daemon, so that waiting for the next makes sense. */
bool link_expects_daemon(void);

/* Tells the daemon how things stand, if that has changed. Returns false if it must be tried again. */
bool link_report(void);
void link_reply(uint64_t serial, enum outcome outcome, const char *reason);

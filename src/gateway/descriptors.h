/*
 * The gateway's share of the daemon's descriptors. As they run short it first lets no more clients in, then spools no
 * more bodies, and last connects to no more backends, so that what has been let in can always be sent on.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The sixteenths of that share up to which each may have one. The rest is for workloads. */
enum descriptor_use { FOR_CLIENT = 12, FOR_BODY = 13, FOR_BACKEND = 14 };

void descriptors_set_limit(size_t of_daemon);
bool descriptor_available(enum descriptor_use use);

void descriptor_note_open(void);
void descriptor_close(int *fd);

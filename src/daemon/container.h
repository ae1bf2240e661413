/*
 * Workloads in containers. The engine, not our child, is the parent of their processes, and their user may be anyone.
 * So each has a folder with an agent socket of its own, which only it can reach, and is found by its cgroup.
 */
#pragma once

#include "daemon/workload.h"

/* Makes the folder and listens, or does so again for a workload that an earlier daemon had. */
int container_open(struct workload *workload, struct error *err);
void container_close(struct workload *workload);

/*
 * The engine's command, with the options that put gpudoze into the container. A disposable one is removed when it
 * ends, even if nothing of ours is left to see to that.
 */
int container_command(const struct words *command, const struct spec *spec, uid_t uid, bool disposable,
                      struct arena *arena, struct words *injected, struct error *err);

/* The file to which the engine writes the container's ID. */
void container_id_path(const struct spec *spec, uid_t uid, char path[static PATH_MAX]);

/* An array of struct process_info, the oldest first. */
struct buffer container_processes(const struct workload *workload);

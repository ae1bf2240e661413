/* Other processes. A PID is not an identity: a process is its PID together with its start time. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process {
    pid_t pid;
    uint64_t started; /* clock ticks since boot */
};

struct process_info {
    struct process id;
    pid_t leader; /* differs from the pid for a thread */
    pid_t parent;
    uid_t uid;
    bool stopped;
    bool foreground; /* on its terminal */
    char command[16];
};

/* False if there is no such process, or only its zombie. */
bool process_inspect(pid_t pid, struct process_info *info);
bool process_alive(struct process process);
bool process_stopped(struct process process);
void process_signal(struct process process, int signal);

/* Whether a file whose path contains `name` is mapped. True if that cannot be found out. */
bool process_may_map(pid_t pid, const char *name);

/* A descriptor that becomes readable when the process ends, or -1. */
int process_watch(struct process process);

/* Lists `root` and then its descendants, parents first. Returns their number, which may exceed `most`. */
size_t process_tree(pid_t root, struct process_info *tree, size_t most);

/* Sends `root` SIGTERM, and returns when it and its descendants are gone. Those that take too long are killed. */
void process_end_tree(pid_t root, int64_t patience);

struct spawn {
    char *const *argv;
    const char *setting; /* NAME=VALUE for the child's environment, or NULL */
    int stdio[3];        /* -1 keeps the parent's */
};

/* Starts a child with default signal handling, no other descriptors, and a session of its own. */
int process_spawn(const struct spawn *spawn, pid_t *pid, struct error *err);

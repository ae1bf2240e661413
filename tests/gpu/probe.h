/* Experiments on the driver, whose answers the design and the simulator rest on. Each runs in a process of its own,
 * which has not used CUDA yet, and says its findings. A refusal that is the finding is not a failure. */
#pragma once

#include "commands.h"
#include "gpu.h"

#define MIB ((size_t)1 << 20)
#define TRY(function, ...) driver_succeeded(function(__VA_ARGS__), #function)

/* How much device and host memory an experiment may use. */
extern size_t probe_size;

/* Seconds since this thread last asked. */
double lap(void);

/* Prints what has been said so far, and starts another line. */
bool next_line(void);

/* Host memory whose pages are all present: anonymous, or in a memfd. */
bool host_memory(size_t size, bool in_memfd, void **memory);

/* Runs one function here and the other in a child, with a socket between them. */
bool run_pair(bool (*here)(int socket), bool (*there)(int socket));
bool notify(int socket, char letter);
bool await(int socket);

/* Takes this process through the driver's checkpoint and back, saying the times or the refusal. */
bool checkpoint_self(void);

bool probe_link(void);
bool probe_registering(void);
bool probe_ring(void);
bool probe_neighbour(void);

bool probe_context(void);
bool probe_handles(void);
bool probe_import(void);

bool probe_checkpoint_registered(void);
bool probe_checkpoint_styles(void);
bool probe_checkpoint_mappings(void);

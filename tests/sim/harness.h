/*
 * What the simulator's tests share. CUDA starts once in a process and not after a fork, so each test runs in a child of
 * its own, on a machine of its own, and starts its peers before it starts CUDA.
 */
#pragma once

#include "nvidia/cuda.h"
#include "nvidia/nvml.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define MIB ((size_t)1 << 20)
#define CARD (100 * MIB)
#define CONTEXT (CARD / 100)

#define OK(call) assert_int_equal(call, 0)
#define FAILS(call, error) assert_int_equal(call, CUDA_ERROR_##error)
#define ISOLATED(body) {.name = #body, .test_func = run_isolated, .initial_state = body}
#define EXPORTABLE(device)                                                                                       \
    {                                                                                                            \
        .type = CU_MEM_ALLOCATION_TYPE_PINNED, .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, \
        .location = {                                                                                            \
            CU_MEM_LOCATION_TYPE_DEVICE,                                                                         \
            device                                                                                               \
        }                                                                                                        \
    }

/* Runs a `void body(void)` with two cards of CARD bytes. */
void run_isolated(void **state);

/* A child process. Its body may call peer_pause(), and both sides may use the socket. */
struct peer {
    int pid, socket;
};

struct peer peer_start(void (*body)(int socket));

/* The peer stops in peer_pause(). peer_await() waits for that, and peer_resume() lets it go on. */
void peer_pause(int socket);
void peer_await(struct peer peer);
void peer_resume(struct peer peer);

/* Resumes a paused peer, and expects it to exit with success. */
void peer_finish(struct peer peer);
void peer_kill(struct peer peer);
int peer_status(struct peer peer);

void send_fd(int socket, int fd);
int receive_fd(int socket);

double seconds(void);

/* Starts CUDA, and makes the device's primary context current. */
CUcontext start_cuda(CUdevice device);

/* These ask NVML, which does not spoil a later fork. */
nvmlDevice_t nvml_card(unsigned card);
size_t used(unsigned card);
size_t used_by(unsigned card, int pid);

/* An exportable handle. */
CUmemGenericAllocationHandle create(CUdevice device, size_t size);
int export(CUmemGenericAllocationHandle handle);
CUmemGenericAllocationHandle import(int fd);
CUdeviceptr reserve(size_t size);
CUresult grant(CUdeviceptr ptr, size_t size, CUdevice device, CUmemAccess_flags flags);

/* At a new address, open to device 0. */
CUdeviceptr map(CUmemGenericAllocationHandle handle, size_t size);

CUdeviceptr allocate(size_t size);
uint32_t word_at(CUdeviceptr ptr);

/* Gives each word a value that depends on its place, with a kernel; and checks that, with a copy. */
void write_pattern(CUdeviceptr ptr, size_t size, uint32_t seed);
void check_pattern(CUdeviceptr ptr, size_t size, uint32_t seed);

CUfunction kernel(const char *name);
CUresult launch_add_position(CUdeviceptr ptr, uint64_t words, CUstream stream);
CUstream new_stream(unsigned flags);

/* Holds the stream up until *go is set. */
void stall(CUstream stream, atomic_bool *go);

void run_in_thread(void *(*body)(void *), void *argument);

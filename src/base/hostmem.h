/* How much host memory a process can still take without endangering the machine or its own cgroup, and from where. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct hostmem {
    uint64_t total; /* RAM, or the tightest cgroup limit above the process */
    uint64_t spare; /* what can be had now, less a reserve for everyone else */
};

/* What cannot be read counts as no room. */
struct hostmem hostmem_read(pid_t pid);

/* Has this thread, and those that it starts, prefer the NUMA node of a PCI device, such as "0000:3b:00.0". */
void hostmem_prefer_near(const char *device);

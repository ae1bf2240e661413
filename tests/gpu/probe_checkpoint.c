/* What the driver's checkpoint accepts, how long it takes, and what it does to the process's address space. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "probe.h"

/* So that the other experiments still run on a driver without these. */
#pragma weak cuCheckpointProcessLock
#pragma weak cuCheckpointProcessCheckpoint
#pragma weak cuCheckpointProcessRestore
#pragma weak cuCheckpointProcessUnlock

static bool checkpoint_around(void (*meanwhile)(void))
{
    pid_t self = getpid();
    lap();
    CUresult result = cuCheckpointProcessLock ? cuCheckpointProcessLock(self, NULL) : CUDA_ERROR_NOT_SUPPORTED;
    if (result) {
        say("lock_refused=%d", result);
        return true;
    }
    result = cuCheckpointProcessCheckpoint(self, NULL);
    if (result) {
        say("checkpoint_refused=%d", result);
        return TRY(cuCheckpointProcessUnlock, self, NULL);
    }
    say("checkpoint_ms=%.0f", lap() * 1e3);
    if (meanwhile)
        meanwhile();
    lap();
    if (!TRY(cuCheckpointProcessRestore, self, NULL) || !TRY(cuCheckpointProcessUnlock, self, NULL))
        return false;
    say("restore_ms=%.0f", lap() * 1e3);
    return true;
}

bool checkpoint_self(void)
{
    return checkpoint_around(NULL);
}

/* A parked workload has only reservations left on the GPU, but may have pinned host memory of its own. */
bool probe_checkpoint_registered(void)
{
    CUdeviceptr reserved;
    bool ok = gpu_enter() && CU(cuMemAddressReserve, &reserved, probe_size, 0, 0, 0);
    size_t sizes[] = {0, probe_size / 4, probe_size};
    for (size_t i = 0; ok && i < COUNT(sizes); i++) {
        void *host;
        size_t more = i ? sizes[i] - sizes[i - 1] : 0;
        say("registered_mib=%zu", sizes[i] / MIB);
        ok = (!more || (host_memory(more, false, &host) && TRY(cuMemHostRegister_v2, host, more, 0))) &&
             checkpoint_self() && next_line();
    }
    return ok;
}

bool probe_checkpoint_styles(void)
{
    /* Managed memory comes last: its refusal may leave the process unusable. */
    static const char *const styles[] = {"plain", "pool", "released", "aliased", "shareable", "managed"};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT(styles); i++) {
        say("style=%s", styles[i]);
        ok = command("alloc a %s %zu", styles[i], probe_size / 4) && command("fill a seed 1") && checkpoint_self() &&
             command("verify") && command("free a") && next_line();
    }
    return ok;
}

enum { MAX_RANGES = 4096, MARK = 0x5a };

static struct range {
    char *start, *end;
} ranges[MAX_RANGES];
static size_t range_count;

/* Pages of ours in whatever the checkpoint has unmapped, as a thread's stack or a malloc arena might be. */
static unsigned char *squatters[MAX_RANGES];
static size_t squatter_count;

static bool read_ranges(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return FAIL("/proc/self/maps: %m");
    struct range *next = ranges;
    while (next < ranges + MAX_RANGES && fscanf(maps, "%p-%p%*[^\n]", (void **)&next->start, (void **)&next->end) == 2)
        next++;
    range_count = (size_t)(next - ranges);
    fclose(maps);
    return true;
}

static void squat(void)
{
    for (size_t i = 0; i < range_count; i++) {
        /* A mere hint, which the kernel follows only if the place is free. */
        unsigned char *page = mmap(ranges[i].start, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (page == (void *)ranges[i].start) {
            *page = MARK;
            squatters[squatter_count++] = page;
        } else if (page != MAP_FAILED) {
            munmap(page, 1);
        }
    }
    say("mappings=%zu vacated=%zu", range_count, squatter_count);
}

/* Asks the kernel to read the byte, since the page may now be anything. */
static bool still_marked(const unsigned char *page)
{
    int ends[2];
    unsigned char byte = 0;
    if (pipe(ends) < 0)
        return false;
    bool marked = write(ends[1], page, 1) == 1 && read(ends[0], &byte, 1) == 1 && byte == MARK;
    close(ends[0]);
    close(ends[1]);
    return marked;
}

static struct {
    volatile uint64_t *pinned;
    atomic_bool stop;
    uint64_t writes;
} counter;

static void *count_in_pinned_memory(void *unused)
{
    for (; !counter.stop; counter.writes++)
        *counter.pinned += 1;
    return unused;
}

static bool count_through_checkpoint(void)
{
    pthread_t thread;
    *counter.pinned = 0;
    if (pthread_create(&thread, NULL, count_in_pinned_memory, NULL))
        return FAIL("cannot start a thread");
    bool ok = checkpoint_self();
    counter.stop = true;
    pthread_join(thread, NULL);
    say("pinned_writes_lost=%llu", (unsigned long long)(counter.writes - *counter.pinned));
    return ok;
}

bool probe_checkpoint_mappings(void)
{
    if (!command("alloc a plain 16M") || !command("fill a seed 1") ||
        !CU(cuMemHostAlloc, (void **)&counter.pinned, 2 * MIB, 0) || !count_through_checkpoint() || !next_line() ||
        !read_ranges() || !checkpoint_around(squat))
        return false;
    size_t overwritten = 0;
    for (size_t i = 0; i < squatter_count; i++)
        overwritten += !still_marked(squatters[i]);
    say("overwritten=%zu", overwritten);
    return command("verify");
}

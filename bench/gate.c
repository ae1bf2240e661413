/* What the gate adds to a driver call. Run it under gpudoze; bench/run does.
 *
 * Each thread times short batches of direct and gated calls in alternation, on its own CPU clock, and the figure is the
 * median difference within a pair. Drift, preemption and having more threads than cores then affect both sides alike.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "commands.h"
#include "gpu.h"

enum { BATCH = 2000, MAX_PAIRS = 101, MAX_THREADS = 8, TARGET_NANOSECONDS = 20, TARGET_MISSED = 3 };

/* The driver has nothing to do for the first two. The gate cannot know that, and no queue or GPU blurs its share. */
static void launch(const struct driver *by)
{
    by->cuLaunchKernel(NULL, 0, 0, 0, 0, 0, 0, 0, NULL, NULL, NULL);
}

static void fill(const struct driver *by)
{
    by->cuMemsetD8Async(0, 0, 0, NULL);
}

static void get_device(const struct driver *by)
{
    CUdevice device;
    by->cuCtxGetDevice(&device);
}

static const struct call {
    const char *name;
    void (*make)(const struct driver *by);
    unsigned most_threads;
} calls[] = {
    /* A launch takes the driver's lock, so with more threads the time is that of their fight for it. */
    {"cuLaunchKernel", launch, 1},
    {"cuMemsetD8Async", fill, MAX_THREADS},
    {"cuCtxGetDevice", get_device, MAX_THREADS},
};

static struct driver direct, gated;
static const struct call *measured;
static size_t pairs = MAX_PAIRS;
static pthread_barrier_t start;

struct samples {
    double *direct, *added;
};

static double cpu_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_batch(const struct driver *by)
{
    double before = cpu_nanoseconds();
    for (int i = 0; i < BATCH; i++)
        measured->make(by);
    return (cpu_nanoseconds() - before) / BATCH;
}

static _Noreturn void give_up(void)
{
    outcome_print();
    exit(1);
}

static void *take_samples(void *argument)
{
    struct samples *samples = argument;
    if (!gpu_enter())
        give_up();
    pthread_barrier_wait(&start);
    for (size_t i = 0; i < pairs; i++) {
        samples->direct[i] = time_batch(&direct);
        samples->added[i] = time_batch(&gated) - samples->direct[i];
    }
    return NULL;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare);
    return values[count / 2];
}

/* Prints a row, and returns the nanoseconds that the gate added. */
static double measure(const char *route, const struct call *call, unsigned threads)
{
    static double direct_times[MAX_THREADS * MAX_PAIRS], added_times[MAX_THREADS * MAX_PAIRS];
    pthread_t ids[MAX_THREADS];
    struct samples samples[MAX_THREADS];
    measured = call;
    pthread_barrier_init(&start, NULL, threads);
    for (unsigned i = 0; i < threads; i++) {
        samples[i] = (struct samples){direct_times + i * pairs, added_times + i * pairs};
        if (pthread_create(&ids[i], NULL, take_samples, &samples[i])) {
            record_failure("cannot start a thread");
            give_up();
        }
    }
    for (unsigned i = 0; i < threads; i++)
        pthread_join(ids[i], NULL);
    pthread_barrier_destroy(&start);

    double base = median(direct_times, threads * pairs), added = median(added_times, threads * pairs);
    printf("%-6s %-15s %7u %9.1f %9.1f %9.1f\n", route, call->name, threads, base, base + added, added);
    return added;
}

static bool load_both(const char *route)
{
    /* A lookup in one library does not see the preloaded ones, so this is the C library's own dlsym. */
    void *libdl = dlopen("libdl.so.2", RTLD_NOW);
    if (!libdl || !(driver_dlsym = dlsym(libdl, "dlsym")))
        return FAIL("%s", dlerror());
    if (!driver_load(strcmp(route, "link") ? route : "dlsym", false))
        return false;
    direct = driver;

    driver_dlsym = dlsym;
    if (!driver_load(route, false))
        return false;
    gated = driver;

    Dl_info direct_home, gated_home;
    if (!dladdr((void *)direct.cuLaunchKernel, &direct_home) || !strstr(direct_home.dli_fname, "libcuda.so"))
        return FAIL("found no direct way to the driver");
    if (dladdr((void *)gated.cuLaunchKernel, &gated_home) && gated_home.dli_fbase == direct_home.dli_fbase)
        return FAIL("there is no gate; run this under 'gpudoze run'");
    return true;
}

int main(int argc, char **argv)
{
    static const char *const routes[] = {"link", "dlsym", "proc", "proc2"};
    static const unsigned thread_counts[] = {1, 2, MAX_THREADS};
    if (argc == 2 && !strcmp(argv[1], "--quick")) {
        pairs = 1;
    } else if (argc != 1) {
        fputs("usage: gpudoze run gate [--quick]\n", stderr);
        return 2;
    }
    /* With memory to its name, this is a workload like any other. */
    if (!load_both("link") || !command("alloc a plain 8M"))
        give_up();

    printf("Nanoseconds of CPU time a call, on %s\n",
           getenv("GPUDOZE_SIMULATE") ? "the simulated driver" : "a real GPU");
    printf("%-6s %-15s %7s %9s %9s %9s\n", "route", "call", "threads", "direct", "gated", "added");
    double worst = 0;
    for (size_t route = 0; route < COUNT(routes); route++) {
        if (!load_both(routes[route]))
            give_up();
        for (size_t call = 0; call < COUNT(calls); call++) {
            for (size_t i = 0; i < COUNT(thread_counts) && thread_counts[i] <= calls[call].most_threads; i++) {
                double added = measure(routes[route], &calls[call], thread_counts[i]);
                worst = added > worst ? added : worst;
            }
        }
    }
    bool met = worst <= TARGET_NANOSECONDS;
    printf("The gate adds at most %.1f ns: the target of %d ns is %s\n", worst, TARGET_NANOSECONDS,
           met ? "met" : "missed");
    return met ? 0 : TARGET_MISSED;
}

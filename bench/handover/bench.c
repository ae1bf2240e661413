#include "bench.h"

#include "base/environment.h"
#include "base/file.h"
#include "base/hostmem.h"
#include "base/install.h"
#include "base/units.h"

#include <dlfcn.h>

#include <stdarg.h>

#define SIMULATED_GPU "1x512MiB"

const char *const kind_names[KINDS] = {"weights", "cache", "random"};

struct bench bench;

static char folder[] = "/tmp/gpudoze-bench-XXXXXX";
static bool has_folder;

void report(const char *type, json_t *record, const char *format, ...)
{
    json_t *whole = json_pack("{ss sb}", "type", type, "simulated", bench.simulated);
    json_object_update_new(whole, record);
    json_array_append_new(bench.records, whole);
    va_list arguments;
    va_start(arguments, format);
    if (bench.json)
        json_dumpf(whole, stdout, JSON_COMPACT | JSON_REAL_PRECISION(6));
    else
        vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

void report_failure(const char *what, const struct error *err)
{
    bench.failures++;
    report("failed", json_pack("{ss ss}", "what", what, "reason", err->text), "  %s FAILED: %s", what, err->text);
}

void report_heading(const char *format, ...)
{
    if (bench.json)
        return;
    va_list arguments;
    va_start(arguments, format);
    putchar('\n');
    vprintf(format, arguments);
    va_end(arguments);
    puts(bench.simulated ? " (simulated)" : "");
    fflush(stdout);
}

static bool record_matches(const json_t *record, json_t *pattern)
{
    const char *key;
    json_t *value;
    json_object_foreach (pattern, key, value)
        if (!json_equal(value, json_object_get(record, key)))
            return false;
    return true;
}

const json_t *record_find(json_t *pattern)
{
    json_auto_t *wanted = pattern;
    for (size_t i = json_array_size(bench.records); i-- > 0;)
        if (record_matches(json_array_get(bench.records, i), wanted))
            return json_array_get(bench.records, i);
    return NULL;
}

static int by_seconds(const void *a, const void *b)
{
    double first = json_figure(*(json_t *const *)a, "seconds"), second = json_figure(*(json_t *const *)b, "seconds");
    return (first > second) - (first < second);
}

/* One whole cycle is chosen, so that its phases add up. */
json_t *cycles_summary(json_t *cycles, bool repeat)
{
    json_t *sorted[MAX_CYCLES];
    size_t count = repeat ? json_array_size(cycles) - 1 : 1;
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(cycles, i + repeat);
    qsort((void *)sorted, count, sizeof(json_t *), by_seconds);
    json_t *summary = json_copy(sorted[count / 2]);
    json_object_update_new(summary, json_pack("{ss sf sf}", "cycle", repeat ? "repeat" : "first", "least",
                                              json_figure(sorted[0], "seconds"), "most",
                                              json_figure(sorted[count - 1], "seconds")));
    return summary;
}

json_t *state_json(enum kind kind, uint64_t size, unsigned seed)
{
    return json_pack("{si sI si}", "kind", kind, "size", (json_int_t)size, "seed", seed);
}

bool bench_has_room(const char *what, uint64_t size, unsigned copies)
{
    /* gpudoze shows a workload the card less 1/16, and an image needs a little more than its bytes. */
    uint64_t card = excess(bench.card_free, bench.card_total / 16), host = hostmem_read(getpid()).spare;
    uint64_t in_host = copies * (size + size / 16);
    if (size <= card && in_host <= host)
        return true;
    char reason[200];
    if (size > card)
        snprintf(reason, sizeof reason, "the card has room for %s", size_text(card));
    else
        snprintf(reason, sizeof reason, "it needs %s of host RAM, and %s is spare", size_text(in_host),
                 size_text(host));
    report("left-out", json_pack("{ss sI ss}", "what", what, "size", (json_int_t)size, "reason", reason),
           "\nLeft out: %s of %s, since %s.", what, size_text(size), reason);
    return false;
}

static int driver_choose(struct error *err)
{
    void *driver = install_simulation() ? NULL : dlopen("libcuda.so.1", RTLD_LAZY);
    if (driver) {
        dlclose(driver);
        return 0;
    }
    if (!install_simulation()) {
        fputs("No NVIDIA driver is installed, so this runs on the simulator.\n", stderr);
        setenv("GPUDOZE_SIMULATE", SIMULATED_GPU, 1);
    }
    bench.simulated = true;
    char simulator[PATH_MAX];
    if (install_path(BUILD_ROOT "sim", simulator, err) < 0)
        return -1;
    environment_list_add("LD_LIBRARY_PATH", simulator, LIST_FRONT);
    return 0;
}

static int card_describe(struct error *err)
{
    AUTO(child_stop) struct child child = {0};
    if (child_open(&child, NULL, NULL, err) < 0 || child_ask(&child, "card", NULL, err) < 0)
        return -1;
    const char *name = json_text(child.reply, "name");
    uint64_t total = bench.card_total = json_count(child.reply, "total"), host = hostmem_read(getpid()).total;
    bench.card_free = json_count(child.reply, "free");
    /* gpudoze keeps its images beside the card. Children inherit this, which gives its peers the same advantage. */
    hostmem_prefer_near(json_text(child.reply, "bus"));

    const uint64_t real[SCALES] = {GIB, 16 * GIB, 64 * GIB}, simulated[SCALES] = {total / 16, total / 4, total / 2};
    for (enum scale scale = 0; scale < SCALES; scale++)
        bench.sizes[scale] = bench.simulated ? round_up(greater(simulated[scale], 8 * MIB), 2 * MIB) : real[scale];
    report("machine",
           json_pack("{ss sI sI sI}", "gpu", name, "total", (json_int_t)total, "free", (json_int_t)bench.card_free,
                     "host_memory", (json_int_t)host),
           "%s, with %s free of %s; %s of host RAM.%s", name, size_text(bench.card_free), size_text(total),
           size_text(host),
           bench.simulated ? "\nThe times are simulated: they are this CPU's, not a GPU's. The byte counts are real."
                           : "");
    return 0;
}

static int link_measure(struct error *err)
{
    AUTO(child_stop) struct child child = {0};
    if (child_open(&child, NULL, NULL, err) < 0 ||
        child_ask(&child, "link", json_pack("{sI}", "size", (json_int_t)lesser(GIB, bench.card_free / 8)), err) < 0)
        return -1;
    bench.link_out = child_number(&child, "out");
    bench.link_in = child_number(&child, "in");
    bench.link_duplex = child_number(&child, "duplex");
    report_heading("Floors");
    report("link", json_pack("{sf sf sf}", "out", bench.link_out, "in", bench.link_in, "duplex", bench.link_duplex),
           "  the link: %.1f GB/s out, %.1f GB/s in, and %.1f GB/s each way with both busy", bench.link_out / 1e9,
           bench.link_in / 1e9, bench.link_duplex / 1e9);
    return 0;
}

int bench_open(struct error *err)
{
    bench.records = json_array();
    has_folder = mkdtemp(folder);
    if (!has_folder)
        return error_errno(err, "cannot make a folder in /tmp");
    setenv("GPUDOZE_DIR", folder, 1);
    if (driver_choose(err) < 0 || child_start(&bench.helper, NULL, NULL, err) < 0 || card_describe(err) < 0)
        return -1;
    return link_measure(err);
}

void bench_close(void)
{
    child_stop(&bench.helper);
    json_decref(bench.records);
    if (has_folder && bench.failures && !bench.interrupted)
        fprintf(stderr, "The daemon's log is kept in %s\n", folder);
    else if (has_folder)
        folder_remove(folder);
}

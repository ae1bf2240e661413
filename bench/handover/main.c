/* The hand-over benchmark. docs/benchmark.md describes its method. */
#include "base/units.h"
#include "contenders.h"
#include "options.h"
#include "swap.h"
#include "targets.h"

#define EXIT_MISSED 3

static void on_interrupt(int number)
{
    (void)number;
    bench.interrupted = true;
}

static void kernels_measure(void)
{
    static const char *const names[] = {"scan", "pack", "unpack"};
    struct error err;
    AUTO(child_stop) struct child child = {0};
    json_int_t size = (json_int_t)bench.sizes[SCALE_SMALL];
    report_heading("The mover's kernels, on %s of bf16 weights", size_text(size));
    if (child_open(&child, NULL, NULL, &err) < 0 ||
        child_ask(&child, "kernels", json_pack("{sI}", "size", size), &err) < 0) {
        report_failure("kernels", &err);
        return;
    }
    for (size_t i = 0; i < COUNT(names); i++) {
        double speed = child_number(&child, names[i]), times_link = speed / bench.link_in;
        report("kernel", json_pack("{ss sf sf}", "name", names[i], "speed", speed, "times_link", times_link),
               "  %-7s %8.1f GB/s, %.2fx the link", names[i], speed / 1e9, times_link);
    }
    double ratio = child_number(&child, "ratio");
    report("codec", json_pack("{sf}", "ratio", ratio), "  packed, they take %.3f of their size", ratio);
}

static void cycles_measure(const struct options *options, const uint64_t *sizes, size_t count)
{
    for (const uint64_t *size = sizes; size < sizes + count && !bench.interrupted; size++) {
        if (!bench_has_room("cycles", *size, 1))
            continue;
        for (enum kind kind = 0; kind < KINDS && !bench.interrupted; kind++)
            if (options->kinds & 1u << kind)
                contenders_measure(options->contenders, kind, *size);
    }
}

static void measure(const struct options *options)
{
    bool given = options->size_count > 0;
    if (options->parts & 1u << PART_CYCLES)
        empty_checkpoint_measure();
    if (options->parts & 1u << PART_KERNELS && !bench.interrupted)
        kernels_measure();
    if (options->parts & 1u << PART_CYCLES)
        cycles_measure(options, given ? options->sizes : bench.sizes, given ? options->size_count : SCALES);
    for (size_t i = 0; options->parts & 1u << PART_SWAP && i < (given ? options->size_count : 1); i++) {
        uint64_t size = given ? options->sizes[i] : bench.sizes[SCALE_MEDIUM];
        if (!bench.interrupted && bench_has_room("a swap", size, 2))
            swaps_measure(size);
    }
}

int main(int argc, char **argv)
{
    struct error err;
    struct options options;
    if (options_parse(argc, argv, &options, &err) < 0)
        return complain(EXIT_USAGE, &err);
    if (options.help) {
        options_explain();
        return EXIT_SUCCESS;
    }
    bench.json = options.json;
    bench.cycles = options.cycles;

    /* The daemon has a session of its own, so only we can stop it. A wait that a signal breaks unwinds to here. */
    const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT(endings); i++)
        sigaction(endings[i], &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    signal(SIGPIPE, SIG_IGN);

    if (bench_open(&err) < 0) {
        bench_close();
        return complain(EXIT_FAILURE, &err);
    }
    measure(&options);
    unsigned missed = targets_judge();
    bench_close();
    return bench.failures || bench.interrupted ? EXIT_FAILURE : missed ? EXIT_MISSED : EXIT_SUCCESS;
}

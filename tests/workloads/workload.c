/* A CUDA program that knows what its device memory must hold, and nothing about gpudoze. */
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "commands.h"
#include "driver.h"
#include "load.h"

struct options {
    const char *route, *style;
    bool per_thread;
    uint64_t size, threads, seconds, seed;
};

static void usage(FILE *out)
{
    fputs("usage: workload [--route link|dlsym|proc|proc2] [--per-thread]\n"
          "                [--size SIZE [--style STYLE] [--threads N] [--seconds N] [--seed N]]\n\n"
          "With --size it allocates that much, works on it, verifies it, and exits with 0 if every byte is right.\n"
          "Without, it answers each line of stdin with 'ok KEY=VALUE...' or 'error CODE TEXT':\n\n",
          out);
    commands_describe(out);
}

static bool parse_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {
        {"route", required_argument, NULL, 'r'},
        {"per-thread", no_argument, NULL, 'p'},
        {"size", required_argument, NULL, 'z'},
        {"style", required_argument, NULL, 'y'},
        {"threads", required_argument, NULL, 't'},
        {"seconds", required_argument, NULL, 's'},
        {"seed", required_argument, NULL, 'e'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    bool ok = true;
    for (int letter; ok && (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (letter) {
        case 'r':
            options->route = optarg;
            break;
        case 'p':
            options->per_thread = true;
            break;
        case 'y':
            options->style = optarg;
            break;
        case 'z':
            ok = parse_number(optarg, &options->size);
            break;
        case 't':
            ok = parse_number(optarg, &options->threads);
            break;
        case 's':
            ok = parse_number(optarg, &options->seconds);
            break;
        case 'e':
            ok = parse_number(optarg, &options->seed);
            break;
        case 'h':
            usage(stdout);
            exit(0);
        default:
            ok = FAIL("see --help");
        }
    }
    return ok && (optind == argc || FAIL("unexpected '%s'; see --help", argv[optind]));
}

static bool work_for(uint64_t seconds)
{
    for (unsigned left = (unsigned)seconds; left;)
        left = sleep(left);
    return true;
}

static bool run_alone(const struct options *options)
{
    return command("alloc a %s %" PRIu64, options->style, options->size) &&
           command("fill a seed %" PRIu64, options->seed) && command("load %" PRIu64, options->threads) &&
           work_for(options->seconds) && command("end-load") && command("verify") && command("free a");
}

static bool serve_stdin(void)
{
    /* Reading ahead would lose the lines that follow an "exec". */
    setvbuf(stdin, NULL, _IONBF, 0);
    char line[COMMAND_BYTES];
    while (fgets(line, sizeof line, stdin)) {
        command("%s", line);
        outcome_print();
    }
    return load_stop();
}

int main(int argc, char **argv)
{
    struct options options = {.route = DEFAULT_ROUTE, .style = "plain", .threads = 1, .seed = 1};
    program_arguments = argv;
    bool ok = parse_options(argc, argv, &options) && driver_load(options.route, options.per_thread) &&
              (options.size ? run_alone(&options) : serve_stdin());
    if (!ok || options.size)
        outcome_print();
    return ok ? 0 : 1;
}

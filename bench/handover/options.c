#include "options.h"

#include "base/units.h"
#include "contenders.h"

#include <errno.h>
#include <getopt.h>
#include <string.h>

#define SIZE_UNIT (2 * MIB)
#define SMALLEST (4 * SIZE_UNIT)

static const char *const part_names[PARTS] = {"kernels", "cycles", "swap"};

static const char *names_text(const char *const *names, size_t count, char text[static 200])
{
    for (size_t i = 0; i < count; i++)
        snprintf(strchr(text, '\0'), 200 - strlen(text), "%s%s", i ? "," : "", names[i]);
    return text;
}

#define NAMES_TEXT(names) names_text(names, COUNT(names), (char[200]){0})

void options_explain(void)
{
    printf("usage: handover [OPTION...]\n\n"
           "Times how fast gpudoze and its peers take a program off the GPU and bring it back.\n\n"
           "  --parts LIST       some of %s\n"
           "  --sizes LIST       default: 1G,16G,64G, and 16G for the swap; on the simulator, shares of its card\n"
           "  --kinds LIST       some of %s\n"
           "  --contenders LIST  some of %s\n"
           "  --cycles N         the first and its repeats, from 2 to %d (default: 4)\n"
           "  --json             print a line of JSON for each result\n",
           NAMES_TEXT(part_names), NAMES_TEXT(kind_names), NAMES_TEXT(contender_names), MAX_CYCLES);
}

static int set_parse(char *list, const char *const *names, size_t count, unsigned *set, struct error *err)
{
    *set = 0;
    for (const char *word; (word = strsep(&list, ","));) {
        size_t i = 0;
        while (i < count && strcmp(word, names[i]) != 0)
            i++;
        if (i == count)
            return error_set(err, EINVAL, "'%.40s' is not one of %s", word, names_text(names, count, (char[200]){0}));
        *set |= 1u << i;
    }
    return 0;
}

static int sizes_parse(char *list, struct options *options, struct error *err)
{
    options->size_count = 0;
    for (const char *word; (word = strsep(&list, ","));) {
        uint64_t size;
        if (size_parse(word, &size, err) < 0)
            return -1;
        if (size < SMALLEST || options->size_count == COUNT(options->sizes))
            return error_set(err, EINVAL, "use up to %zu sizes, each of %s or more", COUNT(options->sizes),
                             size_text(SMALLEST));
        options->sizes[options->size_count++] = round_up(size, SIZE_UNIT);
    }
    return 0;
}

static int cycles_parse(const char *text, unsigned *cycles, struct error *err)
{
    char *end;
    long number = strtol(text, &end, 10);
    if (*end || number < 2 || number > MAX_CYCLES)
        return error_set(err, EINVAL, "'%.40s' is not a number from 2 to %d", text, MAX_CYCLES);
    *cycles = (unsigned)number;
    return 0;
}

static int option_take(int letter, struct options *options, struct error *err)
{
    switch (letter) {
    case 'p':
        return set_parse(optarg, part_names, PARTS, &options->parts, err);
    case 's':
        return sizes_parse(optarg, options, err);
    case 'k':
        return set_parse(optarg, kind_names, KINDS, &options->kinds, err);
    case 'c':
        return set_parse(optarg, contender_names, CONTENDERS, &options->contenders, err);
    case 'n':
        return cycles_parse(optarg, &options->cycles, err);
    default:
        *(letter == 'j' ? &options->json : &options->help) = true;
        return 0;
    }
}

int options_parse(int argc, char **argv, struct options *options, struct error *err)
{
    static const struct option known[] = {
        {"parts", required_argument, NULL, 'p'},  {"sizes", required_argument, NULL, 's'},
        {"kinds", required_argument, NULL, 'k'},  {"contenders", required_argument, NULL, 'c'},
        {"cycles", required_argument, NULL, 'n'}, {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},         {0},
    };
    *options = (struct options){.parts = ~0u, .kinds = ~0u, .contenders = ~0u, .cycles = 4};
    for (int letter, index = 0; (letter = getopt_long(argc, argv, ":h", known, &index)) != -1;) {
        if (letter == '?' || letter == ':')
            return error_set(err, EINVAL, "%s '%.60s'; see --help", letter == ':' ? "no value for" : "unknown option",
                             argv[optind - 1]);
        if (option_take(letter, options, err) < 0)
            return error_wrap(err, "--%s", known[index].name);
    }
    return optind < argc ? error_set(err, EINVAL, "unexpected '%.60s'; see --help", argv[optind]) : 0;
}

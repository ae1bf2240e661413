#include "analysis/report/report.h"
#include "base/numeral.h"
#include "base/price.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/ledger.h"
#include "cli/progress.h"
#include "sources/source.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#define NARROWEST 60
#define USUAL_WIDTH 80
#define WIDEST 110

static int read_time(const struct invocation *invocation, const char *name, int64_t *time, struct error *err)
{
    const char *text = flag(invocation, name);
    if (!text)
        return 0;
    char midnight[64];
    snprintf(midnight, sizeof midnight, "%s 00:00", text);
    const char *const spellings[] = {text, midnight};
    for (size_t i = 0; i < COUNT(spellings); i++) {
        enum moment_kind kind = moment_parse(&(struct moments){0}, span_of(spellings[i]), time);
        if (kind == MOMENT_ABSOLUTE || kind == MOMENT_WALL)
            return 0;
    }
    double number;
    if (numeral_parse(span_of(text), '.', &number) && moment_of_epoch(number, time))
        return 0;
    int64_t ago;
    if (duration_parse(text + (*text == '-'), &ago, err) < 0)
        return error_set(
            err, EINVAL,
            "--%s: '%.40s' is not a time: use 2026-03-01, 2026-03-01T14:30+01:00, or how long ago, as in 7d", name,
            text);
    *time = clock_wall() - ago;
    return 0;
}

static int read_window(const struct invocation *invocation, struct usage *usage, struct error *err)
{
    if (read_time(invocation, "since", &usage->since, err) < 0 ||
        read_time(invocation, "until", &usage->until, err) < 0)
        return -1;
    return usage->since < usage->until ? 0 : error_set(err, EINVAL, "--since must be before --until");
}

static void show_progress(void *context, const char *name, uint64_t done, uint64_t total)
{
    (void)context;
    if (total)
        progress_show("reading %s: %.0f%% of %s", name, 100 * (double)done / (double)total, size_text(total));
    else
        progress_show("reading %s: %s", name, size_text(done));
}

static int read_source_options(const struct invocation *invocation, struct source_options *options, struct error *err)
{
    const char *period = flag(invocation, "period");
    *options = (struct source_options){
        .columns = flag(invocation, "columns"), .host = flag(invocation, "host"), .progress.tell = show_progress};
    if (period && duration_parse(period, &options->period, err) < 0)
        return error_wrap(err, "--period");
    if (period && (options->period < MILLISECOND || options->period > MINUTE * 60 * 24))
        return error_set(err, ERANGE, "--period must be from 1 ms to a day");
    return 0;
}

/* A socket does not count: ssh and service managers give one to a command that has no input. */
static bool input_is_piped(void)
{
    struct stat status;
    return fstat(STDIN_FILENO, &status) == 0 && (S_ISFIFO(status.st_mode) || S_ISREG(status.st_mode));
}

static int read_inputs(char **places, const struct source_options *options, struct usage *usage, struct error *err)
{
    if (!*places)
        return input_is_piped() ? sources_read(usage, "-", options, err) : own_ledger_read(usage, err);
    for (; *places; places++)
        if (sources_read(usage, *places, options, err) < 0)
            return -1;
    return 0;
}

static int read_terms(const struct invocation *invocation, struct report_options *options, struct price *price,
                      struct error *err)
{
    const char *rate = flag(invocation, "rate"), *slo = flag(invocation, "slo");
    if (rate && price_parse(rate, price, err) < 0)
        return error_wrap(err, "--rate");
    if (slo && objective_parse(slo, &options->slo, err) < 0)
        return error_wrap(err, "--slo");
    options->rate = price->amount;
    return 0;
}

static int make_report(const struct invocation *invocation)
{
    AUTO(usage_free) struct usage *usage = usage_create();
    struct source_options sources;
    struct report_options options = {0};
    struct price price = {0};
    struct error err;
    if (read_terms(invocation, &options, &price, &err) < 0 || read_window(invocation, usage, &err) < 0 ||
        read_source_options(invocation, &sources, &err) < 0)
        return complain(EXIT_USAGE, &err);
    progress_begin();
    int result = read_inputs(invocation->operands, &sources, usage, &err);
    if (result == 0)
        result = sources_finish(usage, &err);
    progress_end();
    if (result < 0)
        return complain(EXIT_FAILURE, &err);
    json_auto_t *report = report_build(usage, &options);
    print_json(report);
    return EXIT_SUCCESS;
}

const struct subcommand report_command = {
    .name = "report",
    .operands = "[FILE|URL...]",
    .summary = "Says where GPU time went and what to do first, from logs, Prometheus or the daemon's ledger",
    .flags = {{"rate", "PRICE", "of one GPU for an hour (default: unknown)"},
              {"slo", "OBJECTIVE", "the latency that services must keep, such as p99=500ms (default: their own)"},
              {"since", "TIME", "leave out what is earlier: a date, a date and time, or how long ago, such as 7d"},
              {"until", "TIME", "leave out what is later"},
              {"columns", "LIST", "the columns of a log with no header, as --query-gpu names them"},
              {"period", "TIME", "the time between the readings of a log with no clock (default: 1s)"},
              {"host", "NAME", "the machine of the logs that name none"},
              JSON_FLAG},
    .run = make_report,
};

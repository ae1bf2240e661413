#include "base/engine.h"
#include "base/install.h"
#include "base/numeral.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/options.h"
#include "cli/progress.h"
#include "ramp/aim.h"
#include "ramp/report.h"

#include <errno.h>
#include <math.h>

#define EXIT_MISSED 3
#define MOST_REQUESTS 10000000 /* in a step, to all servers together */
#define SHORTEST_STEP (10 * SECOND)
#define DEFAULT_COPIES 8
/* By default a step is so long that p99, or a stricter objective, lets this many be late. */
#define LATE_IN_A_STEP 3

struct audience {
    const struct ramp_plan *plan;
    json_t *steps; /* NULL for text */
    bool simulated;
};

static volatile sig_atomic_t interrupted;
static enum daemon_need daemon_need;

static void on_interrupt(int number)
{
    interrupted = number;
}

static int ask_status(json_t **status, struct error *err)
{
    return daemon_ask(json_pack("{ss}", "command", "ps"), daemon_need, status, err);
}

static void show_step(const struct step *step, void *context)
{
    const struct audience *audience = context;
    progress_end();
    if (audience->steps) {
        json_array_append_new(audience->steps, report_step_json(audience->plan, step));
        return;
    }
    if (!step->co_tenants)
        report_heading(audience->plan, audience->simulated);
    report_step(audience->plan, step);
    /* Nobody is reading any more. */
    if (fflush(stdout) != 0 && errno == EPIPE)
        interrupted = SIGPIPE;
}

/* These two leave the value alone if the flag is absent. */
static int read_count(const struct invocation *invocation, const char *name, int least, int *count, struct error *err)
{
    const char *text = flag(invocation, name);
    char *end;
    long number = text ? strtol(text, &end, 10) : *count;
    if (text && (end == text || *end || number < least || number > RAMP_MOST_CO_TENANTS))
        return error_set(err, EINVAL, "--%s: '%.40s' is not a number from %d to %d", name, text, least,
                         RAMP_MOST_CO_TENANTS);
    *count = (int)number;
    return 0;
}

static int read_time(const struct invocation *invocation, const char *name, int64_t *time, struct error *err)
{
    const char *text = flag(invocation, name);
    return text && duration_parse(text, time, err) < 0 ? error_wrap(err, "--%s", name) : 0;
}

static int read_rate(const char *text, double *rate, struct error *err)
{
    struct span number = span_of(text);
    number.size -= span_ends(number, "/s") ? strlen("/s") : 0;
    if (!numeral_parse(number, '.', rate) || *rate < 0.01 || *rate > 10000)
        return error_set(err, EINVAL, "--rate: '%.40s' is not a number of requests a second from 0.01 to 10000", text);
    return 0;
}

static int read_copies(const struct invocation *invocation, struct arena *arena, struct words *copied,
                       struct error *err)
{
    struct words command = {0, (const char **)invocation->operands + 1};
    while (command.items[command.count])
        command.count++;
    if (options_read(invocation, &(struct spec){0}, &(struct terms){0}, err) < 0)
        return -1;
    if (!command.count)
        return 0;
    if (engine_prefix(&command))
        return error_set(err, EINVAL, "a container could outlive ramp: make it a service, and name that in --with");
    options_repeat(invocation, arena, copied);
    words_add(copied, arena, span_of("--"));
    for (size_t i = 0; i < command.count; i++)
        words_add(copied, arena, span_of(command.items[i]));
    return 0;
}

static int read_names(const struct invocation *invocation, struct arena *arena, struct words *names, struct error *err)
{
    words_add(names, arena, span_of(invocation->operands[0]));
    AUTO(buffer_free) struct buffer list = {0};
    for (size_t i = 0; flag_at(invocation, "with", i); i++)
        buffer_printf(&list, "%s,", flag_at(invocation, "with", i));
    for (struct span rest = buffer_span(&list); rest.size;) {
        struct span name = span_trim(span_take(&rest, ','));
        if (words_have(names, name))
            return error_set(err, EINVAL, "--with: '%.*s' is named twice", SPAN_ARGUMENTS(name));
        if (name.size)
            words_add(names, arena, name);
        if (name.size && is_url(names->items[names->count - 1]))
            return error_set(err, EINVAL, "--with takes the names of services, whose GPU gpudoze can see, not URLs");
    }
    if (names->count > LOAD_MOST_QUERIES)
        return error_set(err, EINVAL, "--with takes up to %d services", RAMP_MOST_CO_TENANTS);
    if (flag(invocation, "path") && is_url(names->items[0]) && names->count == 1)
        return error_set(err, EINVAL, "--path is for a service: put the path in the URL");
    return 0;
}

static int read_plan(const struct invocation *invocation, struct arena *arena, struct ramp_plan *plan,
                     struct words *names, int *need, struct error *err)
{
    if (read_names(invocation, arena, names, err) < 0 || read_copies(invocation, arena, &plan->copied, err) < 0)
        return -1;
    int services = (int)names->count - 1, most = services + (plan->copied.count ? DEFAULT_COPIES : 0);
    if (!most)
        return error_set(err, EINVAL, "name the co-tenants: services in --with, or a command after --");
    if (read_count(invocation, "need", 0, need, err) < 0)
        return -1;
    most = (int)lesser(greater(most, plan->copied.count ? *need : 0), RAMP_MOST_CO_TENANTS);
    if (read_count(invocation, "max", 1, &most, err) < 0 || read_count(invocation, "gpu", 0, &plan->gpu, err) < 0 ||
        read_time(invocation, "warmup", &plan->warmup, err) < 0 ||
        read_time(invocation, "timeout", &plan->timeout, err) < 0 ||
        (flag(invocation, "rate") && read_rate(flag(invocation, "rate"), &plan->rate, err) < 0))
        return -1;
    plan->most = plan->copied.count ? (unsigned)most : (unsigned)lesser(most, services);
    plan->judged = flag(invocation, "whole") ? MOMENT_WHOLE : MOMENT_FIRST_BYTE;
    if ((unsigned)*need > plan->most)
        return error_set(err, EINVAL, "--need: only %u co-tenants would be tried: see --max and --with", plan->most);
    return 0;
}

static int read_question(const struct invocation *invocation, struct question *question, struct error *err)
{
    question->path = flag(invocation, "path");
    question->insecure = flag(invocation, "insecure") != NULL;
    for (size_t i = 0; flag_at(invocation, "header", i); i++)
        if (question_add_headers(question, flag_at(invocation, "header", i), err) < 0)
            return error_wrap(err, "--header");
    if (flag(invocation, "body") && question_set_body(question, flag(invocation, "body"), err) < 0)
        return error_wrap(err, "--body");
    return 0;
}

static int settle_objectives(const struct invocation *invocation, struct ramp_plan *plan, struct error *err)
{
    struct server *target = plan->servers;
    if (flag(invocation, "slo") && objective_parse(flag(invocation, "slo"), &target->objective, err) < 0)
        return error_wrap(err, "--slo");
    if (!target->objective.limit)
        return error_set(err, EINVAL, "%.100s has no `slo`: give the objective, as in --slo p99=500ms", target->name);
    if (plan->timeout <= target->objective.limit)
        return error_set(err, EINVAL, "--timeout: %s is not longer than the objective", duration_text(plan->timeout));
    /* One without an objective must at least answer, or it is no co-tenant. */
    for (struct server *server = target + 1; server < target + plan->server_count; server++)
        if (!server->objective.limit)
            server->objective.late_share = target->objective.late_share;
    return 0;
}

static int settle_step(const struct invocation *invocation, struct ramp_plan *plan, struct error *err)
{
    double late_share = 1;
    for (size_t i = 0; i < plan->server_count; i++)
        late_share = fmin(late_share, plan->servers[i].objective.late_share);
    double needed = (double)requests_needed(late_share);
    double advised = LATE_IN_A_STEP * (double)requests_needed(fmin(late_share, 0.01));
    int64_t step = SHORTEST_STEP;
    if (read_time(invocation, "step", &step, err) < 0)
        return -1;
    double requests = fmax(round(clock_seconds(step) * plan->rate), flag(invocation, "step") ? 0 : advised);
    if (requests < needed)
        return error_set(err, EINVAL,
                         "a step of %.0f requests is too few for p%g, which needs %.0f: use --step %.0fs or more, or "
                         "raise --rate",
                         requests, 100 * (1 - late_share), needed, ceil(needed / plan->rate));
    if (requests * (double)plan->server_count > MOST_REQUESTS)
        return error_set(err, EINVAL, "a step may have up to %d requests: lower --step or --rate", MOST_REQUESTS);
    plan->requests = (size_t)requests;
    return 0;
}

static int perform(const struct ramp_plan *plan, int need, bool as_json, bool simulated)
{
    const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < COUNT(endings); i++) {
        struct sigaction before;
        /* As under nohup. */
        if (sigaction(endings[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(endings[i],
                      &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND}, NULL);
    }
    signal(SIGPIPE, SIG_IGN);

    json_auto_t *steps = as_json ? json_array() : NULL;
    struct audience audience = {plan, steps, simulated};
    struct ramp_result result;
    struct error err;
    bool complete = ramp_run(plan, &(struct ramp_calls){ask_status, progress_phase, show_step, &audience, &interrupted},
                             &result, &err) == 0;
    progress_end();
    if (result.steps && as_json) {
        json_auto_t *report = report_json(plan, &result, steps, simulated);
        json_object_set_new(report, "complete", json_boolean(complete));
        print_json(report);
    } else if (result.steps) {
        report_conclusion(plan, &result, simulated);
    }
    if (complete)
        return result.most >= need ? EXIT_SUCCESS : EXIT_MISSED;
    fflush(stdout);
    if (interrupted)
        error_set(&err, EINTR, "interrupted; no copy is left");
    return complain(interrupted ? 128 + interrupted : EXIT_FAILURE, &err);
}

static int ramp(const struct invocation *invocation)
{
    struct error err;
    AUTO(arena_drop) struct arena *arena = arena_create();
    struct ramp_plan plan = {.gpu = -1, .rate = 10, .warmup = 5 * SECOND, .timeout = MINUTE};
    struct words names = {0};
    int need = 1;
    if (read_plan(invocation, arena, &plan, &names, &need, &err) < 0)
        return complain(EXIT_USAGE, &err);
    if (curl_load(&err) < 0)
        return complain(EXIT_FAILURE, &err);
    AUTO(question_free) struct question question = {0};
    if (read_question(invocation, &question, &err) < 0)
        return complain(EXIT_USAGE, &err);

    json_auto_t *status = NULL;
    daemon_need = names.count == 1 && is_url(names.items[0]) ? DAEMON_START : DAEMON_IF_RUNNING;
    if (install_settle(&err) < 0 || ask_status(&status, &err) < 0)
        return complain(EXIT_FAILURE, &err);
    for (; plan.server_count < names.count; plan.server_count++)
        if (server_aim(&plan.servers[plan.server_count], names.items[plan.server_count], &question, status, arena,
                       &err) < 0)
            return complain(EXIT_FAILURE, &err);
    if (settle_objectives(invocation, &plan, &err) < 0 || settle_step(invocation, &plan, &err) < 0)
        return complain(EXIT_USAGE, &err);
    return perform(&plan, need, flag(invocation, "json") != NULL, json_is_true(json_object_get(status, "simulated")));
}

const struct subcommand ramp_command = {
    .name = "ramp",
    .operands = "SERVICE|URL [-- PROGRAM [ARG...]]",
    .summary = "Adds co-tenants one at a time under load, and reports where p95 and p99 leave the objective",
    .flags = {{"with", "A,B", "services to add first, each under the same load; then come copies of PROGRAM"},
              {"slo", "p99=TIME", "the objective, on an answer's first byte (default: the service's own)"},
              {"whole", NULL, "hold whole answers to it instead"},
              {"rate", "N", "requests a second, however slowly they are answered (default: 10)"},
              {"body", "JSON|@FILE", "what to POST, with ${N} for the request's number (default: a GET)"},
              {"path", "PATH", "for a service (default: /v1/chat/completions with a body, else /)"},
              {"header", "H|@FILE", "'NAME: VALUE', or a file of them; may be repeated"},
              {"insecure", NULL, "accept any TLS certificate"},
              {"step", "TIME", "how long each step is measured (default: 300 requests, and at least 10s)"},
              {"warmup", "TIME", "how long the load runs before that (default: 5s)"},
              {"timeout", "TIME", "when a request counts as failed (default: 1m)"},
              {"max", "N", "the most co-tenants to try (default: the services, and 8 copies)"},
              {"need", "N", "exit with 3 unless so many hold (default: 1)"},
              {"gpu", "N", "the target's GPU, where gpudoze cannot tell"},
              {"memory", "SIZE", "of each copy, as for run"},
              {"priority", "P", "of each copy, as for run (default: batch)"},
              {"team", "TEAM", "of each copy, as for run"},
              JSON_FLAG},
    .run = ramp,
};

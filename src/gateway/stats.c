#include "gateway/stats.h"

#include "gateway/request.h"
#include "gateway/route.h"

const int64_t histogram_bounds_ms[HISTOGRAM_BOUNDS] = {1,    5,    10,   25,    50,    100,   250,    500,
                                                       1000, 2500, 5000, 10000, 30000, 60000, 120000, 600000};

void histogram_add(struct histogram *histogram, int64_t duration)
{
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && duration > histogram_bounds_ms[bucket] * MILLISECOND)
        bucket++;
    histogram->counts[bucket]++;
    histogram->count++;
    histogram->sum += duration / 1000;
}

void stats_count(const struct request *request, int status)
{
    struct route *route = request->route;
    const struct reply *reply = &request->reply;
    if (!route || (request->passive && !request->upgrade))
        return;
    struct stats *stats = &route->stats;
    stats->by_status[lesser(excess((uint64_t)status, 100), COUNT(stats->by_status) - 1)]++;
    stats->requests++;
    stats->successes += status / 100 == 2;
    /* /v1/messages/count_tokens and /v1/responses/input_tokens say what a request would take. */
    if (!span_ends(request->path, "_tokens"))
        stats->input_tokens += tokens_input(&reply->tokens);
    stats->output_tokens += tokens_output(&reply->tokens);
    if (!reply->first_byte_at)
        return;
    int64_t now = clock_now(), awake_at = request->woke_from ? request->sent_at : request->arrived;
    histogram_add(&stats->first_bytes, reply->first_byte_at - request->arrived);
    histogram_add(&stats->durations, now - request->arrived);
    route->typical += (now - request->sent_at - route->typical) / (stats->timed ? 8 : 1);
    stats->timed++;
    stats->late += route->settings->slo && reply->first_byte_at - awake_at > route->settings->slo;
}

void metric_begin(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP gpudoze_%s %s.\n# TYPE gpudoze_%s %s\n", name, help, name, type);
}

void metric_write_labelled(struct buffer *out, const char *name, const char *const *labels, double value)
{
    buffer_printf(out, "gpudoze_%s", name);
    for (size_t i = 0; labels[i]; i += 2) {
        buffer_printf(out, "%s%s=\"", i ? "," : "{", labels[i]);
        /* A name has no control characters. */
        for (const char *c = labels[i + 1]; *c; c++) {
            buffer_text(out, *c == '"' || *c == '\\' ? "\\" : "");
            *buffer_extend(out, 1) = *c;
        }
        buffer_text(out, "\"");
    }
    buffer_printf(out, "%s %.15g\n", *labels ? "}" : "", value);
}

void metric_write(struct buffer *out, const char *name, const char *service, const char *label, const char *text,
                  double value)
{
    metric_write_labelled(out, name, LABELS("service", service, label, text), value);
}

#define ROUTES_EACH(route) \
    for (const struct route *route = TAILQ_FIRST(&routes); route; route = TAILQ_NEXT(route, link))

static void write_histogram(struct buffer *out, const char *name, size_t offset, const char *help)
{
    char series[3][64], bound[16];
    snprintf(series[0], sizeof *series, "%s_bucket", name);
    snprintf(series[1], sizeof *series, "%s_sum", name);
    snprintf(series[2], sizeof *series, "%s_count", name);
    metric_begin(out, name, "histogram", help);
    ROUTES_EACH (route) {
        const struct histogram *histogram = (const void *)((const char *)&route->stats + offset);
        const char *service = route->settings->name;
        uint64_t count = 0;
        for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
            snprintf(bound, sizeof bound, "%g", (double)histogram_bounds_ms[i] / 1000);
            metric_write(out, series[0], service, "le", bound, (double)(count += histogram->counts[i]));
        }
        metric_write(out, series[0], service, "le", "+Inf", (double)histogram->count);
        metric_write(out, series[1], service, NULL, NULL, (double)histogram->sum / 1e6);
        metric_write(out, series[2], service, NULL, NULL, (double)histogram->count);
    }
}

static void write_requests(struct buffer *out)
{
    metric_begin(out, "requests_total", "counter", "Requests, by the status of their answer");
    ROUTES_EACH (route) {
        for (size_t i = 0; i < COUNT(route->stats.by_status); i++) {
            char code[8];
            /* A series must be seen at 0 for its first increase to count. */
            if (!route->stats.by_status[i] && i + 100 != 200)
                continue;
            snprintf(code, sizeof code, "%zu", i + 100);
            metric_write(out, "requests_total", route->settings->name, "code", code, (double)route->stats.by_status[i]);
        }
    }
    metric_begin(out, "tokens_total", "counter", "Tokens, as the answers state them");
    ROUTES_EACH (route) {
        metric_write(out, "tokens_total", route->settings->name, "kind", "input", (double)route->stats.input_tokens);
        metric_write(out, "tokens_total", route->settings->name, "kind", "output", (double)route->stats.output_tokens);
    }
}

#define WRITE_PLAIN(metric, type, help, value) \
    metric_begin(out, metric, type, help);     \
    ROUTES_EACH (route)                        \
    metric_write(out, metric, route->settings->name, NULL, NULL, (double)(value))

void metrics_write(struct buffer *out)
{
    write_requests(out);
    WRITE_PLAIN("successes_total", "counter", "Whole answers with status 2xx", route->stats.successes);
    WRITE_PLAIN("requests_waiting", "gauge", "Requests in the queue", route->waiting);
    WRITE_PLAIN("requests_in_flight", "gauge", "Requests that a replica is answering", route->in_flight);
    WRITE_PLAIN("oldest_wait_seconds", "gauge", "How long the first in the queue has waited",
                clock_seconds(route_oldest_wait(route)));
    WRITE_PLAIN("batches_total", "counter", "Requests made by merging others", route->stats.batches);
    WRITE_PLAIN("batched_requests_total", "counter", "Requests that were merged", route->stats.batched);
    write_histogram(out, "first_byte_seconds", offsetof(struct stats, first_bytes), "Time to an answer's first byte");
    write_histogram(out, "request_seconds", offsetof(struct stats, durations), "Time to an answer's last byte");
    write_histogram(out, "wake_seconds", offsetof(struct stats, wakes), "How long each wake kept its first request");
    gateway.owner.write_metrics(out);
}

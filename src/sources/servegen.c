/*
 * As upstream's construct.py does, this draws a window's gaps from its distribution and scales them to fill it. One set
 * has over a billion requests, so two things are kept cheap, neither of which changes when a service is busy: where
 * gaps that outlast a request are rare, only those are drawn; and requests deep in a busy spell are kept as bursts.
 */
#include "sources/servegen.h"

#include "base/random.h"

#include <errno.h>
#include <math.h>

#define WINDOW 600.0
#define MOST_RATE 20000

/* A window is dense if it has so many gaps, and at most this share of them outlast a request. */
#define DENSE_GAPS 2400
#define DENSE_SHARE 0.02

enum { START, RATE, CV, DISTRIBUTION, SHAPE, SCALE };

static const struct csv_column columns[] = {
    [START] = {"start_s", false}, [RATE] = {"requests_per_s", false},
    [CV] = {"cv", false},         [DISTRIBUTION] = {"distribution", false},
    [SHAPE] = {"shape", false},   [SCALE] = {"scale", false},
};

/* Times are seconds. The distribution has a scale of 1, since the rate decides the true one. */
struct window {
    double start;
    uint64_t gaps; /* one more than its requests */
    bool weibull;
    double shape;
};

struct client {
    struct trace *trace;
    struct trace_service *service;
    int64_t request;
    uint64_t seed;
    int64_t busy_since;
    struct buffer scratch;
};

static double uniform(uint64_t *seed)
{
    return ((double)(random_next(seed) >> 12) + 0.5) * 0x1p-52;
}

static double exponential(uint64_t *seed)
{
    return -log(uniform(seed));
}

/* Marsaglia and Tsang's method. */
static double draw_gamma(uint64_t *seed, double shape)
{
    double boost = shape < 1 ? pow(uniform(seed), 1 / shape) : 1;
    double d = shape + (shape < 1) - 1.0 / 3, c = 1 / sqrt(9 * d);
    for (;;) {
        double x = sqrt(2 * exponential(seed));
        x *= cos(2 * M_PI * uniform(seed));
        double root = 1 + c * x, v = root * root * root, u = uniform(seed);
        if (v > 0 && (u < 1 - 0.0331 * x * x * x * x || log(u) < x * x / 2 + d * (1 - v + log(v))))
            return d * v * boost;
    }
}

static int64_t nanoseconds(double seconds)
{
    return (int64_t)(seconds * (double)SECOND);
}

/* A burst may last a quarter as long as the service had been busy before it, since waits fall early in a spell. */
static int arrive(struct client *client, double first, double last, uint64_t count, struct error *err)
{
    struct burst burst = {nanoseconds(first), nanoseconds(last), client->request, count};
    size_t known = BUFFER_COUNT(&client->service->bursts, struct burst);
    struct burst *before = known ? BUFFER_ITEMS(&client->service->bursts, struct burst) + known - 1 : NULL;
    if (!before || burst.first - before->last > client->request) {
        client->busy_since = burst.first;
    } else if (burst.last - before->first <= (before->first - client->busy_since) / 4 + 10 * MILLISECOND) {
        before->last = burst.last;
        before->count += count;
        return 0;
    }
    return trace_add(client->trace, client->service, burst, err);
}

static int draw_all(struct client *client, const struct window *window, struct error *err)
{
    double *sums = (void *)buffer_extend(&client->scratch, window->gaps * sizeof *sums), sum = 0;
    for (uint64_t i = 0; i < window->gaps; i++) {
        sum += window->weibull ? pow(exponential(&client->seed), 1 / window->shape)
                               : draw_gamma(&client->seed, window->shape);
        sums[i] = sum;
    }
    for (uint64_t i = 0; i + 1 < window->gaps; i++) {
        double time = window->start + (sum > 0 ? sums[i] / sum * WINDOW : 0);
        if (arrive(client, time, time, 1, err) < 0)
            return -1;
    }
    return 0;
}

/* The gaps beyond `from`. Gamma's are drawn by rejection, from under an exponential that falls at `decay`. */
struct tail {
    double scale; /* seconds for each unit of the distribution */
    double from, decay;
    double share; /* of all gaps, the rejected among them */
};

static struct tail tail_of(const struct window *window, int64_t request)
{
    double shape = window->shape, mean = window->weibull ? tgamma(1 + 1 / shape) : shape;
    struct tail tail = {.scale = WINDOW / (double)window->gaps / mean, .share = 1};
    tail.from = clock_seconds(request) / tail.scale;
    tail.decay = fmin(1, 1 - (shape - 1) / tail.from);
    if (window->weibull)
        tail.share = exp(-pow(tail.from, shape));
    else if (tail.decay > 0)
        tail.share = exp((shape - 1) * log(tail.from) - tail.from - lgamma(shape)) / tail.decay;
    return tail;
}

/* In seconds, or 0 for one that is rejected. */
static double draw_long(uint64_t *seed, const struct window *window, const struct tail *tail)
{
    if (window->weibull)
        return pow(pow(tail->from, window->shape) + exponential(seed), 1 / window->shape) * tail->scale;
    double beyond = exponential(seed) / tail->decay;
    double odds = (window->shape - 1) * log1p(beyond / tail->from) - (1 - tail->decay) * beyond;
    return -exponential(seed) < odds ? (tail->from + beyond) * tail->scale : 0;
}

struct pause {
    uint64_t after; /* so many requests */
    double length;
};

/* Returns 1 if it has drawn the window, and 0 if that is not dense. The short gaps share what the long ones leave. */
static int draw_dense(struct client *client, const struct window *window, struct error *err)
{
    struct tail tail = tail_of(window, client->request);
    if (window->gaps < DENSE_GAPS || tail.share > DENSE_SHARE)
        return 0;
    double paused = 0;
    for (uint64_t at = 0; tail.share > 0; at++) {
        at += (uint64_t)fmin(exponential(&client->seed) / -log1p(-tail.share), (double)window->gaps);
        if (at >= window->gaps)
            break;
        double length = draw_long(&client->seed, window, &tail);
        if (length > 0)
            *BUFFER_PUSH(&client->scratch, struct pause) = (struct pause){at, length};
        paused += length;
    }
    size_t count = BUFFER_COUNT(&client->scratch, struct pause);
    double step = (WINDOW - paused) / (double)(window->gaps - count), time = window->start;
    if (paused > WINDOW / 2 || step > clock_seconds(client->request))
        return 0;
    *BUFFER_PUSH(&client->scratch, struct pause) = (struct pause){window->gaps - 1, 0};
    uint64_t done = 0;
    double gap = step;
    for (size_t i = 0; i <= count; i++) {
        const struct pause *pause = BUFFER_ITEMS(&client->scratch, struct pause) + i;
        if (pause->after > done) {
            double first = time + gap;
            time = first + step * (double)(pause->after - done - 1);
            if (arrive(client, first, time, pause->after - done, err) < 0)
                return -1;
        }
        done = pause->after;
        gap = pause->length;
    }
    return 1;
}

static int draw(struct client *client, const struct window *window, struct error *err)
{
    client->scratch.size = 0;
    int drawn = draw_dense(client, window, err);
    client->scratch.size = 0;
    return drawn ? drawn : draw_all(client, window, err);
}

/* `window` holds the one before. */
static int read_window(const struct csv *csv, struct window *window, struct error *err)
{
    struct span name = csv_text(csv, DISTRIBUTION);
    double earliest = window->start + WINDOW, rate;
    if (csv_number(csv, START, &window->start, err) < 0 || csv_number(csv, RATE, &rate, err) < 0 ||
        (rate > 0 && name.size && csv_number(csv, SHAPE, &window->shape, err) < 0))
        return -1;
    window->weibull = span_is_like(name, "Weibull");
    if (window->start < earliest || window->start > clock_seconds(TRACE_LONGEST))
        error_set(err, EINVAL, "windows must start in order, at least 600 s apart, from 0 to %d days", TRACE_MOST_DAYS);
    else if (rate < 0 || rate > MOST_RATE)
        error_set(err, ERANGE, "the rate must be from 0 to %d requests a second", MOST_RATE);
    else if (rate > 0 && !window->weibull && !span_is_like(name, "Gamma"))
        error_set(err, EINVAL, "the distribution is '%.40s', but must be Gamma or Weibull", name.bytes);
    else if (rate > 0 && (window->shape < (window->weibull ? 0.02 : 1e-4) || window->shape > 1e6))
        error_set(err, ERANGE, "no gaps can be drawn with a shape of %g", window->shape);
    else {
        /* A rate is a count over the window, which rounding must not raise. */
        window->gaps = (uint64_t)ceil(rate * WINDOW * (1 - 1e-12)) + 1;
        return 0;
    }
    return csv_blame(csv, err);
}

static bool is_window(const struct csv *csv)
{
    struct span name = csv_text(csv, DISTRIBUTION);
    return csv_text(csv, SCALE).size && (!name.size || span_is_like(name, "Gamma") || span_is_like(name, "Weibull"));
}

int servegen_read(struct csv *csv, struct trace_options *options, struct trace *trace, struct error *err)
{
    int more = csv_no_header(csv, columns, COUNT(columns), err) < 0 ? 0 : csv_next(csv, err);
    if (more < 0)
        return -1;
    if (!more || !is_window(csv))
        return error_set(err, EINVAL,
                         "%s is neither a log of requests, whose header needs a column called time or timestamp, nor a "
                         "ServeGen curve, which has six columns with Gamma or Weibull in the fourth",
                         csv_name(csv));
    struct client client = {.trace = trace, .request = options->request, .seed = random_next(&options->seed)};
    if (trace_service(trace, span_of(csv_name(csv)), &client.service, err) < 0)
        return -1;
    if (client.service->bursts.size)
        return error_set(err, EEXIST, "%s is named twice", csv_name(csv));
    trace->drawn = true;
    for (struct window window = {.start = -WINDOW}; more > 0;)
        more = read_window(csv, &window, err) < 0 || (window.gaps > 1 && draw(&client, &window, err) < 0)
                   ? -1
                   : csv_next(csv, err);
    buffer_free(&client.scratch);
    return more;
}

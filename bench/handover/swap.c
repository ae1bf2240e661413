#include "swap.h"

#include "base/units.h"
#include "bench.h"
#include "product.h"

/* What the ballast leaves free beside one model, for the driver's own allocations. */
#define CARD_PER_SLACK 100

const char *const swap_names[SWAPS] = {"swap-idle", "swap-now"};

static const char *const model_names[] = {"first", "second"};

struct stage {
    enum swap variant;
    uint64_t size;
    pid_t daemon;
    struct child models[2], ballast;
};

static void stage_end(struct stage *stage)
{
    child_stop(&stage->models[0]);
    child_stop(&stage->models[1]);
    child_stop(&stage->ballast);
    product_stop(&stage->daemon);
}

/* Leaves the second model on the card, and the first off it. */
static int stage_set(struct stage *stage, struct error *err)
{
    if (product_start(&stage->daemon, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(stage->models); i++)
        if (product_run(&stage->models[i], model_names[i], stage->variant == SWAP_IDLE, err) < 0)
            return -1;
    /* A round trip starts the mover, so that the ballast leaves room for every context there will be. */
    json_auto_t *suspended = NULL, *resumed = NULL;
    if (child_ask(&stage->models[0], "build", state_json(KIND_WEIGHTS, stage->size, 0), err) < 0 ||
        product_move(model_names[0], "saved", &suspended, err) < 0 ||
        product_move(model_names[0], NULL, &resumed, err) < 0)
        return -1;
    struct child *ballast = &stage->ballast;
    json_int_t slack = (json_int_t)(bench.card_total / CARD_PER_SLACK);
    if (child_open(ballast, NULL, NULL, err) < 0 ||
        child_ask(ballast, "ballast", json_pack("{sI}", "leave", slack), err) < 0)
        return -1;
    return child_ask(&stage->models[1], "build", state_json(KIND_WEIGHTS, stage->size, 1), err);
}

static int swap_once(struct stage *stage, json_t *swaps, struct error *err)
{
    size_t in = json_array_size(swaps) % 2, out = !in;
    if (child_ask(&stage->models[out], "work", NULL, err) < 0 ||
        (stage->variant == SWAP_IDLE && product_await_saved(model_names[out], err) < 0) ||
        child_ask(&stage->models[in], "call", NULL, err) < 0)
        return -1;
    double seconds = child_seconds(&stage->models[in]);

    json_auto_t *left = NULL, *came = NULL;
    if (child_ask(&stage->models[in], "check", NULL, err) < 0 ||
        product_await(model_names[out], "parked", &left, err) < 0 ||
        product_await(model_names[in], stage->variant == SWAP_IDLE ? "saved" : "running", &came, err) < 0)
        return -1;
    const json_t *suspend = json_object_get(left, "last_suspend"), *resume = json_object_get(came, "last_resume");
    json_array_append_new(swaps,
                          json_pack("{sf sI sI s{sf sf}}", "seconds", seconds, "bytes_out",
                                    (json_int_t)json_count(suspend, "bytes_copied"), "bytes_in",
                                    (json_int_t)json_count(resume, "bytes_copied"), "phases", "daemon_suspend",
                                    json_figure(suspend, "seconds"), "daemon_resume", json_figure(resume, "seconds")));
    return 0;
}

static void swap_report(const struct stage *stage, json_t *swap)
{
    json_t *record = json_pack("{ss ss sI}", "contender", swap_names[stage->variant], "kind", kind_names[KIND_WEIGHTS],
                               "size", (json_int_t)stage->size);
    json_object_update_new(record, swap);
    const json_t *phases = json_object_get(record, "phases");
    report("swap", record, "  %-14s %-7s %9s call to call; by the daemon, %s out in %s and %s back in %s",
           swap_names[stage->variant], json_text(record, "cycle"), seconds_text(json_figure(record, "seconds")),
           size_text(json_count(record, "bytes_out")), seconds_text(json_figure(phases, "daemon_suspend")),
           size_text(json_count(record, "bytes_in")), seconds_text(json_figure(phases, "daemon_resume")));
}

static int variant_measure(enum swap variant, uint64_t size, struct error *err)
{
    AUTO(stage_end) struct stage stage = {.variant = variant, .size = size};
    json_auto_t *swaps = json_array();
    if (stage_set(&stage, err) < 0 || swap_once(&stage, swaps, err) < 0)
        return -1;
    swap_report(&stage, cycles_summary(swaps, false));
    while (json_array_size(swaps) < bench.cycles)
        if (swap_once(&stage, swaps, err) < 0)
            return -1;
    swap_report(&stage, cycles_summary(swaps, true));
    return 0;
}

void swaps_measure(uint64_t size)
{
    report_heading("Two models of %s with room for one; copying both ways at once would take %s", size_text(size),
                   seconds_text((double)size / bench.link_duplex));
    for (enum swap variant = 0; variant < SWAPS && !bench.interrupted; variant++) {
        struct error err;
        if (variant_measure(variant, size, &err) < 0)
            report_failure(swap_names[variant], &err);
    }
}

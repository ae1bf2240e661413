/* Seeded damage to logs whose readings never change, so that any other figure is one that damage has made up. */
#include "sources/monitor_logs.h"

#define ROUNDS 12
#define SEEDS 400

static const struct sample {
    const char *head, *round;
} samples[] = {
    {"", DMON_HEADER DMON_ROUND},
    {PMON_HEADER, PMON_ROUND},
    {DCGMI_HEADER, DCGMI_ROUND},
    {"", DCGMI_HEADER DCGMI_ROUND},
    {DMON_HEADER, DMON_ROUND},
    {"", "@\n" TABLE_ROUND},
    {"", XML_TOP "<timestamp>@</timestamp>\n" XML_GPU("0", "") XML_GPU("1", "") XML_END},
};

static const double truth[GAUGE_COUNT] = {
    [GAUGE_ALLOCATED] = 1, [GAUGE_BUSY] = 0.37,  [GAUGE_MEMORY] = 1835.0 * MIB, [GAUGE_BANDWIDTH] = 0.12,
    [GAUGE_POWER] = 123,   [GAUGE_CLOCK] = 1980, [GAUGE_TEMPERATURE] = 55,
};

enum harm { CUT_END, CUT_LINE, RESTART, FLIP, INTERLEAVE, TELLING_HARMS, SPLICE = TELLING_HARMS, ANY_BYTE, HARMS };

static size_t next_line(struct span text, size_t at)
{
    const char *end = memchr(text.bytes + at, '\n', text.size - at);
    return end ? (size_t)(end - text.bytes) + 1 : text.size;
}

/* Anywhere from `first` on. A digit that becomes another, or a space, no reader can tell from a reading. */
static void harm(struct buffer *log, size_t first, enum harm kind, uint64_t *seed)
{
    struct span old = buffer_span(log);
    if (old.size <= first)
        return;
    size_t at = first + random_next(seed) % (old.size - first), other = first + random_next(seed) % (old.size - first);
    size_t line = next_line(old, other);
    struct buffer new = {0};
    buffer_add(&new, (struct span){old.bytes, at});
    if (kind == FLIP || kind == ANY_BYTE)
        *buffer_extend(&new, 1) = kind == FLIP ? "xe#<\0\xff\033"[random_next(seed) % 7] : (char)random_next(seed);
    if (kind == INTERLEAVE)
        buffer_add(&new, (struct span){old.bytes + line, next_line(old, line) - line});
    size_t resumes[] = {[CUT_END] = old.size, [CUT_LINE] = next_line(old, at) - 1,
                        [RESTART] = line,     [FLIP] = at + 1,
                        [INTERLEAVE] = at,    [SPLICE] = other,
                        [ANY_BYTE] = at + 1};
    buffer_add(&new, span_from(old, resumes[kind]));
    buffer_free(log);
    *log = new;
}

static void assert_truth(const struct usage *usage, struct span log)
{
    SUBJECTS_EACH (subject, usage)
        for (const struct track *track = subject->tracks; track; track = track->next)
            if (track->readings &&
                fabs(track->plain_sum / (double)track->readings - truth[track->gauge]) > 1e-9 * truth[track->gauge]) {
                fwrite(log.bytes, 1, log.size, stderr);
                fail_msg("%s of %s is wrong", gauge_facts[track->gauge].name, subject->id);
            }
}

TEST(damage_yields_no_wrong_number)
{
    for (const struct sample *sample = samples; sample < samples + COUNT(samples); sample++) {
        uint64_t noticed = 0;
        for (uint64_t run = 0, seed = 1; run < SEEDS * TELLING_HARMS; run++) {
            AUTO(buffer_free) struct buffer log = {0};
            AUTO(usage_free) struct usage *usage = usage_create();
            struct error err;
            log_write(&log, sample->head, sample->round, ROUNDS);
            harm(&log, log.size / 4, (enum harm)(run % TELLING_HARMS), &seed);
            assert_int_equal(log_read(usage, buffer_span(&log), NULL, &err), 0);
            assert_truth(usage, buffer_span(&log));
            const struct origin *origin = last_origin(usage);
            if (run % TELLING_HARMS != CUT_END && run % TELLING_HARMS != RESTART)
                assert_in_range(origin->rows, 2 * ROUNDS - 2, 2 * ROUNDS + 1);
            assert_true(origin->rows >= 2 * ROUNDS || origin->damaged || run % TELLING_HARMS != FLIP);
            noticed += origin->damaged > 0;
        }
        assert_true(noticed > SEEDS);
    }
}

TEST(wreckage_gives_figures_in_range_or_an_error)
{
    for (uint64_t run = 0, seed = 2; run < 10 * SEEDS; run++) {
        AUTO(buffer_free) struct buffer log = {0};
        AUTO(usage_free) struct usage *usage = usage_create();
        struct error err = {0};
        log_write(&log, samples[run % COUNT(samples)].head, samples[run % COUNT(samples)].round, ROUNDS);
        for (int i = 0; i < 12; i++)
            harm(&log, 0, (enum harm)(1 + random_next(&seed) % (HARMS - 1)), &seed);
        if (log_read(usage, buffer_span(&log), NULL, &err) < 0)
            assert_contains(err.text, "log");
        SUBJECTS_EACH (subject, usage)
            assert_false(subject_mean(subject, GAUGE_BUSY) > 1 + 1e-9);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(damage_yields_no_wrong_number),
        cmocka_unit_test(wreckage_gives_figures_in_range_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

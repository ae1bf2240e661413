/* What nvidia-smi's columns become in the model, where a report would hide it. */
#include "sources/source.h"
#include "unit.h"

#include <math.h>

#define assert_close(a, b) assert_true(fabs((a) - (b)) <= 1e-6 * fmax(1, fabs((double)(b))))

static struct usage *usage;

static int finish(void **state)
{
    (void)state;
    usage_free(&usage);
    return 0;
}

/* The header, and then the rows a hundred times. Gives the first GPU. */
static const struct subject *read_log(const char *header, const char *rows)
{
    AUTO(buffer_free) struct buffer text = {0};
    AUTO(input_close) struct input *input = NULL;
    struct error err;
    buffer_printf(&text, "%s\n", header);
    for (int i = 0; i < 100; i++)
        buffer_text(&text, rows);
    usage_free(&usage);
    usage = usage_create();
    if (input_of_text("log", buffer_span(&text), &input, &err) < 0 ||
        sources_read_input(usage, input, &(struct source_options){0}, &err) < 0)
        fail_msg("%s", err.text);
    assert_int_equal(BUFFER_ITEMS(&usage->origins, struct origin *)[0]->damaged, 0);
    return BUFFER_ITEMS(&usage->subjects, struct subject *)[0];
}

TEST(reasons_are_read_from_bits_and_from_words)
{
    const struct subject *gpu = read_log("utilization.gpu [%], clocks_throttle_reasons.active",
                                         "9 %, 0x0000000000000001\n9 %, 0x0000000000000004\n"
                                         "9 %, 0x0000000000000084\n9 %, 0x0000000000000112\n9 %, [N/A]\n");
    assert_close(subject_mean(gpu, GAUGE_POWER_CAPPED), 0.5);
    assert_close(subject_mean(gpu, GAUGE_OVERHEATED), 0.25);
    gpu = read_log(
        "clocks_event_reasons.sw_power_cap, clocks_event_reasons.hw_slowdown, clocks_event_reasons.sw_thermal_slowdown",
        "Not Active, Active, Not Active\nNot Active, Not Active, Active\n"
        "Active, Not Active, Not Active\nNot Active, Not Active, [N/A]\n");
    assert_close(subject_mean(gpu, GAUGE_POWER_CAPPED), 0.25);
    assert_close(subject_mean(gpu, GAUGE_OVERHEATED), 0.5);
}

TEST(limits_clocks_and_free_memory_are_kept)
{
    const struct subject *gpu =
        read_log("power.limit [W], enforced.power.limit [W], clocks.max.sm [MHz], clocks.current.memory [MHz], "
                 "clocks.current.sm [MHz], memory.total [MiB], memory.free [MiB], temperature.gpu",
                 "700.00 W, 500.00 W, 1980 MHz, 2619 MHz, 1000 MHz, 1000 MiB, 900 MiB, 40\n"
                 "700.00 W, 500.00 W, 1980 MHz, 1000 MHz, 500 MHz, 1000 MiB, 500 MiB, 60\n");
    assert_close(gpu->power_limit, 500);
    assert_close(gpu->top_clock, 1980);
    assert_close(subject_mean(gpu, GAUGE_CLOCK), 750);
    assert_close(subject_mean(gpu, GAUGE_MEMORY), 300.0 * MIB);
    assert_close(subject_mean(gpu, GAUGE_TEMPERATURE), 50);
}

TEST(numbers_may_be_spelled_as_spreadsheets_do)
{
    const struct subject *gpu =
        read_log("utilization.gpu;memory.used", "50;2048\n50%;2.048\n50,0;2,048\n5E+01;2.048E+03\n"
                                                "50 %;2 048 MiB\n50.00;2 GiB\n");
    assert_close(subject_mean(gpu, GAUGE_BUSY), 0.5);
    assert_close(subject_mean(gpu, GAUGE_MEMORY), 2048.0 * MIB);
}

TEST(a_reading_out_of_range_is_no_reading)
{
    const struct subject *gpu = read_log("utilization.gpu", "10\n30\n101\n4294967295\n-1\n");
    assert_close(subject_mean(gpu, GAUGE_BUSY), 0.2);
    assert_int_equal(BUFFER_ITEMS(&usage->origins, struct origin *)[0]->discarded, 300);
}

TEST(quiet_time_and_spells_survive_coarse_cells)
{
    AUTO(buffer_free) struct buffer rows = {0};
    for (int i = 0; i < 200; i++)
        buffer_text(&rows, "0\n2\n0\n80\n40\n0\n10\n");
    struct cell all = subject_sum(read_log("utilization.gpu", buffer_string(&rows)), GAUGE_BUSY, 0, 0, UINT32_MAX);
    assert_true(usage->width > 7 * SECOND);
    assert_close(all.seen, 140000);
    assert_close(all.sum, 20000 * 1.32);
    assert_close(all.peak, 0.8);
    assert_close(all.quiet, 80000);
    assert_close(all.spells, 40000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reasons_are_read_from_bits_and_from_words),
        cmocka_unit_test(limits_clocks_and_free_memory_are_kept),
        cmocka_unit_test(numbers_may_be_spelled_as_spreadsheets_do),
        cmocka_unit_test(a_reading_out_of_range_is_no_reading),
        cmocka_unit_test(quiet_time_and_spells_survive_coarse_cells),
    };
    return cmocka_run_group_tests(tests, NULL, finish);
}

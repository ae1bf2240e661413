/* What the layouts of dmon, pmon, dcgmi, the table and the XML become in the model. */
#include "sources/monitor_logs.h"

static struct usage *usage;

static int finish(void **state)
{
    (void)state;
    usage_free(&usage);
    return 0;
}

static void read_more(const char *head, const char *round, int count)
{
    AUTO(buffer_free) struct buffer log = {0};
    struct error err;
    log_write(&log, head, round, count);
    if (log_read(usage, buffer_span(&log), NULL, &err) < 0)
        fail_msg("%s", err.text);
}

static void read_damaged(const char *head, const char *round, int count)
{
    usage_free(&usage);
    usage = usage_create();
    read_more(head, round, count);
}

static void read_clean(const char *head, const char *round, int count)
{
    read_damaged(head, round, count);
    assert_int_equal(last_origin(usage)->first_damaged_line, 0);
}

static const struct subject *find(const struct subject *parent, const char *id)
{
    SUBJECTS_EACH (subject, usage)
        if (subject->parent == parent && strcmp(parent || !subject->index ? subject->id : subject->index, id) == 0)
            return subject;
    return NULL;
}

static const struct subject *gpu(const char *index)
{
    assert_non_null(find(NULL, index));
    return find(NULL, index);
}

static double mean(const struct subject *subject, enum gauge gauge)
{
    assert_non_null(subject);
    assert_non_null(subject_track(subject, gauge));
    return subject_mean(subject, gauge);
}

static double seen(const struct subject *subject, enum gauge gauge)
{
    assert_non_null(subject);
    return subject_sum(subject, gauge, 0, 0, UINT32_MAX).seen;
}

TEST(dmon_is_read_by_the_names_of_its_columns)
{
    read_clean("#Date Time gpu fb sm enc dec pviol tviol rxpci txpci pwr smutil mmaact\n#YYYYMMDD HH:MM:SS Idx MB\n"
               " 20240104 13:54:35 0 239 6 10 30 50 1 5 10 - 40 20\n"
               " 20240104 13:54:40 0 241 8 10  - 0  0 5 10 - 20 10\n",
               "", 0);
    assert_near(seen(gpu("0"), GAUGE_BUSY), 10);
    assert_near(mean(gpu("0"), GAUGE_BUSY), 0.07);
    assert_near(mean(gpu("0"), GAUGE_MEMORY), 240.0 * MIB);
    assert_near(mean(gpu("0"), GAUGE_VIDEO), 0.2);
    assert_near(mean(gpu("0"), GAUGE_POWER_CAPPED), 0.25);
    assert_near(mean(gpu("0"), GAUGE_OVERHEATED), 0.5);
    assert_near(mean(gpu("0"), GAUGE_LINK_IN), 5.0 * MIB);
    assert_near(mean(gpu("0"), GAUGE_SM), 0.3);
    assert_near(mean(gpu("0"), GAUGE_TENSOR), 0.15);
    assert_null(subject_track(gpu("0"), GAUGE_POWER));
    assert_false(last_origin(usage)->no_clock);
}

TEST(dmon_takes_its_time_from_wherever_it_is)
{
    static const struct {
        const char *head, *round;
        double seconds;
        bool no_clock;
    } logs[] = {
        {DMON_HEADER, DMON_ROUND, 3, true},
        {"", "@\n" DMON_HEADER DMON_ROUND, 30, false},
        {"Sat Jan 24 10:00:00 UTC 2026\n" DMON_HEADER, DMON_ROUND, 3, false},
        {"", "[@] # gpu sm\n[@] # Idx %\n[@] 1 37\n", 30, false},
        {"#Time gpu sm\n 23:59:58 1 37\n 00:00:00 1 37\n 00:00:02 1 37\n", "", 6, true},
        {"Jan 24 10:00:00 # gpu sm\nJan 24 10:00:00 1 37\nJan 24 10:00:05 1 37\n", "", 10, true},
        {"#Date gpu sm\n", " 20260124 1 37\n", 3, true},
        {"#gpu, pwr, sm\n#Idx, W, %\n", "0, 50, 37\n1, 50, 37\n", 3, true},
        {"", DMON_HEADER DMON_ROUND "# gpu sm fb\n 0 37 5\n 1 37 5\n", 6, true},
    };
    for (size_t i = 0; i < COUNT(logs); i++) {
        read_clean(logs[i].head, logs[i].round, 3);
        assert_near(seen(gpu("1"), GAUGE_BUSY), logs[i].seconds);
        assert_near(mean(gpu("1"), GAUGE_BUSY), 0.37);
        assert_int_equal(last_origin(usage)->no_clock, logs[i].no_clock);
    }
}

TEST(dmon_needs_no_header_only_for_its_usual_columns)
{
    read_clean("", "    0   165    36    95    31     0     0  5005  1748\n", 3);
    assert_near(mean(gpu("0"), GAUGE_BUSY), 0.95);
    read_clean("", " 20210102   19:12:31      0    37    19     -    64     0     0     0  4006   582\n", 1);
    assert_near(mean(gpu("0"), GAUGE_BUSY), 0.64);

    struct span other = span_of("    3    95    31     0     0     0     0  5005     5     0\n");
    struct error err;
    assert_int_equal(log_read(usage, other, NULL, &err), -1);
    assert_contains(err.text, "--columns");
    assert_int_equal(log_read(usage, other, "gpu,sm", &err), -1);
    assert_contains(err.text, "10 columns");
    assert_int_equal(log_read(usage, other, "gpu,sm,mem,-,-,-,-,fb,bar1,ccpm", &err), 0);
    assert_near(mean(gpu("3"), GAUGE_MEMORY), 5005.0 * MIB);
}

TEST(a_number_that_is_cut_short_is_damage)
{
    read_damaged(DMON_HEADER DMON_ROUND "    0    123     55      -     37     12      0      0   19\n", DMON_ROUND, 1);
    assert_int_equal(last_origin(usage)->first_damaged_line, 5);
    assert_near(mean(gpu("0"), GAUGE_CLOCK), 1980);
    read_damaged("# gpu sm\n0 100\n0 100\n0 10", "", 0);
    assert_int_equal(last_origin(usage)->first_damaged_line, 4);
    assert_near(mean(gpu("0"), GAUGE_BUSY), 1);
}

TEST(a_damaged_header_costs_no_row)
{
    read_damaged(DMON_HEADER DMON_ROUND "# gpu    pwr  gte\n", DMON_ROUND, 5);
    assert_int_equal(last_origin(usage)->damaged, 1);
    assert_int_equal(last_origin(usage)->first_damaged_line, 5);
    assert_near(seen(gpu("0"), GAUGE_BUSY), 6);
}

#define PMON_IDLE(gpu) "    " gpu "         77     C      -      -    500    idler          \n"
#define PMON_VACANT(gpu) "    " gpu "          -     -      -      -      -    -              \n"

TEST(a_dash_is_idle_only_on_a_gpu_that_shows_numbers)
{
    read_clean(PMON_HEADER,
               PMON_IDLE("0") "    0       4242     C     37     12   1835    Web Content    \n" PMON_IDLE("1")
                   PMON_VACANT("2"),
               10);
    assert_near(seen(gpu("0"), GAUGE_BUSY), 10);
    assert_near(mean(gpu("0"), GAUGE_BUSY), 0.37);
    assert_near(mean(gpu("0"), GAUGE_MEMORY), 2335.0 * MIB);
    assert_near(mean(find(gpu("0"), "77"), GAUGE_BUSY), 0);
    assert_string_equal(find(gpu("0"), "4242")->name, "Web Content");
    assert_null(subject_track(gpu("1"), GAUGE_BUSY));
    assert_null(subject_track(find(gpu("1"), "77"), GAUGE_BUSY));
    assert_near(mean(gpu("1"), GAUGE_ALLOCATED), 1);
    assert_near(mean(gpu("2"), GAUGE_ALLOCATED), 0);
    assert_contains(last_origin(usage)->note, "MIG");

    read_clean(DMON_HEADER, DMON_ROUND, 10);
    read_more(PMON_HEADER, PMON_IDLE("1"), 10);
    assert_near(mean(gpu("1"), GAUGE_BUSY), 0.37);
    assert_near(mean(find(gpu("1"), "77"), GAUGE_BUSY), 0);
}

TEST(an_empty_list_proves_nothing)
{
    read_clean(PMON_HEADER, PMON_VACANT("0"), 10);
    assert_null(subject_track(gpu("0"), GAUGE_ALLOCATED));
    assert_null(subject_track(gpu("0"), GAUGE_BUSY));

    read_clean("",
               "@\n" TABLE_TOP TABLE_GPU("0", "30000", "  0%") TABLE_GPU("1", "    3", "  0%")
                   TABLE_PROCESSES(TABLE_NOBODY),
               3);
    assert_near(mean(gpu("0"), GAUGE_ALLOCATED), 1);
    assert_near(mean(gpu("1"), GAUGE_ALLOCATED), 0);
    assert_contains(last_origin(usage)->note, "container");
}

TEST(a_lost_row_leaves_the_sum_unknown)
{
    const char *round = PMON_IDLE("0") "    0       4242     C     37     12   1835    python         \n";
    AUTO(buffer_free) struct buffer head = {0};
    log_write(&head, PMON_HEADER, round, 5);
    buffer_text(&head, PMON_IDLE("0") "    0       4242     C     3\n");
    read_damaged(buffer_string(&head), round, 5);
    assert_near(mean(gpu("0"), GAUGE_BUSY), 0.37);
    assert_near(seen(gpu("0"), GAUGE_BUSY), 9);
}

TEST(brief_processes_are_pooled_and_a_lasting_one_is_not)
{
    AUTO(buffer_free) struct buffer log = {0};
    buffer_text(&log, "#Date Time gpu pid type sm command\n");
    for (int i = 0; i < 20000; i++) {
        char time[32];
        snprintf(time, sizeof time, "20260124 %02d:%02d:%02d", i / 3600, i / 60 % 60, i % 60);
        buffer_printf(&log, "%s 0 %d C 10 job\n", time, 100 + i);
        if (i >= 10000)
            buffer_printf(&log, "%s 0 7 C - notebook\n", time);
    }
    read_clean(buffer_string(&log), "", 0);
    assert_in_range(BUFFER_COUNT(&usage->subjects, struct subject *), 2000, 2010);
    double busy = 0;
    SUBJECTS_EACH (subject, usage)
        busy += subject->kind == SUBJECT_HOLDER ? subject_sum(subject, GAUGE_BUSY, 0, 0, UINT32_MAX).sum : 0;
    assert_near(busy, 2000);
    assert_near(seen(find(gpu("0"), "100"), GAUGE_ALLOCATED), 1);
    assert_near(seen(find(gpu("0"), "7"), GAUGE_ALLOCATED), 10000 - 60);
}

TEST(a_process_is_not_there_through_a_gap)
{
    AUTO(buffer_free) struct buffer log = {0};
    log_write(&log, "", "@\n" TABLE_TOP TABLE_GPU("0", "    3", "  0%") TABLE_PROCESSES(TABLE_NOBODY), 6);
    buffer_text(&log, "Sat Jan 24 10:01:00 2026\n" TABLE_ROUND "Sat Jan 24 10:31:00 2026\n" TABLE_ROUND);
    read_clean(buffer_string(&log), "", 0);
    assert_near(seen(gpu("0"), GAUGE_BUSY), 80);
    assert_near(mean(gpu("0"), GAUGE_ALLOCATED), 0.25);
    assert_near(seen(find(gpu("0"), "4242"), GAUGE_ALLOCATED), 20);
}

TEST(a_table_is_read_among_other_output)
{
    read_clean("job 17 starts\n",
               "\033[H\033[2JEvery 10.0s: nvidia-smi   node: today\nepoch 3 | loss 0.2 |\n1999-01-01 00:00:00\n"
               "\033[H\033[2J@       \n" TABLE_ROUND "+--+\n| a table | of results |\n",
               4);
    assert_near(seen(gpu("1"), GAUGE_BUSY), 40);
    assert_near(mean(gpu("1"), GAUGE_POWER), 123);
    assert_near(mean(gpu("1"), GAUGE_TEMPERATURE), 55);
    assert_near(gpu("1")->power_limit, 400);
    assert_near(gpu("1")->memory, 40537.0 * MIB);
    assert_string_equal(gpu("1")->name, "A100-SXM4-40GB");
    assert_string_equal(find(gpu("0"), "4242")->name, "python");

    read_clean("", TABLE_ROUND, 4);
    assert_near(seen(gpu("1"), GAUGE_BUSY), 4);
    assert_contains(last_origin(usage)->note, "--period");
}

TEST(old_tables_are_read)
{
    read_clean("",
               "@\n+------------------------------------------------------+\n"
               "| NVIDIA-SMI 4.304.88   Driver Version: 304.88         |\n"
               "|===============================+======================+======================|\n"
               "|   0  Tesla C2075              | 0000:02:00.0     Off |                    0 |\n"
               "| 30%   55C    P0    N/A /  N/A |   1%   69MB / 5375MB |     99%      Default |\n" TABLE_RULE
               "| Compute processes:                                               GPU Memory |\n"
               "|  GPU       PID  Process name                                     Usage      |\n"
               "|=============================================================================|\n"
               "|    0     30317  ./test.exe                                            57MB  |\n" TABLE_RULE,
               2);
    assert_near(mean(gpu("0"), GAUGE_BUSY), 0.99);
    assert_null(subject_track(gpu("0"), GAUGE_POWER));
    assert_near(mean(find(gpu("0"), "30317"), GAUGE_MEMORY), 57.0 * MIB);
}

TEST(a_table_puts_processes_on_their_instances)
{
    read_clean(
        "",
        "@\n" TABLE_TOP TABLE_GPU("0", " 1900", " N/A") TABLE_GPU("1", "    4", "  0%") TABLE_RULE
        "| MIG devices:                                                                |\n"
        "| GPU  GI  CI  MIG |         Memory-Usage |        Vol|         Shared        |\n"
        "|==================+======================+===========+=======================|\n"
        "|  0    1   0   0  |   1890MiB / 20096MiB | 14      0 |  3   0    2    0    0 |\n"
        "|                  |      0MiB / 32767MiB |           |                       |\n"
        "+------------------+                      +-----------+-----------------------+\n"
        "|  0    1   1   1  |                      | 14      0 |  3   0    2    0    0 |\n"
        "|  0   13   0   2  |      3MiB /  4864MiB | 14      0 |  1   0    0    0    0 |\n" TABLE_RULE TABLE_PROCESSES(
            "|    0    1    1       4242      C   python                           1835MiB |\n"
            "|    1   N/A  N/A       900      G   /usr/lib/xorg/Xorg                  4MiB |\n"),
        2);
    const struct subject *half = find(gpu("0"), "1");
    assert_near(mean(half, GAUGE_MEMORY), 1890.0 * MIB);
    assert_near(half->share, 20096.0 / 40537);
    assert_near(mean(find(half, "4242"), GAUGE_MEMORY), 1835.0 * MIB);
    assert_near(mean(find(gpu("0"), "13"), GAUGE_ALLOCATED), 0);
    assert_null(subject_track(gpu("0"), GAUGE_BUSY));
    assert_near(mean(gpu("1"), GAUGE_ALLOCATED), 0);
    assert_null(find(gpu("1"), "900"));
}

TEST(dcgmi_has_entities_and_marks_for_missing_values)
{
    read_clean("#Entity   DVNAM                  GPUTL       GRACT   POWER     DVCCTR  PCIRX       FBTTL\nID\n",
               "GPU 3     NVIDIA A100-SXM4-40GB  2147483634  0.500   200.000   4       3000000000  40000\n"
               "GPU-I 21  NVIDIA A100-SXM4-40GB  N/A         0.900   200.000   4       N/A         10000\n"
               "GPU-CI 21 NVIDIA A100-SXM4-40GB  N/A         0.900   200.000   4       N/A         10000\n"
               "GPU 4     <<<NULL>>>             92233720... 0.250   N/A       64      0           40000\n",
               3);
    assert_string_equal(gpu("3")->name, "NVIDIA A100-SXM4-40GB");
    assert_null(subject_track(gpu("3"), GAUGE_BUSY));
    assert_int_equal(last_origin(usage)->discarded, 0);
    assert_near(mean(gpu("3"), GAUGE_LINK_IN), 3e9);
    assert_near(mean(gpu("3"), GAUGE_POWER_CAPPED), 1);
    assert_near(mean(gpu("4"), GAUGE_OVERHEATED), 1);
    assert_null(gpu("4")->name);
    const struct subject *instance = find(gpu("3"), "21");
    assert_near(seen(instance, GAUGE_ENGINE), 3);
    assert_near(mean(instance, GAUGE_ENGINE), 0.9);
    assert_near(instance->share, 0.25);
    assert_null(subject_track(instance, GAUGE_POWER));

    read_clean("# GPU   GPUTL   SMACT\n  Id\n", "    2      40   0.125\n", 3);
    assert_near(mean(gpu("2"), GAUGE_SM), 0.125);
    read_clean("# Entity   GRACT\n      Id\n", "   GPU 2   0.125\n", 3);
    assert_near(mean(gpu("2"), GAUGE_ENGINE), 0.125);
}

TEST(xml_documents_follow_one_another)
{
    read_clean(
        "",
        "a line of the loop's own\n" XML_TOP "<timestamp>@</timestamp>\n" XML_GPU(
            "0",
            "<pci><tx_util>4000 KB/s</tx_util></pci><clocks_throttle_reasons>"
            "<clocks_throttle_reason_sw_power_cap>Not Active</clocks_throttle_reason_sw_power_cap>"
            "<clocks_throttle_reason_hw_slowdown>Active</clocks_throttle_reason_hw_slowdown>"
            "<clocks_throttle_reason_sw_thermal_slowdown>Not Active</clocks_throttle_reason_sw_thermal_slowdown>"
            "</clocks_throttle_reasons><module_power_readings><power_draw>900.00 W</power_draw></module_power_readings>"
            "<gpu_power_readings><average_power_draw>N/A</average_power_draw>"
            "<instant_power_draw>67.03 W</instant_power_draw></gpu_power_readings>"
            "<clocks><sm_clock>1275 MHz</sm_clock></clocks><max_clocks><sm_clock>1410 MHz</sm_clock></max_clocks>"
            "<processes><process_info><pid>9</pid><type>C</type><process_name>/bin/a&amp;b -c /d</process_name>"
            "<used_memory>576 MiB</used_memory></process_info></processes>") XML_GPU("1", "") XML_END,
        5);
    assert_near(seen(gpu("1"), GAUGE_BUSY), 50);
    assert_near(mean(gpu("0"), GAUGE_MEMORY), 1835.0 * MIB);
    assert_near(mean(gpu("0"), GAUGE_LINK_OUT), 4000.0 * KIB);
    assert_near(mean(gpu("0"), GAUGE_POWER_CAPPED), 0);
    assert_near(mean(gpu("0"), GAUGE_OVERHEATED), 1);
    assert_near(mean(gpu("0"), GAUGE_POWER), 67.03);
    assert_near(mean(gpu("0"), GAUGE_CLOCK), 1275);
    assert_near(gpu("0")->top_clock, 1410);
    assert_string_equal(find(gpu("0"), "9")->name, "a&b");
    assert_near(mean(find(gpu("0"), "9"), GAUGE_MEMORY), 576.0 * MIB);
}

TEST(one_gpu_of_several_has_no_index)
{
    read_clean(XML_TOP "<attached_gpus>4</attached_gpus>" XML_GPU("3", "") XML_END, "", 0);
    assert_null(gpu("00000000:03:00.0")->index);
}

TEST(xml_expands_no_entity)
{
    read_damaged("<!DOCTYPE nvidia_smi_log [<!ENTITY name \"expanded\">]>\n<nvidia_smi_log>\n" XML_GPU(
                     "0", "<product_name>&name;</product_name>") XML_GPU("1", "") XML_END,
                 "", 0);
    assert_int_equal(last_origin(usage)->rows, 1);
    assert_int_equal(last_origin(usage)->damaged, 1);
    assert_int_equal(last_origin(usage)->first_damaged_line, 3);
    assert_null(gpu("00000000:01:00.0")->name);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(dmon_is_read_by_the_names_of_its_columns, finish),
        cmocka_unit_test_teardown(dmon_takes_its_time_from_wherever_it_is, finish),
        cmocka_unit_test_teardown(dmon_needs_no_header_only_for_its_usual_columns, finish),
        cmocka_unit_test_teardown(a_number_that_is_cut_short_is_damage, finish),
        cmocka_unit_test_teardown(a_damaged_header_costs_no_row, finish),
        cmocka_unit_test_teardown(a_dash_is_idle_only_on_a_gpu_that_shows_numbers, finish),
        cmocka_unit_test_teardown(an_empty_list_proves_nothing, finish),
        cmocka_unit_test_teardown(a_lost_row_leaves_the_sum_unknown, finish),
        cmocka_unit_test_teardown(brief_processes_are_pooled_and_a_lasting_one_is_not, finish),
        cmocka_unit_test_teardown(a_process_is_not_there_through_a_gap, finish),
        cmocka_unit_test_teardown(a_table_is_read_among_other_output, finish),
        cmocka_unit_test_teardown(old_tables_are_read, finish),
        cmocka_unit_test_teardown(a_table_puts_processes_on_their_instances, finish),
        cmocka_unit_test_teardown(dcgmi_has_entities_and_marks_for_missing_values, finish),
        cmocka_unit_test_teardown(xml_documents_follow_one_another, finish),
        cmocka_unit_test_teardown(one_gpu_of_several_has_no_index, finish),
        cmocka_unit_test_teardown(xml_expands_no_entity, finish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* That the daemon's slices go where the packer says. */
#include "policy/policy.h"
#include "unit.h"

#define CARDS 3

static struct policy policy;
static struct policy_workload workloads[8];
static size_t workload_count;

static int start(__attribute__((unused)) void **state)
{
    policy = (struct policy){.settings = policy_defaults, .gpu_count = CARDS};
    TAILQ_INIT(&policy.workloads);
    for (size_t gpu = 0; gpu < CARDS; gpu++)
        policy.gpus[gpu].total = 80 * GIB;
    workload_count = 0;
    return 0;
}

static size_t slice_among(uint64_t gpus, uint64_t gib)
{
    struct policy_workload *workload = &workloads[workload_count++];
    *workload = (struct policy_workload){.slice = gib * GIB, .expected = gib * GIB};
    TAILQ_INSERT_TAIL(&policy.workloads, workload, link);
    uint8_t order[POLICY_MAX_GPUS];
    assert_int_equal(policy_place(&policy, workload, gpus, 1, 1, order), gpus_count(gpus));
    return order[0];
}

static size_t slice(uint64_t gib)
{
    return slice_among(gpu_bit(CARDS) - 1, gib);
}

TEST(a_card_is_filled_before_another_is_opened)
{
    for (size_t i = 0; i < 8; i++)
        assert_int_equal(slice(20), i / 4);
}

/* The tightest fit for the 10 is the gap of 30, after which only one more 30 would fit on the two cards. */
TEST(a_slice_leaves_gaps_that_its_neighbours_sizes_can_use)
{
    slice_among(gpu_bit(0), 50);
    slice_among(gpu_bit(1), 40);
    slice_among(gpu_bit(2), 30);
    slice_among(gpu_bit(2), 30);
    uint64_t two = gpu_bit(0) | gpu_bit(1);
    assert_int_equal(slice_among(two, 10), 1);
    assert_int_equal(slice(30) + slice(30), 0 + 1);
}

TEST(a_gap_of_just_its_size_is_taken)
{
    slice_among(gpu_bit(0), 30);
    slice_among(gpu_bit(2), 63);
    assert_int_equal(slice(17), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_card_is_filled_before_another_is_opened, start),
        cmocka_unit_test_setup(a_slice_leaves_gaps_that_its_neighbours_sizes_can_use, start),
        cmocka_unit_test_setup(a_gap_of_just_its_size_is_taken, start),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

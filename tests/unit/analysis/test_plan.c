/* The planner's search against brute force, and its MIG placements against NVIDIA's listings. */
#include "analysis/plan/search.h"
#include "base/clock.h"
#include "unit.h"

#define MOST 10

struct problem {
    struct rules rules;
    size_t count;
    struct demand demands[MOST];
    const struct demand *items[MOST];
};

static struct hardware model(const char *name)
{
    struct hardware hardware;
    assert_int_equal(hardware_parse(name, &hardware, &(struct error){0}), 0);
    return hardware;
}

static struct demand random_demand(uint64_t *seed, const struct hardware *hardware)
{
    struct demand demand = DEMAND_DEFAULTS;
    demand.name = "random";
    demand.memory = random_in(seed, 1, rules_largest(hardware) >> random_in(seed, 0, 4));
    demand.busy =
        random_chance(seed, 15) ? BUSY_UNSTATED : (double)(random_in(seed, 0, 100) >> random_in(seed, 0, 3)) / 100;
    demand.compute = random_chance(seed, 50) ? 1 : (double)random_in(seed, 5, 100) / 100;
    demand.isolation = random_chance(seed, 60) ? ISOLATION_NONE : (enum isolation)random_in(seed, 1, 2);
    demand.suspend = random_chance(seed, 75);
    demand.spread = random_chance(seed, 30);
    if (random_chance(seed, 40)) {
        demand.latency = (int64_t)random_in(seed, 10, 2000) * MILLISECOND;
        demand.slo =
            (struct objective){demand.latency * (int64_t)random_in(seed, 1, 12), random_chance(seed, 50) ? 0.01 : 0.1};
    }
    return demand;
}

static void random_problem(uint64_t *seed, struct problem *problem)
{
    static const char *const models[] = {"A100-40GB", "H100", "A30", "L4", "B200"};
    problem->rules = (struct rules){model(models[random_in(seed, 0, COUNT(models) - 1)]),
                                    random_chance(seed, 60) ? ALL_MODES : (unsigned)random_in(seed, 0, ALL_MODES),
                                    (double)random_in(seed, 5, 10) / 10};
    problem->count = random_in(seed, 1, MOST);
    for (size_t i = 0; i < problem->count; i++) {
        problem->demands[i] = random_demand(seed, &problem->rules.hardware);
        problem->items[i] = i && random_chance(seed, 25) ? problem->items[i - 1] : &problem->demands[i];
    }
}

static struct tenants set_tenants(const struct problem *problem, unsigned set)
{
    struct tenants tenants = {0};
    for (size_t i = 0; i < problem->count; i++)
        if (set >> i & 1)
            tenants.items[tenants.count++] = problem->items[i];
    return tenants;
}

static bool set_fits(const struct problem *problem, unsigned set)
{
    struct tenants tenants = set_tenants(problem, set);
    return rules_choose(&problem->rules, &tenants) != MODE_COUNT;
}

/* Over every partition into sets, assuming nothing of the rules. */
static size_t fewest(const struct problem *problem)
{
    static bool fits[1 << MOST];
    static size_t cards[1 << MOST];
    unsigned all = (1u << problem->count) - 1;
    for (unsigned set = 1; set <= all; set++) {
        fits[set] = set_fits(problem, set);
        cards[set] = MOST + 1;
        for (unsigned part = set; part; part = (part - 1) & set)
            if (fits[part])
                cards[set] = lesser(cards[set], cards[set ^ part] + 1);
    }
    return cards[all];
}

TEST(small_plans_are_minimal_and_say_so)
{
    uint64_t seed = 1;
    size_t shared = 0;
    for (int round = 0; round < 1500; round++) {
        struct problem problem;
        random_problem(&seed, &problem);
        struct packing packing = {.where = (size_t[MOST]){0}};
        search_packing(&problem.rules, problem.items, problem.count, &packing);
        assert_int_equal(packing.cards, fewest(&problem));
        assert_int_equal(packing.bound, packing.cards);
        unsigned sets[MOST] = {0};
        for (size_t i = 0; i < problem.count; i++) {
            assert_in_range(packing.where[i], 0, packing.cards - 1);
            sets[packing.where[i]] |= 1u << i;
        }
        for (size_t card = 0; card < packing.cards; card++)
            assert_true(sets[card] && set_fits(&problem, sets[card]));
        shared += packing.cards > 1 && packing.cards < problem.count;
    }
    assert_true(shared > 750);
}

static void check_set(const struct problem *problem, enum mode mode, unsigned set)
{
    struct tenants tenants = set_tenants(problem, set);
    if (tenants.count < 2 || !rules_allow(&problem->rules, mode, &tenants, NULL))
        return;
    struct weight sum = {0};
    for (size_t i = 0; i < tenants.count; i++) {
        sum.memory += rules_weight(&problem->rules, mode, tenants.items[i]).memory;
        sum.time += rules_weight(&problem->rules, mode, tenants.items[i]).time;
    }
    assert_true(sum.memory < 1.000002 && sum.time < 1.000002);
    for (size_t i = 0; i < problem->count; i++)
        assert_true(set_fits(problem, set & ~(1u << i)));
}

/* The proofs for large plans, which brute force cannot check, rest on these two. */
TEST(what_fits_weighs_at_most_a_card_and_fits_without_any_one_tenant)
{
    uint64_t seed = 2;
    for (int round = 0; round < 1000; round++) {
        struct problem problem;
        random_problem(&seed, &problem);
        for (unsigned set = 1; set < 1u << problem.count; set++)
            for (enum mode mode = MODE_TIME_SLICING; mode < MODE_COUNT; mode++)
                check_set(&problem, mode, set);
    }
}

/* As `nvidia-smi mig -lgipp` prints them. */
struct listed {
    const char *name, *starts;
    unsigned size;
};

static const struct listed a100[] = {{"1g.5gb", "0123456", 1}, {"1g.10gb", "0246", 2}, {"2g.10gb", "024", 2},
                                     {"3g.20gb", "04", 4},     {"4g.20gb", "0", 4},    {"7g.40gb", "0", 8}};
static const struct listed a30[] = {{"1g.6gb", "0123", 1}, {"2g.12gb", "02", 2}, {"4g.24gb", "0", 4}};

static bool claim(char slices[static 8], const struct listed *profile, unsigned start)
{
    if (!strchr(profile->starts, '0' + (int)start) || memchr(slices + start, 'x', profile->size))
        return false;
    memset(slices + start, 'x', profile->size);
    return true;
}

static bool placeable(const struct listed *listing, const unsigned *kinds, size_t count, const char slices[static 8])
{
    for (unsigned start = 0; count && start < 8; start++) {
        char next[8];
        memcpy(next, slices, sizeof next);
        if (claim(next, &listing[*kinds], start) && placeable(listing, kinds + 1, count - 1, next))
            return true;
    }
    return !count;
}

/* Goes on to every list of instances that begins with these, until one is too many. Returns how many were legal. */
static size_t check_mixes(const struct hardware *hardware, const struct listed *listing, unsigned *kinds, size_t count)
{
    unsigned starts[8], compute = 0;
    char slices[8] = {0};
    bool legal = placeable(listing, kinds, count, slices);
    assert_int_equal(mig_place(hardware, kinds, count, starts), legal);
    if (!legal)
        return 0;
    for (size_t i = 0; i < count; i++) {
        assert_string_equal(hardware->profiles[kinds[i]].name, listing[kinds[i]].name);
        assert_true(claim(slices, &listing[kinds[i]], starts[i]));
        compute += (unsigned)(listing[kinds[i]].name[0] - '0');
    }
    assert_in_range(compute, 0, listing[hardware->profile_count - 1].name[0] - '0');
    size_t total = 1;
    for (kinds[count] = 0; kinds[count] < hardware->profile_count; kinds[count]++)
        total += check_mixes(hardware, listing, kinds, count + 1);
    return total;
}

TEST(mig_instances_are_placed_exactly_when_the_driver_could)
{
    struct hardware large = model("A100-40GB"), small = model("A30");
    assert_true(check_mixes(&large, a100, (unsigned[9]){0}, 0) > 200);
    assert_int_equal(check_mixes(&small, a30, (unsigned[9]){0}, 0), 13);
}

TEST(models_are_known_as_users_and_drivers_spell_them)
{
    static const char *const typed[][2] = {
        {"h100", "H100"},         {"H100 NVL", "H100-NVL"}, {"a100 80g", "A100-80GB"},
        {"A100-40", "A100-40GB"}, {"rtx4090", "RTX-4090"},  {"Tesla T4", "T4"},
        {"L40S", "L40S"},         {"NVIDIA A10G", "A10G"},  {"48G", "GPU"}};
    for (size_t i = 0; i < COUNT(typed); i++) {
        struct hardware hardware = model(typed[i][0]);
        assert_string_equal(hardware.name, typed[i][1]);
    }
    struct hardware found;
    hardware_identify("NVIDIA A100-SXM4-80GB", 81920 * MIB, &found);
    assert_string_equal(found.profiles[0].name, "1g.10gb");
    hardware_identify("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 0, &found);
    assert_int_equal(found.memory, 81559 * MIB);
    /* Its profiles have other names, so none is better than the wrong ones. */
    hardware_identify("NVIDIA H100 96GB", 97871 * MIB, &found);
    assert_int_equal(found.profile_count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(small_plans_are_minimal_and_say_so),
        cmocka_unit_test(what_fits_weighs_at_most_a_card_and_fits_without_any_one_tenant),
        cmocka_unit_test(mig_instances_are_placed_exactly_when_the_driver_could),
        cmocka_unit_test(models_are_known_as_users_and_drivers_spell_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

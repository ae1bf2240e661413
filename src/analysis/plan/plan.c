#include "analysis/plan/plan.h"

#include "analysis/plan/search.h"
#include "base/clock.h"
#include "base/units.h"
#include "wire/spec.h"

#include <errno.h>
#include <math.h>

static int refuse_size(const struct demand *demand, const struct hardware *hardware, struct error *err)
{
    uint64_t largest = rules_largest(hardware), all = demand->memory * demand->gpus;
    AUTO(buffer_free) struct buffer advice = {0};
    struct hardware larger;
    if (largest)
        buffer_printf(&advice, ", split it over %ju GPUs or more", (uintmax_t)((all + largest - 1) / largest));
    for (size_t i = 0; hardware_listed(i, &larger); i++) {
        if (rules_largest(&larger) >= demand->memory) {
            buffer_printf(&advice, ", or use --gpu %s", larger.name);
            break;
        }
    }
    return error_set(err, ENOSPC,
                     "%.60s can never fit: it needs %s on a GPU (%s), and one %.40s has %s beside the driver and a "
                     "context; make it smaller%s",
                     demand->name, size_text(demand->memory), demand->basis, hardware->name, size_text(largest),
                     buffer_string(&advice));
}

static int settle(struct demands *demands, struct demand *demand, const struct plan_options *options, struct error *err)
{
    const struct hardware *hardware = &options->rules.hardware;
    uint64_t largest = rules_largest(hardware), share = (uint64_t)(demand->card_share * (double)hardware->memory);
    if (demand->memory > largest)
        return refuse_size(demand, hardware, err);
    if (share && demand->memory > share)
        return error_set(err, ENOSPC,
                         "%.60s can never fit: it needs %s (%s), which is %s more than vLLM takes at %g%% of the card; "
                         "raise gpu_memory_utilization, or give it more gpus",
                         demand->name, size_text(demand->memory), demand->basis, size_text(demand->memory - share),
                         100 * demand->card_share);
    if (demand->gpus > options->per_node)
        return error_set(err, ENOSPC, "%.60s can never fit: it needs %u GPUs, and a node has %u; see --per-node",
                         demand->name, demand->gpus, options->per_node);
    if (demand->slo.limit && demand->latency > demand->slo.limit)
        return error_set(err, ERANGE,
                         "%.60s can never meet its objective of %s: a request takes %s on a GPU of its own",
                         demand->name, duration_text(demand->slo.limit), duration_text(demand->latency));
    demand->memory = lesser(demand->whole ? largest : share ? share : demand->memory + demand->spare, largest);
    if (share)
        demand->basis = demands_text(demands, "vLLM takes %g%% of the card", 100 * demand->card_share);
    demand->latency = demand->latency ? demand->latency : demand->slo.limit / 2;
    return 0;
}

static bool lacks_busy(const struct demand *demand)
{
    return demand->busy < 0 && !rules_alone(demand);
}

static bool lacks_latency(const struct demand *demand)
{
    return demand->slo.limit && !demand->latency && !rules_alone(demand);
}

static bool lacks_cache(const struct demand *demand)
{
    return demand->weights_only;
}

static bool takes_default_share(const struct demand *demand)
{
    return demand->card_share == VLLM_SHARE && !rules_alone(demand);
}

static void note_assumptions(struct demands *demands)
{
    static const struct {
        bool (*applies)(const struct demand *demand);
        const char *text;
    } assumptions[] = {
        {lacks_busy,
         "without 'busy', it stays on its card, is promised no speed, and is taken to compete whenever others work"},
        {lacks_latency, "without 'latency', a request is assumed to take half of the objective"},
        {lacks_cache, "no KV cache is counted; for a language model give 'cache' or 'config', or it may run out"},
        {takes_default_share, "vLLM takes 90% of any card; give the model's size and context, or 'memory', for less"},
    };
    for (size_t i = 0; i < COUNT(assumptions); i++) {
        AUTO(buffer_free) struct buffer names = {0};
        size_t count = 0;
        for (const struct demand *demand = demands->items; demand < demands->items + demands->count; demand++)
            if (assumptions[i].applies(demand) && ++count <= 3)
                buffer_printf(&names, "%s%s", names.size ? ", " : "", demand->name);
        if (count > 3)
            buffer_printf(&names, " and %zu more", count - 3);
        if (count)
            demands_note(demands, "%s: %s.", buffer_string(&names), assumptions[i].text);
    }
}

static struct seat seat_for(struct demands *demands, const struct demand *demand, unsigned replica)
{
    const char *name = demand->replicas > 1 ? demands_text(demands, "%s-%u", demand->name, replica + 1) : demand->name;
    while (demand->replicas > 1 && json_object_get(demands->names, name))
        name = demands_text(demands, "%s-%u", name, replica + 1);
    json_object_set_new(demands->names, name, json_true());
    return (struct seat){.demand = demand, .name = name};
}

static void card_seat(struct plan_card *card, struct arena *arena, struct seat seat)
{
    card->seats = arena_grow(arena, card->seats, card->count, sizeof seat);
    card->seats[card->count++] = seat;
}

/* Those that share with nobody need no search. */
static void seat_all(struct plan *plan)
{
    struct demands *demands = plan->demands;
    const struct demand **sharing = arena_allocate(demands->arena, demands->replicas, sizeof *sharing);
    size_t count = 0, next = 0;
    for (const struct demand *demand = demands->items; demand < demands->items + demands->count; demand++) {
        plan->dedicated += (size_t)demand->replicas * demand->gpus;
        for (unsigned replica = 0; !rules_alone(demand) && replica < demand->replicas; replica++)
            sharing[count++] = demand;
    }
    struct packing packing = {.where = arena_allocate(demands->arena, count, sizeof(size_t))};
    search_packing(&plan->options.rules, sharing, count, &packing);
    plan->cards = arena_allocate(demands->arena, plan->dedicated - count + packing.cards, sizeof *plan->cards);
    plan->card_count = packing.cards;
    for (const struct demand *demand = demands->items; demand < demands->items + demands->count; demand++) {
        for (unsigned replica = 0; replica < demand->replicas; replica++) {
            struct seat seat = seat_for(demands, demand, replica);
            for (; seat.part < demand->gpus; seat.part++)
                card_seat(&plan->cards[rules_alone(demand) ? plan->card_count++ : packing.where[next++]],
                          demands->arena, seat);
        }
    }
    plan->bound = packing.bound + plan->card_count - packing.cards;
}

static const char *why_alone(const struct plan *plan, const struct demand *demand)
{
    const struct rules *rules = &plan->options.rules;
    if (demand->gpus > 1)
        return demands_text(plan->demands, "it spans %u GPUs, and a neighbour on one would hold up all", demand->gpus);
    if (demand->isolation == ISOLATION_EXCLUSIVE)
        return "it is exclusive";
    if (demand->isolation == ISOLATION_HARDWARE && !rules->hardware.profile_count)
        return "it needs hardware isolation, and the card has no MIG";
    if (demand->busy > rules->load)
        return demands_text(plan->demands, "it is busy %.0f%% of the time", 100 * demand->busy);
    return plan->dedicated == 1 ? "it is the only workload" : "it fits on none of the other cards";
}

/* For one that is alone: why it is not on the card that has the most memory to spare. */
static const struct plan_card *roomiest(const struct plan *plan, const struct plan_card *except)
{
    const struct plan_card *best = NULL;
    uint64_t least = UINT64_MAX;
    for (const struct plan_card *card = plan->cards; card < plan->cards + lesser(plan->card_count, 200); card++) {
        uint64_t taken = 0;
        for (size_t i = 0; i < card->count; i++)
            taken += card->seats[i].demand->memory;
        if (card != except && card->count < MOST_TENANTS && !rules_alone(card->seats->demand) && taken < least) {
            best = card;
            least = taken;
        }
    }
    return best;
}

static void tenants_add(struct tenants *tenants, const struct plan_card *card)
{
    for (size_t i = 0; i < card->count; i++)
        tenants->items[tenants->count++] = card->seats[i].demand;
}

static void explain(const struct plan *plan, struct plan_card *card)
{
    const struct rules *rules = &plan->options.rules;
    struct tenants tenants = {0};
    tenants_add(&tenants, card);
    card->mode = rules_choose(rules, &tenants);
    if (card->mode == MODE_DEDICATED) {
        const struct plan_card *other = rules_alone(card->seats->demand) ? NULL : roomiest(plan, card);
        card->reason = why_alone(plan, card->seats->demand);
        if (!other)
            return;
        card->reason = demands_text(plan->demands, "%s; on the emptiest, beside %s:", card->reason, other->seats->name);
        tenants_add(&tenants, other);
    }
    for (enum mode mode = MODE_TIME_SLICING; mode < MODE_COUNT; mode++) {
        AUTO(buffer_free) struct buffer why = {0};
        bool allowed = rules_allow(rules, mode, &tenants, &why);
        const char *text = arena_copy(plan->demands->arena, buffer_span(&why));
        if (mode == card->mode) {
            card->reason = text;
            return;
        }
        card->rejected[mode] = allowed ? NULL : text;
    }
}

/* vLLM takes a share of what it sees: the card, its MIG instance, or the size that gpudoze shows it. */
static void size_seat(const struct hardware *hardware, enum mode mode, struct seat *seat)
{
    const struct demand *demand = seat->demand;
    double seen = (double)(seat->profile ? seat->profile->memory : hardware->memory), need = (double)demand->memory;
    double share = demand->card_share ? demand->card_share : VLLM_SHARE;
    if (mode == MODE_SUSPENSION) {
        seat->shown = round_up(greater((uint64_t)fmin(demand->vllm ? need / share : need, seen), 1), MIB);
        seen = (double)seat->shown;
    } else if (mode == MODE_MIG || (mode == MODE_DEDICATED && !demand->card_share)) {
        need = fmax(need, fmin(VLLM_SHARE * seen, seen - (double)context_estimate(hardware->memory)));
    }
    seat->utilization = demand->vllm ? fmax(floor(need / seen * 1000 + 0.1), 1) / 1000 : 0;
}

static void furnish(const struct rules *rules, struct plan_card *card)
{
    unsigned kinds[MIG_MOST_INSTANCES], starts[MIG_MOST_INSTANCES];
    for (size_t i = 0; card->mode == MODE_MIG && i < card->count; i++)
        kinds[i] = rules_profile(rules, card->seats[i].demand);
    bool placed = card->mode == MODE_MIG && mig_place(&rules->hardware, kinds, card->count, starts);
    for (size_t i = 0; i < card->count; i++) {
        card->seats[i].profile = placed ? &rules->hardware.profiles[kinds[i]] : NULL;
        card->seats[i].start = placed ? starts[i] : 0;
        size_seat(&rules->hardware, card->mode, &card->seats[i]);
    }
}

/* The device plugin shares all the cards of a node in one way, and with MPS in equal numbers. MIG is not sharing to it.
 */
static size_t pool_of(const struct plan_card *card, bool bare)
{
    return bare || card->mode == MODE_MIG
               ? 0
               : card->mode * (MOST_TENANTS + 1) + (card->mode == MODE_MPS ? card->count : 0);
}

/* The widest first, and otherwise as the workloads were given. */
static int by_pool(const void *left, const void *right, void *bare)
{
    const struct plan_card *a = left, *b = right;
    const size_t keys[][2] = {{pool_of(a, *(bool *)bare), pool_of(b, *(bool *)bare)},
                              {b->seats->demand->gpus, a->seats->demand->gpus},
                              {a->mode, b->mode},
                              {(uintptr_t)a->seats->demand, (uintptr_t)b->seats->demand},
                              {a->node, b->node}};
    for (size_t i = 0; i < COUNT(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static int by_place(const void *left, const void *right)
{
    const struct plan_card *a = left, *b = right;
    return a->node != b->node ? (a->node < b->node ? -1 : 1) : (int)a->index - (int)b->index;
}

static void fill_nodes(struct plan *plan)
{
    struct plan_card *cards = plan->cards;
    plan->nodes = arena_allocate(plan->demands->arena, plan->card_count, sizeof *plan->nodes);
    for (size_t i = 0; i < plan->card_count; i++)
        cards[i].node = i;
    qsort_r(cards, plan->card_count, sizeof *cards, by_pool, &plan->options.bare);
    for (size_t i = 0, first = 0, node = 0; i < plan->card_count; i++) {
        unsigned gpus = cards[i].seats->demand->gpus;
        if (i && pool_of(&cards[i], plan->options.bare) != pool_of(&cards[i - 1], plan->options.bare))
            node = first = plan->node_count;
        else if (i && gpus != cards[i - 1].seats->demand->gpus)
            node = first;
        while (!cards[i].seats->part && plan->nodes[node].count + gpus > plan->options.per_node)
            node++;
        cards[i].node = node;
        cards[i].index = (unsigned)plan->nodes[node].count++;
        plan->node_count = greater(plan->node_count, node + 1);
    }
    qsort(cards, plan->card_count, sizeof *cards, by_place);
    for (size_t node = 0; node < plan->node_count; cards += plan->nodes[node++].count)
        plan->nodes[node].cards = cards;
}

static void note_layout(const struct plan *plan)
{
    if (plan->options.bare)
        return;
    if (plan->node_count > 1 && plan->card_count <= plan->options.per_node)
        demands_note(plan->demands, "NVIDIA's device plugin shares all the GPUs of a node in one way. Without "
                                    "Kubernetes, --bare puts them in one machine.");
    for (const struct plan_node *node = plan->nodes; node < plan->nodes + plan->node_count; node++) {
        if (node->cards->mode == MODE_TIME_SLICING && node->count > 1) {
            demands_note(plan->demands, "The device plugin picks a time-sliced GPU without regard to memory, so it may "
                                        "not keep to this plan. It will with --per-node 1, or under MPS or MIG.");
            return;
        }
    }
}

int plan_make(struct demands *demands, const struct plan_options *options, struct plan *plan, struct error *err)
{
    note_assumptions(demands);
    for (struct demand *demand = demands->items; demand < demands->items + demands->count; demand++)
        if (settle(demands, demand, options, err) < 0)
            return error_wrap(err, "%s", demand->origin);
    *plan = (struct plan){.options = *options, .demands = demands};
    seat_all(plan);
    for (struct plan_card *card = plan->cards; card < plan->cards + plan->card_count; card++) {
        explain(plan, card);
        furnish(&plan->options.rules, card);
    }
    fill_nodes(plan);
    note_layout(plan);
    return 0;
}

const char *seat_resource_format(char text[static 32], const struct seat *seat)
{
    snprintf(text, 32, "nvidia.com/%s%s", seat->profile ? "mig-" : "gpu", seat->profile ? seat->profile->name : "");
    return text;
}

static json_t *real_or_null(bool known, double value)
{
    return known ? json_real(value) : json_null();
}

static json_t *seat_json(const struct plan *plan, const struct plan_card *card, const struct seat *seat)
{
    const struct demand *demand = seat->demand;
    bool suspended = card->mode == MODE_SUSPENSION;
    return json_pack("{ss ss sI ss so ss? so ss? so so so}",                                           //
                     "name", seat->name,                                                               //
                     "workload", demand->name,                                                         //
                     "memory", (json_int_t)demand->memory,                                             //
                     "memory_basis", demand->basis,                                                    //
                     "busy_pct", real_or_null(demand->busy >= 0, 100 * demand->busy),                  //
                     "mig_profile", seat->profile ? seat->profile->name : NULL,                        //
                     "mig_start", seat->profile ? json_integer(seat->start) : json_null(),             //
                     "resource", suspended || plan->options.bare ? NULL : seat_resource(seat),         //
                     "memory_shown", suspended ? json_integer((json_int_t)seat->shown) : json_null(),  //
                     "gpu_memory_utilization", real_or_null(seat->utilization > 0, seat->utilization), //
                     "wake_seconds",
                     real_or_null(suspended, clock_seconds(rules_wake(&plan->options.rules.hardware, demand))));
}

static json_t *card_json(const struct plan *plan, const struct plan_card *card)
{
    json_t *seats = json_array(), *rejected = json_object();
    for (size_t i = 0; i < card->count; i++)
        json_array_append_new(seats, seat_json(plan, card, &card->seats[i]));
    for (enum mode mode = 0; mode < MODE_COUNT; mode++)
        if (card->rejected[mode])
            json_object_set_new(rejected, mode_names[mode], json_string(card->rejected[mode]));
    return json_pack("{sI si ss ss so so}", "node", (json_int_t)card->node, "index", (int)card->index, "mode",
                     mode_names[card->mode], "reason", card->reason, "rejected", rejected, "workloads", seats);
}

json_t *plan_json(const struct plan *plan)
{
    const struct hardware *hardware = &plan->options.rules.hardware;
    json_t *cards = json_array(), *notes = json_array();
    for (size_t i = 0; i < plan->card_count; i++)
        json_array_append_new(cards, card_json(plan, &plan->cards[i]));
    for (size_t i = 0; i < plan->demands->notes.count; i++)
        json_array_append_new(notes, text_json(span_of(plan->demands->notes.items[i])));
    return json_pack("{sb s{so sI sb} sI sI sb sI sI so so}",                                                    //
                     "simulated", plan->demands->simulated,                                                      //
                     "gpu", "model", text_json(span_of(hardware->name)), "memory", (json_int_t)hardware->memory, //
                     "mig", hardware->profile_count > 0,                                                         //
                     "gpus_needed", (json_int_t)plan->card_count,                                                //
                     "lower_bound", (json_int_t)plan->bound,                                                     //
                     "minimal", plan->card_count == plan->bound,                                                 //
                     "gpus_dedicated", (json_int_t)plan->dedicated,                                              //
                     "nodes", (json_int_t)plan->node_count,                                                      //
                     "gpus", cards, "notes", notes);
}

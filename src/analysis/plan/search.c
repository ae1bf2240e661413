#include "analysis/plan/search.h"

#include "base/random.h"

#include <math.h>

#define ROUNDING 1e-5f

/* For each stage, in tries of a card, of which one that reaches the rules counts as RULES_COST for each tenant. */
#define WORK 60000000
#define RULES_COST 4
#define BLEND_STEPS 6
#define MOST_MOVES 200     /* for each workload, to close one card */
#define MOST_SCANNED 200   /* cards, for one eviction */
#define MOST_EXHAUSTED 200 /* workloads */

struct piece {
    const struct demand *demand;
    struct weight weights[MODE_COUNT];
    double bulk; /* a guess at how much of a card it takes */
    double rank; /* the highest is placed first */
    double cost; /* of evicting it */
    size_t index, card;
};

struct bin {
    struct weight weights[MODE_COUNT];
    double bulk;
};

struct search {
    const struct rules *rules;
    size_t count, open;
    struct piece *pieces;
    /* Apart, so that a pass over the bins stays in the cache. Number `count` is for trying things out. */
    struct bin *bins;
    struct tenants *tenants;
    struct piece *(*seated)[MOST_TENANTS];
    struct packing *best;
    int64_t work;
    uint64_t seed;
};

static bool fits(struct search *search, size_t card, const struct piece *piece)
{
    const struct bin *bin = &search->bins[card];
    struct tenants *tenants = &search->tenants[card];
    search->work--;
    bool may = false;
    for (enum mode mode = MODE_TIME_SLICING; mode < MODE_COUNT; mode++)
        may |= (bin->weights[mode].memory + piece->weights[mode].memory <= 1 + ROUNDING) &
               (bin->weights[mode].time + piece->weights[mode].time <= 1 + ROUNDING);
    if (!may || tenants->count == MOST_TENANTS)
        return false;
    search->work -= RULES_COST * (int64_t)(tenants->count + 1);
    tenants->items[tenants->count++] = piece->demand;
    bool allowed = rules_choose(search->rules, tenants) != MODE_COUNT;
    tenants->count--;
    return allowed;
}

static void add(struct search *search, size_t card, const struct piece *piece)
{
    struct bin *bin = &search->bins[card];
    struct tenants *tenants = &search->tenants[card];
    for (enum mode mode = MODE_TIME_SLICING; mode < MODE_COUNT; mode++) {
        bin->weights[mode].memory += piece->weights[mode].memory;
        bin->weights[mode].time += piece->weights[mode].time;
    }
    bin->bulk += piece->bulk;
    tenants->items[tenants->count++] = piece->demand;
}

/* The first card past the open ones is opened. */
static void put(struct search *search, size_t card, struct piece *piece)
{
    if (card == search->open) {
        search->open++;
        search->bins[card] = (struct bin){0};
        search->tenants[card].count = 0;
    }
    search->seated[card][search->tenants[card].count] = piece;
    piece->card = card;
    add(search, card, piece);
}

static void keep_if_best(struct search *search)
{
    if (search->open >= search->best->cards)
        return;
    search->best->cards = search->open;
    for (const struct piece *piece = search->pieces; piece < search->pieces + search->count; piece++)
        search->best->where[piece->index] = piece->card;
}

static int by_rank(const void *left, const void *right)
{
    const struct piece *a = left, *b = right;
    return a->rank != b->rank ? (a->rank < b->rank ? 1 : -1) : a->index < b->index ? -1 : 1;
}

static void sort(struct search *search)
{
    qsort(search->pieces, search->count, sizeof *search->pieces, by_rank);
    search->work -= 50 * (int64_t)search->count;
}

static void first_fit(struct search *search)
{
    sort(search);
    search->open = 0;
    for (struct piece *piece = search->pieces; piece < search->pieces + search->count; piece++) {
        size_t card = piece > search->pieces && piece[-1].demand == piece->demand ? piece[-1].card : 0;
        while (card < search->open && !fits(search, card, piece))
            card++;
        put(search, card, piece);
    }
    keep_if_best(search);
}

static void rank_by_bulk(struct search *search)
{
    for (struct piece *piece = search->pieces; piece < search->pieces + search->count; piece++)
        piece->rank = piece->bulk;
}

/* A card's mode is set by its most demanding tenant, so it pays to keep alike with alike. */
static void rank_by_kind(struct search *search)
{
    for (struct piece *piece = search->pieces; piece < search->pieces + search->count; piece++) {
        const struct demand *demand = piece->demand;
        bool stays = !demand->suspend || demand->busy < 0;
        piece->rank = piece->bulk + (demand->isolation == ISOLATION_HARDWARE ? 32
                                     : stays                                 ? 16 + 8.0 * demand->isolation
                                     : demand->slo.limit                     ? 8
                                                                             : 0);
    }
}

/* Takes the tenants in these two places off a card. They may be the same place. */
static void evict(struct search *search, size_t card, size_t first, size_t second)
{
    struct tenants *tenants = &search->tenants[card];
    size_t count = tenants->count;
    search->bins[card] = (struct bin){0};
    tenants->count = 0;
    for (size_t i = 0; i < count; i++)
        if (i != first && i != second)
            put(search, card, search->seated[card][i]);
}

struct eviction {
    double cost;
    size_t card, first, second;
};

/* Looks for one or two tenants whose leaving would let the piece in, and costs less than the best so far. */
static void find_eviction(struct search *search, size_t card, const struct piece *piece, struct eviction *best)
{
    struct piece **seated = search->seated[card];
    size_t count = search->tenants[card].count, scratch = search->count;
    for (size_t first = 0; first < count; first++) {
        search->work -= (int64_t)(count - first);
        for (size_t second = first; second < count; second++) {
            double cost = seated[first]->cost + (second == first ? 0 : seated[second]->cost);
            if (cost >= best->cost || seated[first]->demand == piece->demand || seated[second]->demand == piece->demand)
                continue;
            search->bins[scratch] = (struct bin){0};
            search->tenants[scratch].count = 0;
            for (size_t i = 0; i < count; i++)
                if (i != first && i != second)
                    add(search, scratch, seated[i]);
            search->work -= (int64_t)count;
            if (fits(search, scratch, piece))
                *best = (struct eviction){cost, card, first, second};
        }
    }
}

/*
 * Closes the lightest card. A tenant that then fits nowhere evicts others, who look for a place in their turn. It also
 * becomes dearer to evict, so that the awkward ones settle and the easy ones move (guided ejection search).
 */
static bool close_a_card(struct search *search)
{
    AUTO(buffer_free) struct buffer homeless = {0};
    size_t lightest = 0, last = search->open - 1;
    for (size_t card = 0; card <= last; card++)
        lightest = search->bins[card].bulk < search->bins[lightest].bulk ? card : lightest;
    for (size_t i = 0; i < search->tenants[lightest].count; i++)
        *BUFFER_PUSH(&homeless, struct piece *) = search->seated[lightest][i];
    search->tenants[lightest].count = search->tenants[last].count;
    memmove(search->seated[lightest], search->seated[last], sizeof *search->seated);
    evict(search, lightest, SIZE_MAX, SIZE_MAX);
    search->open--;
    for (size_t i = 0; i < search->count; i++)
        search->pieces[i].cost = search->pieces[i].bulk;

    for (size_t moves = 0; homeless.size && search->work > 0 && moves < MOST_MOVES * search->count; moves++) {
        homeless.size -= sizeof(struct piece *);
        struct piece *piece = BUFFER_ITEMS(&homeless, struct piece *)[BUFFER_COUNT(&homeless, struct piece *)];
        size_t start = random_in(&search->seed, 0, search->open - 1), tried = 0;
        while (tried < search->open && !fits(search, (start + tried) % search->open, piece))
            tried++;
        struct eviction best = {tried < search->open ? 0 : INFINITY, .card = (start + tried) % search->open};
        for (size_t i = 0; best.cost && i < lesser(search->open, MOST_SCANNED); i++)
            find_eviction(search, (start + i) % search->open, piece, &best);
        if (isinf(best.cost))
            return false;
        if (tried == search->open) {
            piece->cost += piece->bulk;
            *BUFFER_PUSH(&homeless, struct piece *) = search->seated[best.card][best.first];
            if (best.second != best.first)
                *BUFFER_PUSH(&homeless, struct piece *) = search->seated[best.card][best.second];
            evict(search, best.card, best.first, best.second);
        }
        put(search, best.card, piece);
    }
    return !homeless.size;
}

/* The digits of `blend` say how much memory counts in each mode, and time counts for the rest. */
static double least_weight(const struct piece *piece, unsigned blend)
{
    double least = 1;
    for (enum mode mode = MODE_TIME_SLICING; mode < MODE_COUNT; mode++) {
        double memory = (double)(blend % BLEND_STEPS) / (BLEND_STEPS - 1);
        double weight = memory * piece->weights[mode].memory + (1 - memory) * piece->weights[mode].time;
        least = weight < least ? weight : least;
        blend /= mode == MODE_MPS ? 1 : BLEND_STEPS; /* where the two are equal */
    }
    return least;
}

/* However they are blended, the weights on one card add up to 1 at most. The heaviest blend also gives the bulks. */
static size_t bound_by_weight(struct search *search)
{
    unsigned best = 0;
    double most = 0;
    for (unsigned blend = 0; blend < BLEND_STEPS * BLEND_STEPS * BLEND_STEPS; blend++) {
        double sum = 0;
        for (size_t i = 0; i < search->count; i++)
            sum += least_weight(&search->pieces[i], blend);
        best = sum > most ? blend : best;
        most = fmax(most, sum);
    }
    for (struct piece *piece = search->pieces; piece < search->pieces + search->count; piece++)
        piece->bulk =
            least_weight(piece, best) + (double)piece->demand->memory / (double)search->rules->hardware.memory / 4;
    return (size_t)ceil(fmax(most, (double)search->count / MOST_TENANTS) / (1 + ROUNDING));
}

/* Collects workloads of which no two can share a card. */
static size_t bound_by_conflict(struct search *search)
{
    rank_by_bulk(search);
    sort(search);
    search->open = 0;
    for (struct piece *piece = search->pieces; piece < search->pieces + search->count && search->work > 0; piece++) {
        size_t card = search->open;
        while (card && !fits(search, card - 1, piece))
            card--;
        if (!card)
            put(search, search->open, piece);
    }
    return search->open;
}

/* Tries every packing with fewer cards than the best. Cards are alike, and so are replicas. */
static void exhaust(struct search *search, size_t next)
{
    if (next == search->count) {
        keep_if_best(search);
        return;
    }
    struct piece *piece = &search->pieces[next];
    size_t open = search->open;
    for (size_t card = next && piece[-1].demand == piece->demand ? piece[-1].card : 0; card <= open; card++) {
        if (greater(open, card + 1) >= search->best->cards || search->best->cards == search->best->bound ||
            search->work <= 0)
            return;
        if (card < open && !fits(search, card, piece))
            continue;
        struct bin before = search->bins[card];
        put(search, card, piece);
        exhaust(search, next + 1);
        search->bins[card] = before;
        search->tenants[card].count--;
        search->open = open;
    }
}

static bool goes_on(const struct search *search)
{
    return search->best->cards > search->best->bound && search->work > 0;
}

void search_packing(const struct rules *rules, const struct demand *const *demands, size_t count,
                    struct packing *packing)
{
    AUTO(memory_free) struct piece *pieces = must_calloc(count, sizeof *pieces);
    AUTO(memory_free) struct bin *bins = must_calloc(count + 1, sizeof *bins);
    AUTO(memory_free) struct tenants *tenants = must_calloc(count + 1, sizeof *tenants);
    AUTO(memory_free) struct piece *(*seated)[MOST_TENANTS] = must_calloc(count, sizeof *seated);
    struct search search = {rules, count, 0, pieces, bins, tenants, seated, packing, WORK, 0};
    for (size_t i = 0; i < count; i++) {
        pieces[i] = (struct piece){demands[i], .index = i};
        for (enum mode mode = MODE_TIME_SLICING; mode < MODE_COUNT; mode++)
            pieces[i].weights[mode] = rules_weight(rules, mode, demands[i]);
    }
    packing->cards = count + 1;
    packing->bound = bound_by_weight(&search);
    packing->bound = greater(packing->bound, bound_by_conflict(&search));
    first_fit(&search);
    if (packing->cards > packing->bound) {
        rank_by_kind(&search);
        first_fit(&search);
    }
    if (search.open > packing->cards) {
        rank_by_bulk(&search);
        first_fit(&search);
    }
    search.work = WORK;
    while (goes_on(&search) && close_a_card(&search))
        keep_if_best(&search);

    search.work = WORK;
    if (goes_on(&search) && count <= MOST_EXHAUSTED) {
        rank_by_bulk(&search);
        sort(&search);
        search.open = 0;
        exhaust(&search, 0);
        packing->bound = search.work > 0 ? packing->cards : packing->bound;
    }
}

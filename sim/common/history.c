#include "history.h"

static uint64_t busy_in(uint64_t entry, uint64_t number)
{
    return entry >> 32 == (uint32_t)number ? (uint32_t)entry : 0;
}

void history_add(struct history *history, uint64_t start, uint64_t end, uint64_t blocks)
{
    history->busy += end - start;
    history->sm_busy += (end - start) * MIN(blocks, SM_COUNT);
    for (unsigned i = 0; i < HISTORY_PERIODS && end > start; i++) {
        uint64_t number = (end - 1) / HISTORY_PERIOD, from = MAX(start, number * HISTORY_PERIOD);
        _Atomic uint64_t *entry = &history->periods[number % HISTORY_PERIODS];
        for (uint64_t seen = *entry; !atomic_compare_exchange_weak(
                 entry, &seen, number << 32 | MIN(busy_in(seen, number) + end - from, HISTORY_PERIOD));)
            continue;
        end = from;
    }
}

uint64_t history_busy(const struct history *history, uint64_t number)
{
    return busy_in(history->periods[number % HISTORY_PERIODS], number);
}

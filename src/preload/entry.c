#include "preload/entry.h"

#include "preload/driver.h"
#include "preload/self.h"

static const char *const symbols[] = {
#define SYMBOL(name) #name,
#include "preload/symbols.inc"
};

extern char entry_stubs[];
struct entry entries[COUNT(symbols) + ENTRY_SPARES];
_Thread_local unsigned entry_called;

static atomic_size_t entry_count = COUNT(symbols);

static int by_name(const void *name, const void *symbol)
{
    return strcmp(name, *(const char *const *)symbol);
}

bool entry_exported(const char *symbol)
{
    return bsearch(symbol, (const void *)symbols, COUNT(symbols), sizeof *symbols, by_name) != NULL;
}

static bool is_per_thread(const char *symbol)
{
    return strstr(symbol, "_pt") != NULL;
}

void *entry_resolve(struct entry *entry)
{
    const char *symbol = symbols[entry - entries];
    void *real = driver_symbol(symbol);
    /* Threads that race here write the same values. */
    __atomic_store_n(&entry->rule, rule_for_symbol(symbol), __ATOMIC_RELAXED);
    __atomic_store_n(&entry->per_thread, is_per_thread(symbol), __ATOMIC_RELAXED);
    entry->real = real;
    return real;
}

/* Takes no lock: it runs under the loader's, and in forked children. A race costs one spare. */
void *entry_stub(void *real, const struct rule *rule, bool per_thread)
{
    size_t count = lesser(entry_count, COUNT(entries));
    for (size_t i = COUNT(symbols); i < count; i++)
        if (entries[i].real == real && entries[i].rule == rule && entries[i].per_thread == per_thread)
            return entry_stubs + i * ENTRY_STUB_SIZE;

    size_t index = entry_count++;
    if (index >= COUNT(entries)) {
        self.limits |= LIMIT_UNGATED;
        return real;
    }
    entries[index].rule = rule;
    entries[index].per_thread = per_thread;
    entries[index].real = real;
    return entry_stubs + index * ENTRY_STUB_SIZE;
}

void *entry_stub_for_symbol(void *real, const char *symbol)
{
    return entry_stub(real, rule_for_symbol(symbol), is_per_thread(symbol));
}

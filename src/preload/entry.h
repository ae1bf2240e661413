/*
 * An entry is one driver function as the program sees it: a stub to call, the real function behind it, and the rule for
 * it. The first entries are the symbols that we export; spares go to whatever else the program looks up.
 */
#pragma once

#define ENTRY_STUB_SIZE 16
#define ENTRY_SPARES 4096

#ifndef __ASSEMBLER__

#include "preload/rules.h"

#include <stdatomic.h>
#include <stdbool.h>

struct entry {
    void *_Atomic real; /* NULL until an exported symbol is first called; set last */
    const struct rule *rule;
    bool per_thread; /* the null stream means the per-thread one */
};

extern struct entry entries[];

/* The index of the entry whose stub this thread has just come through. */
extern _Thread_local unsigned entry_called __attribute__((tls_model("initial-exec")));

bool entry_exported(const char *symbol);

/* Finds the driver's function for an exported entry. Returns NULL if the driver has none. */
void *entry_resolve(struct entry *entry);

/* The stub to hand out in place of `real`. */
void *entry_stub(void *real, const struct rule *rule, bool per_thread);
void *entry_stub_for_symbol(void *real, const char *symbol);

#endif

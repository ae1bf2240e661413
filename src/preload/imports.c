#include "preload/imports.h"

#include "preload/driver.h"
#include "preload/entry.h"
#include "preload/self.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#define MAX_IMPORTS 256

struct import {
    char *object;
    char *symbol;
    void **slot;
    bool read_only;
};

struct scan {
    unsigned long long loads;
    bool changed;
    size_t count;
    struct import imports[MAX_IMPORTS];
};

struct dynamic {
    const ElfW(Sym) * symbols;
    const char *strings;
    const ElfW(Rela) * tables[2];
    size_t sizes[2];
    uintptr_t relro_start, relro_end;
};

static struct dynamic dynamic_read(const struct dl_phdr_info *object)
{
    struct dynamic dynamic = {0};
    uintptr_t values[DT_NUM] = {0}, base = object->dlpi_addr, page = (uintptr_t)getpagesize();
    for (const ElfW(Phdr) *header = object->dlpi_phdr; header < object->dlpi_phdr + object->dlpi_phnum; header++) {
        if (header->p_type == PT_GNU_RELRO) {
            dynamic.relro_start = (base + header->p_vaddr) / page * page;
            dynamic.relro_end = (base + header->p_vaddr + header->p_memsz) / page * page;
        }
        /* The loader turns these into addresses only where it can write them, which leaves out the vDSO. */
        if (header->p_type == PT_DYNAMIC && (header->p_flags & PF_W))
            for (const ElfW(Dyn) *item = (void *)(base + header->p_vaddr); item->d_tag != DT_NULL; item++)
                if (item->d_tag > 0 && item->d_tag < DT_NUM)
                    values[item->d_tag] = item->d_un.d_val;
    }
    dynamic.symbols = (void *)values[DT_SYMTAB];
    dynamic.strings = (void *)values[DT_STRTAB];
    dynamic.tables[0] = (void *)values[DT_JMPREL];
    dynamic.sizes[0] = values[DT_PLTRELSZ];
    dynamic.tables[1] = (void *)values[DT_RELA];
    dynamic.sizes[1] = values[DT_RELASZ];
    return dynamic;
}

static void scan_relocation(struct scan *scan, const struct dl_phdr_info *object, const struct dynamic *dynamic,
                            const ElfW(Rela) * relocation)
{
    unsigned long type = ELF64_R_TYPE(relocation->r_info);
    if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT && type != R_X86_64_64)
        return;
    const ElfW(Sym) *symbol = &dynamic->symbols[ELF64_R_SYM(relocation->r_info)];
    const char *name = dynamic->strings + symbol->st_name;
    if (symbol->st_shndx != SHN_UNDEF || strncmp(name, "cu", 2) != 0 || name[2] < 'A' || name[2] > 'Z' ||
        entry_exported(name))
        return;
    if (scan->count == MAX_IMPORTS) {
        self.limits |= LIMIT_UNGATED;
        return;
    }
    uintptr_t slot = object->dlpi_addr + relocation->r_offset;
    scan->imports[scan->count++] = (struct import){strdup(object->dlpi_name), strdup(name), (void **)slot,
                                                   slot >= dynamic->relro_start && slot < dynamic->relro_end};
}

static int scan_object(struct dl_phdr_info *object, size_t size, void *data)
{
    (void)size;
    struct scan *scan = data;
    if (!scan->changed && object->dlpi_adds == scan->loads)
        return 1;
    scan->changed = true;
    scan->loads = object->dlpi_adds;
    struct dynamic dynamic = dynamic_read(object);
    for (size_t table = 0; table < COUNT(dynamic.tables) && dynamic.symbols && dynamic.strings; table++)
        for (size_t i = 0; dynamic.tables[table] && i < dynamic.sizes[table] / sizeof(ElfW(Rela)); i++)
            scan_relocation(scan, object, &dynamic, &dynamic.tables[table][i]);
    return 0;
}

static bool redirect(const struct import *import)
{
    void *real = driver_symbol(import->symbol);
    /* Opening it waits until it is fully loaded, and keeps it loaded. */
    void *object = real ? dlopen(*import->object ? import->object : NULL, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!object)
        return false;
    void *stub = entry_stub_for_symbol(real, import->symbol);
    bool wrong = *import->slot != stub;
    size_t page_size = (size_t)getpagesize();
    char *page = (char *)import->slot - (uintptr_t)import->slot % page_size;
    if (wrong && import->read_only && mprotect(page, page_size, PROT_READ | PROT_WRITE) < 0) {
        self.limits |= LIMIT_UNGATED;
    } else if (wrong) {
        __atomic_store_n(import->slot, stub, __ATOMIC_SEQ_CST);
        if (import->read_only)
            mprotect(page, page_size, PROT_READ);
    }
    dlclose(object);
    return wrong;
}

bool imports_redirect(void)
{
    static unsigned long long loads;
    struct scan scan = {.loads = loads};
    /* Only collect here: the loader's other functions take its locks in the opposite order. */
    dl_iterate_phdr(scan_object, &scan);
    loads = scan.loads;

    bool any = false;
    for (struct import *import = scan.imports; import < scan.imports + scan.count; import++) {
        if (import->object && import->symbol)
            any |= redirect(import);
        else
            self.limits |= LIMIT_UNGATED;
        free(import->object);
        free(import->symbol);
    }
    return any;
}

/* Starts one of NVIDIA's libraries, then lists the functions whose addresses the library has kept, each as a file and
 * an offset. The simulator cannot take these libraries past start-up, but by then they have looked up everything that
 * they will ever call. */
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#ifdef CUBLASLT
int cublasLtCreate(void **handle);
#define ENTRY cublasLtCreate
#define START() cublasLtCreate(&(void *){NULL})
#else
int cudaFree(void *pointer);
#define ENTRY cudaFree
#define START() cudaFree(NULL)
#endif

enum { MAX_RANGES = 8 };

/* Where the driver and the preload library are. Testing against these spares a dladdr for each of millions of words. */
static struct range {
    ElfW(Addr) start, size;
} ranges[MAX_RANGES];
static size_t range_count;

static int find_code(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    if (!strstr(object->dlpi_name, "/libcuda.so") && !strstr(object->dlpi_name, "/libgpudoze.so"))
        return 0;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && part->p_flags & PF_X && range_count < MAX_RANGES)
            ranges[range_count++] = (struct range){object->dlpi_addr + part->p_vaddr, part->p_memsz};
    return 0;
}

__attribute__((no_sanitize("address"))) static void list_pointers(ElfW(Addr) start, size_t size)
{
    for (ElfW(Addr) at = (start + sizeof at - 1) / sizeof at * sizeof at; at + sizeof at <= start + size;
         at += sizeof at) {
        ElfW(Addr) word = *(ElfW(Addr) *)at;
        Dl_info info;
        for (size_t i = 0; i < range_count; i++)
            if (word > ranges[i].start && word - ranges[i].start < ranges[i].size && dladdr((void *)word, &info))
                printf("%s %tx\n", basename(info.dli_fname), (char *)word - (char *)info.dli_fbase);
    }
}

static int scan_client(struct dl_phdr_info *object, size_t size, void *base)
{
    (void)size;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if ((void *)object->dlpi_addr == base && part->p_type == PT_LOAD && part->p_flags & PF_W)
            list_pointers(object->dlpi_addr + part->p_vaddr, part->p_memsz);
    return 0;
}

int main(void)
{
    printf("status %d\n", START());
    Dl_info client;
    if (!dladdr((void *)ENTRY, &client))
        return 1;
    dl_iterate_phdr(find_code, NULL);
    dl_iterate_phdr(scan_client, client.dli_fbase);
    return 0;
}

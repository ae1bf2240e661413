/* Questions about a pointer. The driver would answer them for a block; the program means its allocation. */
#include "preload/heap.h"
#include "preload/hooks.h"
#include "preload/pool.h"

/* An address that the driver knows nothing of. */
#define NOWHERE ((CUdeviceptr)1)

struct subject {
    bool ours;
    struct allocation allocation;
    uint64_t pool;
    CUdeviceptr address; /* what to ask the driver about */
};

static struct subject subject_at(CUdeviceptr address)
{
    self_lock();
    const struct allocation *allocation = allocation_at(address);
    struct subject subject = {.ours = allocation != NULL, .address = address};
    subject.pool = allocation && allocation->pool ? allocation->pool->key.start : 0;
    if (allocation)
        subject.allocation = *allocation;
    else if (heap_contains(address) || table_find(&allocations, address))
        subject.address = NOWHERE;
    self_unlock();
    return subject;
}

/* Corrects what the driver has written. Returns whether this attribute needed it. */
static bool correct(const struct subject *subject, CUpointer_attribute attribute, void *value)
{
    const struct allocation *allocation = &subject->allocation;
    uint64_t word;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        word = (uintptr_t)allocation->context;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        word = allocation->range.start;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        word = subject->pool;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        word = allocation->size;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        word = allocation->range.size;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        word = allocation->id;
        break;
    /* The width of these is not documented. The driver has set all of it, and only the lowest byte differs. */
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *(uint8_t *)value = !allocation->loan && !subject->pool;
        return true;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *(uint8_t *)value = allocation->sync_memops;
        return true;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *(uint8_t *)value = CU_MEM_HANDLE_TYPE_NONE;
        return true;
    default:
        return false;
    }
    memcpy(value, &word, sizeof word);
    return true;
}

static void note_query(CUpointer_attribute attribute, CUresult result)
{
    if (attribute == CU_POINTER_ATTRIBUTE_P2P_TOKENS && result == CUDA_SUCCESS)
        self_limit(LIMIT_RDMA);
}

CUresult hook_pointer_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    struct subject subject = subject_at(address);
    CUresult result = REAL(cuPointerGetAttribute)(value, attribute, subject.address);
    note_query(attribute, result);
    return subject.ours && value && correct(&subject, attribute, value) ? CUDA_SUCCESS : result;
}

CUresult hook_pointer_attributes(unsigned count, CUpointer_attribute *attributes, void **values, CUdeviceptr address)
{
    struct subject subject = subject_at(address);
    CUresult result = REAL(cuPointerGetAttributes)(count, attributes, values, subject.address);
    for (unsigned i = 0; result == CUDA_SUCCESS && i < count; i++) {
        note_query(attributes[i], result);
        if (subject.ours)
            correct(&subject, attributes[i], values[i]);
    }
    return result;
}

CUresult hook_pointer_set_attribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    self_lock();
    struct allocation *allocation =
        value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS ? allocation_at(address) : NULL;
    /* The driver refuses this on virtual memory. It matters only to RDMA, whose libraries stop at the refusal. */
    if (allocation)
        allocation->sync_memops = *(const uint8_t *)value;
    self_unlock();
    return allocation ? CUDA_SUCCESS : REAL(cuPointerSetAttribute)(value, attribute, subject_at(address).address);
}

CUresult hook_address_range(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    struct subject subject = subject_at(address);
    CUresult result = REAL(cuMemGetAddressRange_v2)(base, size, subject.address);
    if (subject.ours && result == CUDA_SUCCESS && base)
        *base = subject.allocation.range.start;
    if (subject.ours && result == CUDA_SUCCESS && size)
        *size = subject.allocation.size;
    return result;
}

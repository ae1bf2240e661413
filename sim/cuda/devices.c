#include "devices.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One more than the highest attribute of CUDA 13.0. */
#define ATTRIBUTE_LIMIT 148

static atomic_uint cards[MAX_CARDS];
static int visible;

/* An index, or a prefix that fits one UUID only. Returns -1 for anything else. */
static int parse_card(const char *text, size_t length)
{
    if (isdigit((unsigned char)*text)) {
        char *end;
        unsigned long index = strtoul(text, &end, 10);
        return end == text + length && index < settings.cards ? (int)index : -1;
    }
    int found = -1;
    for (unsigned card = 0; card < settings.cards && length > strlen("GPU-"); card++) {
        char uuid[UUID_TEXT_SIZE];
        card_uuid_text(card, settings.mode == MODE_MIG && *text == 'M', uuid);
        if (strncasecmp(uuid, text, length) != 0)
            continue;
        if (found >= 0)
            return -1;
        found = card;
    }
    return found;
}

/* As in CUDA, the list ends at its first bad entry, and a repeated entry spoils all of it. */
static bool parse_visible(const char *text)
{
    while (*text) {
        size_t length = strcspn(text, ",");
        int card = parse_card(text, length);
        if (card < 0)
            break;
        if (card_device(card) >= 0)
            return false;
        cards[visible++] = card;
        text += length + (text[length] == ',');
    }
    return visible > 0;
}

bool devices_open(void)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (list && !parse_visible(list))
        return false;
    for (unsigned card = 0; !list && card < settings.cards; card++)
        cards[visible++] = card;

    /* A process can use one MIG instance only. */
    if (settings.mode == MODE_MIG)
        visible = 1;
    return true;
}

bool device_exists(CUdevice device)
{
    return device >= 0 && device < visible;
}

unsigned device_card(CUdevice device)
{
    return cards[device];
}

CUdevice card_device(unsigned card)
{
    for (CUdevice device = 0; device < visible; device++)
        if (cards[device] == card)
            return device;
    return -1;
}

void devices_move(const unsigned moved_to[MAX_CARDS])
{
    for (CUdevice device = 0; device < visible; device++)
        cards[device] = moved_to[cards[device]];
}

static CUresult check(const void *out, CUdevice device)
{
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    return device_exists(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult device_get(CUdevice *device, int ordinal)
{
    CUresult result = check(device, ordinal);
    if (!result)
        *device = ordinal;
    return result;
}

CUresult device_count(int *count)
{
    if (!count)
        return CUDA_ERROR_INVALID_VALUE;
    *count = visible;
    return CUDA_SUCCESS;
}

CUresult device_name(char *name, int size, CUdevice device)
{
    CUresult result = size > 0 ? check(name, device) : CUDA_ERROR_INVALID_VALUE;
    if (!result)
        snprintf(name, size, "%s", card_name(settings.mode == MODE_MIG));
    return result;
}

CUresult device_uuid(CUuuid *uuid, CUdevice device, bool knows_mig)
{
    CUresult result = check(uuid, device);
    if (!result)
        card_uuid(cards[device], knows_mig && settings.mode == MODE_MIG, uuid->bytes);
    return result;
}

CUresult device_size(size_t *size, CUdevice device)
{
    CUresult result = check(size, device);
    if (!result)
        *size = settings.card_size;
    return result;
}

static int attribute_value(CUdevice_attribute attribute, CUdevice device)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
        return MAX_BLOCK_SIZE;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
        return INT_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        return 2048;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return SM_COUNT;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT:
        return 2;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    case CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT:
        return 32;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT:
        return ALLOCATION_ALIGNMENT;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return 9;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return 1 + cards[device];
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
        return settings.mode == MODE_EXCLUSIVE ? CU_COMPUTEMODE_EXCLUSIVE_PROCESS : CU_COMPUTEMODE_DEFAULT;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
        return settings.mode == MODE_MPS;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
        return 1;
    default:
        return 0;
    }
}

CUresult device_attribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    /* An older driver has never heard of a newer attribute. */
    if (attribute < 1 || attribute >= ATTRIBUTE_LIMIT ||
        (attribute >= CU_DEVICE_ATTRIBUTE_MPS_ENABLED && settings.cuda_version < 12030))
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = check(value, device);
    if (!result)
        *value = attribute_value(attribute, device);
    return result;
}

CUresult device_can_access(int *can, CUdevice device, CUdevice peer)
{
    CUresult result = check(can, device) ?: check(can, peer);
    if (!result)
        *can = device != peer;
    return result;
}

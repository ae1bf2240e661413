/*
 * The devices that this process sees, and the card behind each. CUDA_VISIBLE_DEVICES sets that mapping at the
 * start; a restore onto other cards changes it. The queries need no lock.
 */
#pragma once

#include "common/settings.h"
#include "driver.h"

#define MAX_BLOCK_SIZE 1024
#define ALLOCATION_ALIGNMENT 512

/* False if no card is visible. */
bool devices_open(void);

bool device_exists(CUdevice device);
unsigned device_card(CUdevice device);

/* -1 if the card is not visible. */
CUdevice card_device(unsigned card);

/* Each visible card C becomes moved_to[C]. */
void devices_move(const unsigned moved_to[MAX_CARDS]);

CUresult device_get(CUdevice *device, int ordinal);
CUresult device_count(int *count);
CUresult device_name(char *name, int size, CUdevice device);
CUresult device_uuid(CUuuid *uuid, CUdevice device, bool knows_mig);
CUresult device_size(size_t *size, CUdevice device);
CUresult device_attribute(int *value, CUdevice_attribute attribute, CUdevice device);
CUresult device_can_access(int *can, CUdevice device, CUdevice peer);

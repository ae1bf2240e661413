/*
 * The link between host and card. Each direction has a finite speed that all processes share. Needs no lock.
 */
#pragma once

#include "common/board.h"

void link_copy(unsigned card, enum direction direction, bool pinned, void *to, const void *from, size_t size);

/*
 * Names and descriptions of error codes. Needs no lock.
 */
#pragma once

#include "nvidia/cuda.h"

CUresult error_name(CUresult error, const char **name);
CUresult error_text(CUresult error, const char **text);

/* Readers for those of a service's keys that concern its requests. */
#pragma once

#include "config/schema.h"

reader read_amount;   /* unsigned, up to a million */
reader read_ready;    /* const char * */
reader read_patterns; /* struct words */
reader read_info;     /* const char * */
reader read_params;   /* struct params */
reader read_variants; /* struct variants */
reader read_batch;    /* struct batch_settings */

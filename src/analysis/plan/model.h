/* The memory that a transformer needs, from its weights and its KV cache. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* 0 is unknown. */
struct model_shape {
    double parameters;
    double embeddings; /* of those, the ones that quantisation leaves at 16 bits */
    double bits, kv_bits;
    unsigned layers, kv_heads, head_size;
    bool latent; /* a head caches one vector rather than a key and a value */
    unsigned context, concurrency;
};

/* Such as bf16 or int4. The scales of a quantised format are counted in. */
int precision_parse(const char *text, double *bits, struct error *err);

/* Fills what is unknown from a Hugging Face config.json, or from the folder that has one. */
int model_read_config(const char *path, struct model_shape *shape, struct error *err);

/* On each of `gpus` GPUs, under tensor parallelism. */
double model_weights(const struct model_shape *shape, unsigned gpus);
double model_cache(const struct model_shape *shape, unsigned gpus);

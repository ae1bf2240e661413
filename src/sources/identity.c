/* Which GPU a log speaks of. */
#include "sources/source.h"

#include <errno.h>

static const char *keep(struct usage *usage, const char *known, struct span text)
{
    return known || !text.size ? known : arena_copy(usage->arena, text);
}

struct subject *source_gpu(struct source *source, const struct gpu_label *label, struct error *err)
{
    struct usage *usage = source->usage;
    struct span host = label->host.size || !source->options->host ? label->host : span_of(source->options->host);
    struct span id = label->index.size ? label->index : label->bus.size ? label->bus : span_of("0");
    struct subject *gpu = label->uuid.size ? usage_subject(usage, SUBJECT_GPU, NULL, span_of(""), label->uuid)
                                           : usage_subject(usage, SUBJECT_GPU, NULL, host, id);
    if (!gpu) {
        error_set(err, E2BIG, "%s names over %d GPUs and processes; report on a part of it", source->origin->name,
                  USAGE_MOST_SUBJECTS);
        return NULL;
    }
    gpu->host = keep(usage, gpu->host, host);
    gpu->index = keep(usage, gpu->index, label->index);
    gpu->name = keep(usage, gpu->name, label->model);
    return gpu;
}

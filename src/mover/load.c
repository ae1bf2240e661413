/* Fills each chunk the cheapest way: constants by the card itself, packed floats through a stage, the rest directly. */

#include "mover/feed.h"
#include "mover/move.h"
#include "mover/prefetch.h"
#include "mover/spill.h"

#include <errno.h>

/* Enough reads at once to keep a fast disk busy. */
#define DISK_BATCH_CHUNKS 32

struct load {
    struct image *image;
    struct lane *lane;
    struct feed feed;
    struct copier copier;
    char *disk_buffers; /* one batch's worth for each of the two */
    struct prefetched prefetched;

    struct {
        CUdeviceptr address;
        uint64_t size;
        uint32_t word;
    } constant;

    size_t stage, staged; /* the stage being filled, and its number of chunks */
    uint64_t staged_bytes;
};

static int constant_flush(struct load *load, struct error *err)
{
    uint64_t size = load->constant.size;
    load->constant.size = 0;
    return size ? CUDA_CALL(err, cuMemsetD32Async, load->constant.address, load->constant.word, size / 4,
                            load->lane->compute)
                : 0;
}

static int fill_constant(struct load *load, const struct chunk *chunk, uint32_t word, struct error *err)
{
    bool follows =
        chunk->joined && word == load->constant.word && chunk->address == load->constant.address + load->constant.size;
    if (!follows && constant_flush(load, err) < 0)
        return -1;
    if (!load->constant.size) {
        load->constant.address = chunk->address;
        load->constant.word = word;
    }
    load->constant.size += CHUNK_SIZE;
    return 0;
}

static int stage_flush(struct load *load, struct error *err)
{
    struct lane *lane = load->lane;
    const struct stage *stage = &lane->stages[load->stage];
    const struct packing *packings = lane->tables->packings[load->stage];
    CUdeviceptr table = lane_address(lane, packings);
    size_t count = load->staged;
    if (count == 0)
        return 0;
    load->staged = load->staged_bytes = 0;
    load->stage = (load->stage + 1) % lane->stage_count;
    /* The table goes with the data: on the other stream it would queue behind the next stage's copies. */
    if (copier_flush(&load->copier, err) < 0 ||
        CUDA_CALL(err, cuMemcpyHtoDAsync_v2, table, packings, count * sizeof *packings, lane->copy) < 0 ||
        CUDA_CALL(err, cuEventRecord, stage->filled, lane->copy) < 0 ||
        CUDA_CALL(err, cuStreamWaitEvent, lane->compute, stage->filled, 0) < 0 ||
        lane_launch(lane, gpu.unpack, count * STRIPS, (void *[]){&table}, err) < 0)
        return -1;
    return CUDA_CALL(err, cuEventRecord, stage->emptied, lane->compute);
}

/* Where an entry's bytes can be had. */
struct source {
    CUdeviceptr device; /* or 0 */
    char *host;
    bool joined;
};

static int fill_packed(struct load *load, const struct chunk *chunk, const struct entry *entry, struct source source,
                       struct error *err)
{
    const struct stage *stage = &load->lane->stages[load->stage];
    if (load->staged == 0 && CUDA_CALL(err, cuEventSynchronize, stage->emptied) < 0)
        return -1;
    if (!source.device) {
        source.device = stage->address + load->staged_bytes;
        load->staged_bytes += entry->size;
        if (copier_add(&load->copier, source.device, source.host, entry->size, source.joined, err) < 0)
            return -1;
    }
    load->lane->tables->packings[load->stage][load->staged++] =
        (struct packing){chunk->address, source.device, entry->format, entry->size - PACKED_ESCAPES(entry->format)};
    return load->staged == load->lane->stage_chunks ? stage_flush(load, err) : 0;
}

static int fill(struct load *load, const struct chunk *chunk, const struct entry *entry, char *from_disk,
                struct error *err)
{
    if (entry->format == FORMAT_CONSTANT)
        return fill_constant(load, chunk, (uint32_t)entry->place, err);
    struct source source = {.host = from_disk};
    if (!entry->on_disk)
        source = (struct source){prefetch_use(&load->prefetched, entry, load->feed.dealt),
                                 slabs_address(&load->image->slabs, entry->place), entry->place % SLAB_SIZE != 0};
    if (entry->format != FORMAT_RAW)
        return fill_packed(load, chunk, entry, source, err);
    if (source.device)
        return CUDA_CALL(err, cuMemcpyDtoDAsync_v2, chunk->address, source.device, CHUNK_SIZE, load->lane->compute);
    return copier_add(&load->copier, chunk->address, source.host, CHUNK_SIZE, source.joined && chunk->joined, err);
}

static int load_batch(struct load *load, const struct batch *batch, struct error *err)
{
    const struct entry *entries[BATCH_CHUNKS], *spilled[BATCH_CHUNKS];
    for (size_t i = 0; i < batch->count; i++) {
        entries[i] = image_find(load->image, batch->chunks[i].number);
        if (!entries[i] || entries[i]->format == FORMAT_NONE)
            return error_set(err, EBADMSG, "its image is damaged");
        spilled[i] = entries[i]->on_disk ? entries[i] : NULL;
    }
    char *buffer =
        load->disk_buffers ? load->disk_buffers + (size_t)batch->parity * DISK_BATCH_CHUNKS * CHUNK_SIZE : NULL;
    if (buffer && spill_in(load->image, spilled, batch->count, buffer, err) < 0)
        return -1;
    for (size_t i = 0; i < batch->count; i++)
        if (fill(load, &batch->chunks[i], entries[i], buffer ? buffer + i * CHUNK_SIZE : NULL, err) < 0)
            return -1;
    if (copier_flush(&load->copier, err) < 0 || stage_flush(load, err) < 0 || constant_flush(load, err) < 0)
        return -1;
    return feed_submit(&load->feed, batch, err);
}

static void give_up_shadows(struct feed *feed)
{
    struct load *load = CONTAINER(feed, struct load, feed);
    lane_wait(load->lane, &(struct error){0});
    prefetch_drop(load->image);
}

static int load_all(struct load *load, struct error *err)
{
    struct feed *feed = &load->feed;
    size_t most = lesser(gpu.batch_chunks, load->disk_buffers ? DISK_BATCH_CHUNKS : BATCH_CHUNKS);
    struct batch batch;
    for (int more = 1; more;) {

        if ((more = feed_next(feed, &batch, most, err)) < 0 || (more && load_batch(load, &batch, err) < 0))
            return -1;
        while (feed->retired + (more && feed_ready(feed)) < feed->dealt) {
            if (feed_await(feed, err) < 0)
                return -1;
            feed_retire(feed);
            prefetch_retire(&load->prefetched, feed->retired);
        }
    }
    return 0;
}

int move_load(struct move *move, struct error *err)
{
    AUTO(lane_release) struct lane *lane = shelf_take_lane(move->place, LANE_LOAD);
    struct image *image = move->place->image;
    struct load load = {.image = image, .lane = lane, .copier = {.stream = lane->copy, .to_device = true}};
    if (image->on_disk && !lane->disk_buffers &&
        CUDA_CALL(err, cuMemHostAlloc, (void **)&lane->disk_buffers, CHUNK_SIZE * DISK_BATCH_CHUNKS * 2, 0) < 0)
        return -1;
    load.disk_buffers = image->on_disk ? lane->disk_buffers : NULL;
    feed_init(&load.feed, move->channel, lane, NULL);
    load.feed.starved = give_up_shadows;
    slabs_pin(&image->slabs);
    prefetch_begin(&load.prefetched, image);

    int result = load_all(&load, err);
    feed_close(&load.feed);
    move->copied = load.copier.copied;
    prefetch_end(&load.prefetched);

    return result;
}

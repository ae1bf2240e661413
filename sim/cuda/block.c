#include "block.h"
#include "charge.h"
#include "devices.h"
#include "link.h"
#include "vram.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* An exported descriptor names its block by its file position, which lies past the end, where no read moves it. */
#define EXPORT_POSITION ((off_t)1 << 30)

static LIST_HEAD(, block) blocks;

void poison(void *memory, size_t size)
{
    memset(memory, 0x80 + board->serials++ % 0x7f, size);
}

static unsigned card_of(const struct block *block)
{
    return device_card(block->device);
}

static struct block *adopt(struct block model)
{
    struct block *block = must_allocate(sizeof(*block));
    *block = model;
    block->references = 1;
    LIST_INSERT_HEAD(&blocks, block, link);
    return block;
}

/* Takes frames for the block and chains them on the board, where an importer will look. */
static bool place(struct block *block)
{
    unsigned card = card_of(block);
    if (!charge_take_frames(card, block->label.frames, &block->frames))
        return false;
    block->is_own = true;
    block->label.serial = ++board->serials;
    block->label.vram = vram_identity();
    charge_report(card, block_size(block));

    struct frame *previous = NULL;
    FOR_EACH (number, &block->frames) {
        struct frame *frame = board_frame(card, number);
        frame->label = previous ? (struct label){0} : block->label;
        if (previous)
            previous->next = number;
        previous = frame;
    }
    return true;
}

static void vacate(struct block *block)
{
    if (block->is_own && block->frames.count)
        charge_report(card_of(block), -block_size(block));
    charge_drop_frames(card_of(block), &block->frames);
    extents_free(&block->frames);
}

struct block *block_create(CUdevice device, size_t size, struct label traits)
{
    if (size > settings.card_size)
        return NULL;
    struct block model = {.device = device, .label = traits};
    model.label.frames = howmany(size, FRAME_SIZE);
    if (!place(&model))
        return NULL;

    driver_unlock();
    for (size_t i = 0; i < model.frames.count; i++) {
        struct extent frames = model.frames.items[i];
        vram_prepare(card_of(&model), frames);
        poison(vram_frame(card_of(&model), frames.start), frames.count * FRAME_SIZE);
    }
    driver_lock();
    return adopt(model);
}

void block_release(struct block *block)
{
    if (--block->references)
        return;
    vacate(block);
    LIST_REMOVE(block, link);
    free(block);
}

struct block_name block_name(const struct block *block)
{
    return (struct block_name){card_of(block), block->frames.items[0].start, block->label.serial};
}

/* Whether the named allocation still exists. Its label outlasts it, so this asks the locks too. */
static bool is_alive(struct block_name name)
{
    bool held = false;
    struct extents all = ledger_list(name.card, LEDGER_FRAMES);
    for (size_t i = 0; i < all.count; i++)
        held |= name.frame - all.items[i].start < all.items[i].count;
    extents_free(&all);
    return held && name.serial && board_frame(name.card, name.frame)->label.serial == name.serial;
}

CUresult block_open(struct block_name name, struct block **out)
{
    if (name.card >= settings.cards || name.frame >= card_frames() || !is_alive(name))
        return CUDA_ERROR_INVALID_VALUE;

    /* A process's locks do not count, so it must hold each allocation through one block only. */
    struct block *block;
    for (block = LIST_FIRST(&blocks); block; block = LIST_NEXT(block, link)) {
        if (block->label.serial == name.serial) {
            block->references++;
            *out = block;
            return CUDA_SUCCESS;
        }
    }

    struct block model = {.device = card_device(name.card), .label = board_frame(name.card, name.frame)->label};
    if (model.device < 0)
        return CUDA_ERROR_INVALID_DEVICE;
    if (model.label.vram != vram_identity()) {
        complain("cannot import memory: its bytes are in another IPC namespace, or went with the last CUDA process");
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    for (uint32_t i = 0, frame = name.frame; i < model.label.frames; i++, frame = board_frame(name.card, frame)->next)
        extents_add(&model.frames, frame, 1);
    if (!charge_join_frames(name.card, &model.frames) || !is_alive(name)) {
        vacate(&model);
        return CUDA_ERROR_INVALID_VALUE;
    }
    *out = adopt(model);
    return CUDA_SUCCESS;
}

int descriptor_create(void)
{
    return board_reopen(O_RDONLY);
}

void descriptor_hold(int fd, const struct block *block)
{
    charge_lend_frames(fd, card_of(block), &block->frames);
}

int block_export(const struct block *block)
{
    int fd = descriptor_create();
    if (fd < 0)
        return -1;
    struct block_name name = block_name(block);
    descriptor_hold(fd, block);
    lseek(fd, EXPORT_POSITION + name.card * card_frames() + name.frame, SEEK_SET);
    return fd;
}

CUresult block_import(int fd, struct block **block)
{
    struct stat file;
    if (fstat(fd, &file) < 0 || file.st_dev != board_file.st_dev || file.st_ino != board_file.st_ino)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t index = lseek(fd, 0, SEEK_CUR) - EXPORT_POSITION;
    if (index >= settings.cards * card_frames())
        return CUDA_ERROR_INVALID_VALUE;
    struct block_name name = {index / card_frames(), index % card_frames(), board->frames[index].label.serial};
    return block_open(name, block);
}

static void show(const struct view *view, int protection)
{
    const struct block *block = view->block;
    if (protection == PROT_NONE) {
        address_blank(view->base, block_size(block));
        return;
    }
    uintptr_t address = view->base;
    for (size_t i = 0; i < block->frames.count; i++) {
        vram_map(address, card_of(block), block->frames.items[i], protection);
        address += block->frames.items[i].count * FRAME_SIZE;
    }
}

void view_open(struct view *view, struct block *block, uintptr_t base)
{
    *view = (struct view){.block = block, .base = base, .protection = PROT_NONE};
    block->references++;
    LIST_INSERT_HEAD(&block->views, view, link);
}

void view_protect(struct view *view, int protection)
{
    if (protection != view->protection)
        show(view, protection);
    view->protection = protection;
}

void view_close(struct view *view)
{
    view_protect(view, PROT_NONE);
    LIST_REMOVE(view, link);
    block_release(view->block);
}

bool view_create(struct view *view, CUdevice device, size_t size, struct label traits)
{
    struct block *block = block_create(device, size, traits);
    if (!block)
        return false;
    uintptr_t base = address_reserve(block_size(block), FRAME_SIZE, 0);
    if (base) {
        view_open(view, block, base);
        view_protect(view, PROT_READ | PROT_WRITE);
    }
    block_release(block);
    return base;
}

void view_destroy(struct view *view)
{
    size_t size = block_size(view->block);
    view_close(view);
    munmap((void *)view->base, size);
}

/* The real checkpoint reaches about the speed of a pageable copy. */
static void transfer(const struct block *block, enum direction direction)
{
    unsigned card = card_of(block);
    char *host = block->saved;
    for (size_t i = 0; i < block->frames.count; i++) {
        struct extent frames = block->frames.items[i];
        char *device = vram_frame(card, frames.start);
        size_t size = frames.count * FRAME_SIZE;
        if (direction == TO_HOST) {
            link_copy(card, TO_HOST, false, host, device, size);
        } else {
            vram_prepare(card, frames);
            link_copy(card, TO_DEVICE, false, device, host, size);
        }
        host += size;
    }
}

static void forget_saved(void)
{
    for (struct block *block = LIST_FIRST(&blocks); block; block = LIST_NEXT(block, link)) {
        if (block->saved)
            munmap(block->saved, block_size(block));
        block->saved = NULL;
    }
}

bool blocks_save(void)
{
    for (struct block *block = LIST_FIRST(&blocks); block; block = LIST_NEXT(block, link)) {
        block->saved = (char *)address_reserve(block_size(block), FRAME_SIZE, 0);
        if (!block->saved || mprotect(block->saved, block_size(block), PROT_READ | PROT_WRITE) < 0) {
            forget_saved();
            return false;
        }
        madvise(block->saved, block_size(block), MADV_HUGEPAGE);
        transfer(block, TO_HOST);
    }
    return true;
}

void blocks_evict(void)
{
    for (struct block *block = LIST_FIRST(&blocks); block; block = LIST_NEXT(block, link)) {
        for (struct view *view = LIST_FIRST(&block->views); view; view = LIST_NEXT(view, link))
            show(view, PROT_NONE);
        vacate(block);
    }
}

bool blocks_place(void)
{
    for (struct block *block = LIST_FIRST(&blocks); block; block = LIST_NEXT(block, link)) {
        if (!place(block)) {
            blocks_evict();
            return false;
        }
    }
    return true;
}

void blocks_refill(void)
{
    for (struct block *block = LIST_FIRST(&blocks); block; block = LIST_NEXT(block, link)) {
        transfer(block, TO_DEVICE);
        for (struct view *view = LIST_FIRST(&block->views); view; view = LIST_NEXT(view, link))
            show(view, view->protection);
    }
    forget_saved();
}

#include "daemon/visible.h"

/* The entry of `now` that stands where `entry` does in `placed`. Empty if there is none. */
static struct span counterpart(struct span entry, struct span placed, struct span now)
{
    while (placed.size) {
        struct span successor = span_take(&now, ',');
        if (span_same(span_take(&placed, ','), entry))
            return successor;
    }
    return span_of("");
}

static bool follow_placing(const struct visibility *visibility, struct span now, struct buffer *visible)
{
    for (struct span rest = span_of(visibility->visible); rest.size;) {
        struct span entry = counterpart(span_trim(span_take(&rest, ',')), span_of(visibility->placed), now);
        if (!entry.size)
            return false;
        buffer_printf(visible, "%s%.*s", visible->size ? "," : "", SPAN_ARGUMENTS(entry));
    }
    return true;
}

/* By default CUDA numbers the fastest GPU first. */
static bool indexes_are_ours(const struct visibility *visibility)
{
    bool alike = true, mig = false;
    for (size_t gpu = 0; gpu < node.cards.count; gpu++) {
        alike &= strcmp(node.cards.items[gpu].name, node.cards.items[0].name) == 0;
        mig |= node.cards.items[gpu].mig;
    }
    return !mig && (alike || visibility->pci_order);
}

static void add_moved(const struct workload *workload, size_t gpu, struct buffer *visible)
{
    buffer_printf(visible, "%s%s", visible->size ? "," : "", node.cards.items[workload->moved.to[gpu]].uuid);
}

/* For GPUs that the program or its user chose. */
static bool follow_moves(const struct workload *workload, const struct visibility *visibility, struct buffer *visible)
{
    bool by_index = indexes_are_ours(visibility);
    for (size_t gpu = 0; visibility->unrestricted && by_index && gpu < node.cards.count; gpu++)
        add_moved(workload, gpu, visible);
    for (struct span rest = span_of(visibility->visible); rest.size;) {
        struct span entry = span_trim(span_take(&rest, ','));
        int gpu = cards_lookup(&node.cards, entry);
        /* As CUDA's own reading does, the list ends at an entry that names no GPU. */
        if (gpu == NO_GPU)
            break;
        if (!by_index && !span_starts_like(entry, "GPU-"))
            return false;
        add_moved(workload, (size_t)gpu, visible);
    }
    return visible->size;
}

void visible_update(struct workload *workload, struct visibility *visibility)
{
    visibility->visible[GPU_LIST_SIZE - 1] = visibility->placed[GPU_LIST_SIZE - 1] = '\0';
    AUTO(buffer_free) struct buffer now = {0};
    AUTO(buffer_free) struct buffer visible = {0};
    if (*visibility->placed)
        placing_settle(workload, &now);
    if (now.size && !visibility->unrestricted && follow_placing(visibility, buffer_span(&now), &visible)) {
        snprintf(visibility->placed, GPU_LIST_SIZE, "%s", buffer_string(&now));
    } else {
        visible.size = 0;
        if (!gpu_map_moves(&workload->moved) || !follow_moves(workload, visibility, &visible))
            return;
    }
    visibility->unrestricted = false;
    snprintf(visibility->visible, GPU_LIST_SIZE, "%s", buffer_string(&visible));
}

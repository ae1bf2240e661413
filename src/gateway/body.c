#include "gateway/body.h"

#include "base/units.h"
#include "gateway/descriptors.h"
#include "gateway/gateway.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#define LARGEST_IN_MEMORY MIB
#define ALL_IN_MEMORY (64 * MIB)
#define ALWAYS_IN_MEMORY (16 * KIB)
#define CHECK_INTERVAL (8 * MIB)

struct piece {
    uint64_t start, size;
    bool inserted;
};

static uint64_t in_memory;

static int check_room(uint64_t size, struct error *err)
{
    struct statvfs disk;
    if (statvfs(gateway.settings.spool_dir, &disk) < 0)
        return error_errno(err, "cannot keep a large body in spool_dir");
    uint64_t room = excess(disk.f_bavail * disk.f_frsize, lesser(disk.f_blocks * disk.f_frsize / 32, GIB));
    return size > room
               ? error_set(err, ENOSPC, "the body does not fit in spool_dir, which has %s to spare", size_text(room))
               : 0;
}

static int check_size(uint64_t size, struct error *err)
{
    if (size > gateway.settings.max_body)
        return error_set(err, EFBIG, "the body is larger than %s, which is max_body",
                         size_text(gateway.settings.max_body));
    return 0;
}

int body_expect(uint64_t size, struct error *err)
{
    return check_size(size, err) < 0 ? -1 : size > LARGEST_IN_MEMORY ? check_room(size, err) : 0;
}

static int spool(struct body *body, struct span bytes, struct error *err)
{
    if (body->size + bytes.size > body->checked_to) {
        if (check_room(bytes.size, err) < 0)
            return -1;
        body->checked_to = body->size + CHECK_INTERVAL;
    }
    for (ssize_t count; bytes.size; bytes = span_from(bytes, (size_t)count))
        if ((count = write(body->file, bytes.bytes, bytes.size)) < 0)
            return error_errno(err, "cannot keep a large body in spool_dir");
    return 0;
}

static void free_memory(struct body *body)
{
    in_memory -= body->memory.size;
    buffer_free(&body->memory);
}

static int move_to_file(struct body *body, struct error *err)
{
    AUTO(buffer_free) struct buffer path = {0};
    if (!descriptor_available(FOR_BODY))
        return error_set(err, EMFILE, "cannot take a large body now: the daemon is short of descriptors");
    buffer_printf(&path, "%s/gpudoze-body-XXXXXX", gateway.settings.spool_dir);
    if ((body->file = mkostemp(buffer_string(&path), O_CLOEXEC)) < 0)
        return error_errno(err, "cannot keep a large body in spool_dir");
    unlink(path.bytes);
    descriptor_note_open();
    body->spooled = true;
    int result = spool(body, buffer_span(&body->memory), err);
    free_memory(body);
    return result;
}

int body_add(struct body *body, struct span bytes, struct error *err)
{
    uint64_t size = body->size + bytes.size;
    bool fits = size <= ALWAYS_IN_MEMORY || (size <= LARGEST_IN_MEMORY && in_memory + bytes.size <= ALL_IN_MEMORY);
    if (check_size(size, err) < 0 || (!fits && !body->spooled && move_to_file(body, err) < 0) ||
        (body->spooled && spool(body, bytes, err) < 0))
        return -1;
    if (!body->spooled) {
        buffer_add(&body->memory, bytes);
        in_memory += bytes.size;
    }
    body->size = size;
    return 0;
}

void body_free(struct body *body)
{
    free_memory(body);
    buffer_free(&body->pieces);
    buffer_free(&body->inserted);
    if (body->spooled)
        descriptor_close(&body->file);
    *body = (struct body){0};
}

static bool copy_received(const struct body *body, uint64_t start, size_t size, struct buffer *out)
{
    if (body->spooled)
        return pread(body->file, buffer_extend(out, size), size, (off_t)start) == (ssize_t)size;
    buffer_add(out, (struct span){buffer_span(&body->memory).bytes + start, size});
    return true;
}

struct span body_view(const struct body *body, uint64_t start, uint64_t end, struct buffer *space)
{
    if (!body->spooled)
        return (struct span){buffer_span(&body->memory).bytes + start, end - start};
    space->size = 0;
    return copy_received(body, start, end - start, space) ? buffer_span(space) : span_of("");
}

void body_keep(struct body *body, uint64_t start, uint64_t end)
{
    *BUFFER_PUSH(&body->pieces, struct piece) = (struct piece){start, end - start, false};
    body->edited_size += end - start;
}

void body_insert(struct body *body, struct span text)
{
    *BUFFER_PUSH(&body->pieces, struct piece) = (struct piece){body->inserted.size, text.size, true};
    buffer_add(&body->inserted, text);
    body->edited_size += text.size;
}

bool body_copy(const struct body *body, uint64_t offset, size_t most, struct buffer *out)
{
    if (!body->pieces.size)
        return copy_received(body, offset, lesser(most, excess(body->size, offset)), out);
    for (size_t i = 0; most && i < BUFFER_COUNT(&body->pieces, struct piece); i++) {
        const struct piece *piece = BUFFER_ITEMS(&body->pieces, struct piece) + i;
        size_t size = lesser(most, excess(piece->size, offset));
        if (size && piece->inserted)
            buffer_add(out, (struct span){body->inserted.bytes + piece->start + offset, size});
        else if (size && !copy_received(body, piece->start + offset, size, out))
            return false;
        most -= size;
        offset = excess(offset, piece->size);
    }
    return true;
}

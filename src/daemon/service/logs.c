#include "daemon/service/logs.h"

#include "base/install.h"
#include "wire/keeper.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <xxhash.h>

#define TAIL_BYTES 800
#define TAIL_LINES 6

void log_name(const char *service, char name[static SPEC_NAME_SIZE])
{
    char flat[SPEC_NAME_SIZE], plain[SPEC_NAME_SIZE];
    snprintf(flat, sizeof flat, "%s", service);
    for (char *slash; (slash = strchr(flat, '/'));)
        *slash = '_';
    spec_name_from(flat, plain);
    /* The hash keeps apart the names that differ only in what has been cut or replaced. */
    if (spec_name_valid(service))
        snprintf(name, SPEC_NAME_SIZE, "%s", service);
    else
        snprintf(name, SPEC_NAME_SIZE, "%.45s.%06x", plain, (unsigned)XXH32(service, strlen(service), 0) >> 8);
}

const char *log_path(const char *name, char path[static PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/logs/%s.log", install_dir(), name);
    return path;
}

int log_open(const char *name, struct error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/logs", install_dir());
    mkdir(path, 0700);
    int fd = open(log_path(name, path), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
    return fd < 0 ? error_errno(err, "cannot write %s", path) : fd;
}

uint64_t log_size(const char *name)
{
    struct stat file;
    return stat(log_path(name, (char[PATH_MAX]){0}), &file) == 0 ? (uint64_t)file.st_size : 0;
}

/* On one line, without the colours that servers like. */
static void add_flat(struct span text, struct buffer *out)
{
    bool in_escape = false, gap = false;
    for (size_t i = 0, start = out->size; i < text.size; i++) {
        unsigned char c = (unsigned char)text.bytes[i];
        if (in_escape || c == 0x1b) {
            in_escape = c < '@' || c == '[';
        } else if (c == '\n' || c == '\r') {
            gap = out->size > start;
        } else {
            buffer_text(out, gap ? " | " : "");
            *buffer_extend(out, 1) = (char)(c < ' ' || c == 0x7f ? ' ' : c);
            gap = false;
        }
    }
}

void log_explain(const char *name, uint64_t start, const char *reason, struct buffer *out)
{
    AUTO(fd_close) int fd = open(log_path(name, (char[PATH_MAX]){0}), O_RDONLY | O_CLOEXEC);
    log_explain_file(fd, start, reason, out);
}

void log_explain_file(int fd, uint64_t start, const char *reason, struct buffer *out)
{
    char bytes[TAIL_BYTES];
    struct stat file;
    uint64_t end = fd >= 0 && fstat(fd, &file) == 0 ? (uint64_t)file.st_size : 0;
    /* Someone may have emptied it. */
    ssize_t size = pread(fd, bytes, sizeof bytes, (off_t)greater(start <= end ? start : 0, excess(end, sizeof bytes)));
    struct span tail = {bytes, size < 0 ? 0 : (size_t)size};
    const char *verdict = reason ? NULL : memmem(tail.bytes, tail.size, KEEPER_SAYS, strlen(KEEPER_SAYS));
    buffer_text(out, reason ? reason : verdict ? "it " : "its keeper was killed");
    if (verdict) {
        add_flat(span_from(tail, (size_t)(verdict - bytes) + strlen(KEEPER_SAYS)), out);
        tail.size = (size_t)(verdict - bytes);
    }
    size_t first = tail.size;
    for (unsigned lines = 0; first && (lines += bytes[first - 1] == '\n') <= TAIL_LINES;)
        first--;
    buffer_text(out, first < tail.size ? "; its log ends: " : "");
    add_flat(span_from(tail, first), out);
}

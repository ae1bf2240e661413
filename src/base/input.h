/*
 * A text file or standard input, read by lines or by blocks in constant memory.
 *
 * Text comes out as UTF-8 without a byte-order mark, also where the file is UTF-16. A file that gzip, zstd, xz or bzip2
 * has packed is unpacked by that program.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <iconv.h>

/* The one binary format that is let through. */
#define SQLITE_MARK "SQLite format 3"

#define INPUT_LONGEST_LINE MIB

/* How many bytes past the text may be read, so that scans can take long strides. */
#define INPUT_SLACK 16

struct progress {
    /* In bytes, after each block. `total` is 0 where it is unknown. */
    void (*tell)(void *context, const char *name, uint64_t done, uint64_t total);
    void *context;
};

struct input {
    char *name;         /* for messages: the path, or "standard input" */
    struct buffer text; /* a '\n' follows it, so that scans need no other bound */
    size_t at;          /* how much of it has been taken */
    uint64_t line;      /* the number of the last that input_line() gave */
    bool ended;         /* nothing follows `text` */
    struct progress progress;

    int fd;
    int packed; /* the file, while `fd` is a pipe from the unpacker */
    pid_t unpacker;
    const char *program;
    uint64_t done, total;
    char newline;
    iconv_t decoder;         /* NULL for UTF-8 */
    struct buffer undecoded; /* the part of a character that a block ended in */
};

/* The path "-" is standard input. Reads the first 128 KiB, and fails if they are empty or not text. */
int input_open(const char *path, struct input **out, struct error *err);

/* The same for a copy of what is in memory. */
int input_of_text(const char *name, struct span text, struct input **out, struct error *err);

/* Takes NULL. */
void input_close(struct input **input);

/* What has been read but not taken. */
static inline struct span input_ahead(const struct input *input)
{
    return span_from(buffer_span(&input->text), input->at);
}

/* Drops what has been taken, and reads a block more. */
int input_refill(struct input *input, struct error *err);

/*
 * 1 for a line, 0 at the end. It lasts until the next call, may be changed in place, and is followed by the '\r' or
 * '\n' that is no part of it. A line over INPUT_LONGEST_LINE comes in pieces.
 */
int input_line(struct input *input, struct span *line, struct error *err);

/* The same for all that has been read, wherever that ends. */
int input_block(struct input *input, struct span *block, struct error *err);

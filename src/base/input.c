#include "base/input.h"

#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define BLOCK (128 * KIB)
#define UTF8_BOM "\xef\xbb\xbf"

/* Further on, a NUL is what a crash leaves in a log. */
#define BINARY_WITHIN 256

static const char *find_unpacker(struct span head)
{
    static const char *const marks[][2] = {
        {"\x1f\x8b", "gzip"}, {"\x28\xb5\x2f\xfd", "zstd"}, {"\3757zXZ", "xz"}, {"BZh", "bzip2"}};
    for (size_t i = 0; i < COUNT(marks); i++)
        if (span_starts(head, marks[i][0]))
            return marks[i][1];
    return NULL;
}

static int start_unpacker(struct input *input, const char *program, struct error *err)
{
    if (!input->total || lseek(input->fd, -(off_t)input->done, SEEK_CUR) < 0)
        return error_set(err, EILSEQ, "%s is packed; pipe it through '%s -dc'", input->name, program);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "cannot unpack %s", input->name);
    AUTO(fd_close) int unpacked = ends[1];
    AUTO(fd_close) int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    input->packed = input->fd;
    input->fd = ends[0];
    input->program = program;
    input->text.size = 0;
    input->ended = false;
    struct spawn spawn = {(char *[]){(char *)program, "-dc", NULL}, .stdio = {input->packed, unpacked, nowhere}};
    if (process_spawn(&spawn, &input->unpacker, err) < 0)
        return error_wrap(err, "%s is packed, so install %s", input->name, program);
    return 0;
}

static bool reap_unpacker(struct input *input)
{
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(input->unpacker, &status, 0));
    input->unpacker = 0;
    return status == 0;
}

static int read_block(struct input *input, struct buffer *into, struct error *err)
{
    char *block = buffer_extend(into, BLOCK);
    size_t filled = 0;
    while (filled < BLOCK && !input->ended) {
        ssize_t size = TEMP_FAILURE_RETRY(read(input->fd, block + filled, BLOCK - filled));
        if (size < 0)
            return error_errno(err, "cannot read %s", input->name);
        filled += (size_t)size;
        input->ended = size == 0;
    }
    into->size -= BLOCK - filled;
    input->done = input->packed < 0 ? input->done + filled : (uint64_t)lseek(input->packed, 0, SEEK_CUR);
    if (input->ended && input->unpacker && !reap_unpacker(input))
        return error_set(err, EIO, "%s is cut short or damaged; to read what is left, pipe it through '%s -dc'",
                         input->name, input->program);
    return 0;
}

static int decode(struct input *input, struct error *err)
{
    size_t left = input->undecoded.size, room = 2 * left;
    char *from = input->undecoded.bytes, *to = buffer_extend(&input->text, room);
    bool failed = iconv(input->decoder, &from, &left, &to, &room) == (size_t)-1 && (errno != EINVAL || input->ended);
    input->text.size -= room;
    buffer_drop(&input->undecoded, input->undecoded.size - left);
    return failed ? error_set(err, EILSEQ, "%s is not valid UTF-16; save it as UTF-8", input->name) : 0;
}

int input_refill(struct input *input, struct error *err)
{
    buffer_drop(&input->text, input->at);
    input->at = 0;
    if (read_block(input, input->decoder ? &input->undecoded : &input->text, err) < 0 ||
        (input->decoder && decode(input, err) < 0))
        return -1;
    memset(buffer_extend(&input->text, INPUT_SLACK), '\n', INPUT_SLACK);
    input->text.size -= INPUT_SLACK;
    if (input->progress.tell)
        input->progress.tell(input->progress.context, input->name, input->done, input->total);
    return 0;
}

/* A log that is truncated under its writer, as by logrotate's copytruncate, begins with a hole. */
static int skip_hole(struct input *input, struct error *err)
{
    while (input->total && input->at < input->text.size && !input->text.bytes[input->at]) {
        while (input->at < input->text.size && !input->text.bytes[input->at])
            input->at++;
        if (input_refill(input, err) < 0)
            return -1;
    }
    return 0;
}

static int read_head(struct input *input, struct error *err)
{
    if (input_refill(input, err) < 0 || skip_hole(input, err) < 0)
        return -1;
    const char *program = find_unpacker(input_ahead(input));
    if (program && (start_unpacker(input, program, err) < 0 || input_refill(input, err) < 0))
        return -1;
    if (span_starts(input_ahead(input), "\xff\xfe") || span_starts(input_ahead(input), "\xfe\xff")) {
        iconv_t decoder = iconv_open("UTF-8", "UTF-16");
        if ((intptr_t)decoder == -1)
            return error_errno(err, "cannot read UTF-16; save %s as UTF-8", input->name);
        input->decoder = decoder;
        input->undecoded = input->text;
        input->text = (struct buffer){0};
        if (input_refill(input, err) < 0)
            return -1;
    }
    struct span head = input_ahead(input);
    if (memchr(head.bytes, '\0', lesser(head.size, BINARY_WITHIN)) && !span_starts(head, SQLITE_MARK))
        return error_set(err, EILSEQ, "%s is not text; unpack it, or save it as CSV in UTF-8", input->name);
    input->newline = !memchr(head.bytes, '\n', head.size) && memchr(head.bytes, '\r', head.size) ? '\r' : '\n';
    input->at = span_starts(head, UTF8_BOM) ? strlen(UTF8_BOM) : 0;
    return head.size > input->at ? 0 : error_set(err, ENODATA, "%s is empty", input->name);
}

static struct input *input_create(const char *name)
{
    struct input *input = must_calloc(1, sizeof *input);
    *input = (struct input){.name = strdup(name), .fd = -1, .packed = -1};
    if (!input->name)
        abort();
    return input;
}

int input_open(const char *path, struct input **out, struct error *err)
{
    bool piped = strcmp(path, "-") == 0;
    AUTO(input_close) struct input *input = input_create(piped ? "standard input" : path);
    input->fd = piped ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (input->fd < 0 || fstat(input->fd, &status) < 0)
        return error_errno(err, "cannot open %s", input->name);
    input->total = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    if (read_head(input, err) < 0)
        return -1;
    *out = STEAL(input);
    return 0;
}

int input_of_text(const char *name, struct span text, struct input **out, struct error *err)
{
    AUTO(input_close) struct input *input = input_create(name);
    buffer_add(&input->text, text);
    input->ended = true;
    if (read_head(input, err) < 0)
        return -1;
    *out = STEAL(input);
    return 0;
}

void input_close(struct input **ending)
{
    struct input *input = STEAL(*ending);
    if (!input)
        return;
    fd_close(&input->fd);
    fd_close(&input->packed);
    if (input->unpacker && kill(input->unpacker, SIGKILL) == 0)
        reap_unpacker(input);
    if (input->decoder)
        iconv_close(input->decoder);
    buffer_free(&input->undecoded);
    buffer_free(&input->text);
    free(input->name);
    free(input);
}

int input_line(struct input *input, struct span *line, struct error *err)
{
    for (;;) {
        struct span ahead = input_ahead(input);
        const char *end = memchr(ahead.bytes, input->newline, ahead.size);
        if (end || input->ended || ahead.size > INPUT_LONGEST_LINE) {
            size_t size = end ? (size_t)(end - ahead.bytes) : ahead.size;
            input->at += size + (end != NULL);
            input->line += end || (input->ended && size);
            while (size && ahead.bytes[size - 1] == '\r')
                size--;
            *line = (struct span){ahead.bytes, size};
            return ahead.size > 0;
        }
        if (input_refill(input, err) < 0)
            return -1;
    }
}

int input_block(struct input *input, struct span *block, struct error *err)
{
    if (input->at == input->text.size && input_refill(input, err) < 0)
        return -1;
    *block = input_ahead(input);
    input->at = input->text.size;
    return block->size > 0;
}

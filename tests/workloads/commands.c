#include "commands.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "load.h"
#include "pool.h"
#include "queries.h"
#include "style.h"

enum { MAX_ARGUMENTS = 4, MAX_CAPTURED = 16 };

char **program_arguments;

/* A command's arguments, by position. Those left out are "" and 0. */
struct call {
    const char *words[MAX_ARGUMENTS];
    uint64_t numbers[MAX_ARGUMENTS];
    struct buffer *buffer;
};

static struct {
    bool capturing;
    CUgraphExec exec;
    struct {
        struct span span;
        uint64_t amount;
    } adds[MAX_CAPTURED];
    size_t count;
} graph;

/* Pinned host memory that the long kernel watches. */
static volatile uint64_t *kernel_may_end;

static bool run_init(const struct call *call)
{
    (void)call;
    say("pid=%d", getpid());
    return true;
}

static bool run_gpu(const struct call *call)
{
    return gpu_choose(call->numbers[0], !strcmp(call->words[1], "created")) && gpu_enter();
}

static bool run_peer(const struct call *call)
{
    return gpu_set_peer(call->numbers[0], strcmp(call->words[1], "off") != 0);
}

static bool run_switch(const struct call *call)
{
    (void)call;
    return gpu_switch_stream();
}

static bool run_reset(const struct call *call)
{
    (void)call;
    buffers_drop_with_context();
    kernel_may_end = NULL;
    return gpu_reset();
}

static bool run_alloc(const struct call *call)
{
    return buffer_allocate(call->words[0], call->words[1], call->numbers[2]);
}

static bool run_free(const struct call *call)
{
    return buffer_free(call->buffer);
}

static bool run_free_at(const struct call *call)
{
    return CU(cuMemFree, call->numbers[0]);
}

static bool run_address(const struct call *call)
{
    say("address=%llu", call->buffer->address);
    return true;
}

static bool run_fill(const struct call *call)
{
    return buffer_fill(call->buffer, call->words[1], call->numbers[2]);
}

static bool run_expect(const struct call *call)
{
    return buffer_expect(call->buffer, call->words[1], call->numbers[2]);
}

static bool queue_add(const struct call *call, bool on_copy)
{
    uint64_t amount = call->numbers[1], offset = call->numbers[2], size = call->numbers[3];
    if (offset % BLOCK_BYTES || size % BLOCK_BYTES || offset >= call->buffer->size)
        return FAIL("the range must start in the buffer and be made of %d-byte blocks", BLOCK_BYTES);
    if (graph.capturing && graph.count == MAX_CAPTURED)
        return FAIL("a graph holds %d launches at most", MAX_CAPTURED);
    uint64_t blocks = size ? size / BLOCK_BYTES : buffer_blocks(call->buffer);
    struct span span = buffer_span(call->buffer, offset / BLOCK_BYTES, blocks);
    if (!(on_copy ? pool_queue_add(span, amount) : span_queue_add(span, gpu->stream, amount)))
        return false;
    if (graph.capturing) {
        graph.adds[graph.count].span = span;
        graph.adds[graph.count++].amount = amount;
    } else {
        span_expect_add(span, amount);
    }
    return true;
}

static bool run_add(const struct call *call)
{
    return queue_add(call, false);
}

static bool run_add_on_copy(const struct call *call)
{
    return queue_add(call, true);
}

static bool run_copy(const struct call *call)
{
    const struct buffer *from = buffer_find(call->words[1]);
    return from && buffer_copy(call->buffer, from, call->words[2]);
}

static bool run_swap(const struct call *call)
{
    return buffer_swap(call->buffer, call->numbers[1], call->numbers[2]);
}

static bool run_pool(const struct call *call)
{
    const char *verb = call->words[0];
    if (!strcmp(verb, "create"))
        return pool_create();
    if (!strcmp(verb, "destroy"))
        return pool_destroy();
    if (!strcmp(verb, "trim"))
        return pool_trim();
    if (!strcmp(verb, "keep"))
        return pool_set_threshold(call->numbers[1]);
    if (!strcmp(verb, "reach"))
        return pool_open_to_us(call->numbers[1]);
    return *verb ? FAIL("unknown verb '%s'", verb) : pool_describe();
}

static bool run_flip(const struct call *call)
{
    return buffer_flip(call->buffer, call->numbers[1]);
}

static bool run_verify(const struct call *call)
{
    uint64_t bytes = 0;
    for (struct buffer *buffer = buffers; buffer < buffers + MAX_BUFFERS; buffer++) {
        if (call->buffer ? buffer != call->buffer : buffer->content == CONTENT_UNDEFINED)
            continue;
        if (!span_verify(buffer_span(buffer, 0, buffer_blocks(buffer)), gpu->stream))
            return false;
        bytes += buffer->size;
    }
    say("bytes=%" PRIu64, bytes);
    return bytes || FAIL("there is nothing to verify");
}

static bool run_sync(const struct call *call)
{
    (void)call;
    return CU(cuCtxSynchronize);
}

static bool run_pointer(const struct call *call)
{
    return query_pointer(call->buffer, call->numbers[1]);
}

static bool run_meminfo(const struct call *call)
{
    (void)call;
    return query_memory();
}

static bool run_nvml(const struct call *call)
{
    (void)call;
    return query_nvml();
}

static bool run_count(const struct call *call)
{
    (void)call;
    return query_count();
}

static bool run_poll(const struct call *call)
{
    (void)call;
    return query_poll();
}

static bool run_capture(const struct call *call)
{
    bool relaxed = !strcmp(call->words[0], "relaxed");
    graph.count = 0;
    graph.capturing =
        CU(cuStreamBeginCapture, gpu->stream, relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED : CU_STREAM_CAPTURE_MODE_GLOBAL);
    return graph.capturing;
}

static bool run_end_capture(const struct call *call)
{
    (void)call;
    CUgraph captured;
    graph.capturing = false;
    return CU(cuStreamEndCapture, gpu->stream, &captured) &&
           CU(cuGraphInstantiateWithFlags, &graph.exec, captured, 0) && CU(cuGraphDestroy, captured);
}

static bool run_replay(const struct call *call)
{
    (void)call;
    if (!CU(cuGraphLaunch, graph.exec, gpu->stream))
        return false;
    for (size_t i = 0; i < graph.count; i++)
        span_expect_add(graph.adds[i].span, graph.adds[i].amount);
    return true;
}

static bool run_long_kernel(const struct call *call)
{
    (void)call;
    if (!kernel_may_end &&
        !CU(cuMemHostAlloc, (void **)&kernel_may_end, sizeof *kernel_may_end, CU_MEMHOSTALLOC_DEVICEMAP))
        return false;
    *kernel_may_end = 0;
    CUdeviceptr address;
    return CU(cuMemHostGetDevicePointer, &address, (void *)kernel_may_end, 0) &&
           kernel_launch(KERNEL_WAIT, gpu->stream, address, sizeof *kernel_may_end, 1);
}

static bool run_end_kernel(const struct call *call)
{
    (void)call;
    if (!kernel_may_end)
        return FAIL("no long kernel was started");
    *kernel_may_end = 1;
    return true;
}

static bool run_load(const struct call *call)
{
    return load_start(call->numbers[0]);
}

static bool run_progress(const struct call *call)
{
    (void)call;
    uint64_t rounds;
    if (!load_progress(&rounds))
        return false;
    say("rounds=%" PRIu64, rounds);
    return true;
}

static bool run_end_load(const struct call *call)
{
    return load_stop() && run_progress(call);
}

static bool run_share(const struct call *call)
{
    return buffer_share(call->buffer, (int)call->numbers[1]);
}

static bool run_accept(const struct call *call)
{
    return buffer_accept(call->words[0], (int)call->numbers[1]);
}

static bool run_rdma(const struct call *call)
{
    /* The descriptor stays open, as a network card's registration would. */
    int fd;
    return CU(cuMemGetHandleForAddressRange, &fd, call->buffer->address, call->buffer->size,
              CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
}

static bool run_future(const struct call *call)
{
    /* It fills with the sum of its arguments, which are many so that the stack and a float register carry some. */
    CUresult (*fill)(CUdeviceptr, size_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, float) =
        driver_future_function();
    if (!fill)
        return FAIL("the driver has no cuSimFutureFill by this route");
    size_t words = call->buffer->size / sizeof(uint32_t);
    return driver_succeeded(fill(call->buffer->address, words, 1, 2, 4, 8, 16, 32, 64), "cuSimFutureFill") &&
           CU(cuCtxSynchronize) && buffer_expect(call->buffer, "constant", 127);
}

/* Like a program that closes descriptors which are not its own, and then goes on opening files. */
static bool run_reopen(const struct call *call)
{
    enum { FILES = 32 };
    bool ok = close((int)call->numbers[0]) == 0;
    for (int i = 0; ok && i < FILES; i++)
        ok = open(call->words[1], O_RDWR | O_CREAT | O_CLOEXEC, 0600) >= 0;
    return ok || FAIL("cannot reopen: %m");
}

static bool in_forked_child;

/* The leak checker asks. In a child it would report the lost threads' memory, or wait for ever for their locks. */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
    return in_forked_child;
}

/* Like a DataLoader worker: it inherits everything, never uses CUDA, and does not outlive its parent. */
static bool run_fork(const struct call *call)
{
    bool stays = strcmp(call->words[0], "exit") != 0;
    pid_t parent = getpid(), child = fork();
    if (child < 0)
        return FAIL("cannot fork: %m");
    if (child == 0) {
        in_forked_child = true;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        while (stays && getppid() == parent)
            pause();
        exit(0); /* not _exit: whatever runs at exit must not disturb the parent */
    }
    say("pid=%d", child);
    return true;
}

static bool run_exec(const struct call *call)
{
    (void)call;
    outcome_print();
    execv("/proc/self/exe", program_arguments);
    perror("exec");
    exit(1);
}

enum {
    NO_CUDA = 1, /* needs no context */
    IN_LOAD = 2, /* safe while the load's threads run */
};

static const struct command {
    const char *name;
    const char *kinds; /* a letter for each argument: buffer, number or word; a capital if it may be left out */
    const char *help;
    bool (*run)(const struct call *call);
    int flags;
} commands[] = {
    {"pid", "", ": say the PID, without using CUDA", run_init, NO_CUDA | IN_LOAD},
    {"count", "", ": say how many GPUs it sees, without making a context", run_count, NO_CUDA},
    {"init", "", ": make the context, as any CUDA command would", run_init, IN_LOAD},
    {"gpu", "nW", "INDEX [created]: use this GPU, by its primary context or a created one", run_gpu, NO_CUDA},
    {"peer", "nW", "INDEX [off]: enable access to that GPU's memory, or disable it", run_peer, 0},
    {"switch", "", ": use the other of two streams", run_switch, 0},
    {"reset", "", ": reset or destroy the context", run_reset, 0},
    {"alloc", "wwn", "NAME plain|pitch|managed|pool|queued|expandable|released|single|aliased|shareable SIZE",
     run_alloc, 0},
    {"free", "b", "NAME", run_free, 0},
    {"free-at", "n", "ADDRESS: pass any address to cuMemFree", run_free_at, 0},
    {"address", "b", "NAME", run_address, NO_CUDA},
    {"fill", "bwn", "NAME seed|bf16|fp16|constant VALUE", run_fill, 0},
    {"expect", "bwn", "NAME seed|bf16|fp16|constant VALUE: change only the model", run_expect, NO_CUDA},
    {"add", "bnNN", "NAME AMOUNT [OFFSET [SIZE]]: queue a kernel that adds to each word", run_add, 0},
    {"add-on-copy", "bnNN", "NAME AMOUNT [OFFSET [SIZE]]: the same, in memory from the pool", run_add_on_copy, 0},
    {"flip", "bn", "NAME BIT", run_flip, 0},
    {"swap", "bnn", "NAME INDEX INDEX: exchange two 64-bit words", run_swap, 0},
    {"copy", "bww", "TO FROM unified|device|unified-async|device-async", run_copy, 0},
    {"pool", "WN", "[create|destroy|trim|keep BYTES|reach GPU]: with no verb, say its attributes", run_pool, 0},
    {"verify", "B", "[NAME]: compare every byte with the model", run_verify, 0},
    {"sync", "", ": wait for the context's work", run_sync, IN_LOAD},
    {"pointer", "bN", "NAME [OFFSET]: ask about an address", run_pointer, IN_LOAD},
    {"meminfo", "", ": ask the driver for free and total memory", run_meminfo, IN_LOAD},
    {"nvml", "", ": ask NVML for the same", run_nvml, NO_CUDA | IN_LOAD},
    {"poll", "", ": make the harmless calls of an event loop", run_poll, IN_LOAD},
    {"capture", "W", "[relaxed]: start capturing 'add' commands into a graph", run_capture, 0},
    {"end-capture", "", "", run_end_capture, 0},
    {"replay", "", ": queue the graph", run_replay, 0},
    {"long-kernel", "", ": queue a kernel that runs until 'end-kernel'", run_long_kernel, 0},
    {"end-kernel", "", ": without using CUDA", run_end_kernel, NO_CUDA | IN_LOAD},
    {"load", "n", "THREADS: keep changing and checking every filled buffer", run_load, 0},
    {"progress", "", ": say the slowest thread's rounds, without using CUDA", run_progress, NO_CUDA | IN_LOAD},
    {"end-load", "", "", run_end_load, NO_CUDA | IN_LOAD},
    {"share", "bn", "NAME FD: send memory over a Unix socket", run_share, 0},
    {"accept", "wn", "NAME FD: map what another process shared", run_accept, 0},
    {"rdma", "b", "NAME: hand the memory to a network card", run_rdma, 0},
    {"future", "b", "NAME: fill by a function that only the simulator has", run_future, 0},
    {"reopen", "nw", "FD PATH: close a descriptor, then open a file many times", run_reopen, NO_CUDA},
    {"fork", "W", "[exit]: start a child that does not use CUDA, and stays or exits", run_fork, NO_CUDA | IN_LOAD},
    {"exec", "", ": start this program afresh in the same process", run_exec, NO_CUDA | IN_LOAD},
};

static bool parse_arguments(const struct command *entry, char **rest, struct call *call)
{
    for (size_t i = 0; entry->kinds[i]; i++) {
        char kind = entry->kinds[i];
        const char *word = strtok_r(NULL, " \n", rest);
        call->words[i] = word ? word : "";
        if (!word && strchr("bnw", kind))
            return FAIL("usage: %s %s", entry->name, entry->help);
        if (word && strchr("bB", kind) && !(call->buffer = buffer_find(word)))
            return false;
        if (word && strchr("nN", kind) && !parse_number(word, &call->numbers[i]))
            return false;
    }
    return !strtok_r(NULL, " \n", rest) || FAIL("usage: %s %s", entry->name, entry->help);
}

bool command(const char *format, ...)
{
    char line[COMMAND_BYTES], *rest;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    const char *name = strtok_r(line, " \n", &rest);
    for (const struct command *entry = commands; name && entry < commands + COUNT(commands); entry++) {
        if (strcmp(entry->name, name) != 0)
            continue;
        if (load_running() && !(entry->flags & IN_LOAD))
            return FAIL("'%s' must wait for 'end-load'", name);
        struct call call = {0};
        return parse_arguments(entry, &rest, &call) && (entry->flags & NO_CUDA || gpu_enter()) && entry->run(&call);
    }
    return FAIL("unknown command; see --help");
}

void commands_describe(FILE *out)
{
    for (size_t i = 0; i < COUNT(commands); i++)
        fprintf(out, "  %s%s%s\n", commands[i].name, commands[i].kinds[0] ? " " : "", commands[i].help);
}

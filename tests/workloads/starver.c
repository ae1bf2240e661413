/* Keeps a GPU short of work in one chosen way, until it is killed. */
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "gpu.h"

enum { MEMORY = 16 << 20, BATCH = 1 << 20, TINY = 8 };

static _Alignas(4096) char host[MEMORY];
static CUdeviceptr memory;

static bool work(uint64_t bytes)
{
    return kernel_launch(KERNEL_ADD, NULL, memory, bytes, 1) && CU(cuCtxSynchronize);
}

static pid_t fork_follower(void)
{
    pid_t pid = fork();
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

static bool compute(int unused)
{
    (void)unused;
    for (clock_t end = clock() + CLOCKS_PER_SEC / 20; clock() < end;)
        continue;
    return true;
}

static bool store(int file)
{
    return pwrite(file, host, MEMORY, 0) == MEMORY;
}

static bool fetch(int server)
{
    return read(server, host, 1) == 1;
}

/* A server that is slow to answer. It is no part of our process tree. */
static int connect_to(const char *port)
{
    struct sockaddr_in address = {AF_INET, htons((uint16_t)strtoul(port, NULL, 10)), {htonl(INADDR_LOOPBACK)}, {0}};
    int server = socket(AF_INET, SOCK_STREAM, 0);
    return server >= 0 && connect(server, (struct sockaddr *)&address, sizeof address) == 0 ? server : -1;
}

/* As a framework does, by a worker process that hands over each batch through a pipe. */
static int start_loader(const char *how, const char *from)
{
    int ends[2];
    if (pipe(ends) < 0)
        return -1;
    if (fork_follower() != 0)
        return close(ends[1]) == 0 ? ends[0] : -1;
    bool (*load)(int) = !strcmp(how, "cpu") ? compute : !strcmp(how, "storage") ? store : fetch;
    int source = load == store   ? open(from, O_WRONLY | O_TMPFILE | O_DIRECT | O_DSYNC, 0600)
                 : load == fetch ? connect_to(from)
                                 : 0;
    while (load(source) && write(ends[1], "", 1) == 1)
        continue;
    _exit(1);
}

static bool step(const char *how, int loader)
{
    if (loader >= 0)
        return (read(loader, host, 1) == 1 || FAIL("the loader has failed")) && work(BATCH);
    if (!strcmp(how, "copies"))
        return CU(cuMemcpyHtoD, memory, host, MEMORY) && work(BATCH);
    if (!strcmp(how, "sync"))
        return kernel_launch(KERNEL_ADD, NULL, memory, TINY, 1) && CU(cuMemcpyDtoH, host, memory, TINY);
    return strcmp(how, "nothing") ? FAIL("there is no such way") : work(MEMORY);
}

int main(int argc, char **argv)
{
    bool ready = argc >= 2 || FAIL("usage: starver cpu | storage FOLDER | network PORT | copies | sync | nothing");
    bool loads = ready && (argc == 3 || !strcmp(argv[1], "cpu"));
    int loader = loads ? start_loader(argv[1], argv[2]) : -1;
    ready = ready && driver_load("link", false) && gpu_enter() && CU(cuMemAlloc, &memory, MEMORY);
    while (ready && step(argv[1], loader))
        continue;
    outcome_print();
    return 1;
}

/* usage: probe SIZE [EXPERIMENT]
 * Measures the driver, without gpudoze. Times are in milliseconds (ms) and speeds in gigabytes a second (gbs). */
#include "probe.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SECONDS_EACH = 45 };

size_t probe_size;
static const char *experiment_name;

double lap(void)
{
    static _Thread_local double last;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double before = last;
    last = (double)time.tv_sec + (double)time.tv_nsec / 1e9;
    return last - before;
}

bool next_line(void)
{
    printf("%-22s", experiment_name);
    return outcome_print();
}

bool host_memory(size_t size, bool in_memfd, void **memory)
{
    int fd = in_memfd ? memfd_create("probe", MFD_CLOEXEC) : -1;
    *memory = MAP_FAILED;
    if (!in_memfd)
        *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    else if (fd >= 0 && ftruncate(fd, (off_t)size) == 0)
        *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    bool ok = *memory != MAP_FAILED || FAIL("no host memory: %m");
    if (fd >= 0)
        close(fd);
    return ok;
}

/* Ends a child, printing what it has left to say. */
static _Noreturn void conclude(void)
{
    bool nothing_left = !outcome.code && !outcome.text[0];
    _exit(nothing_left || next_line() ? 0 : 1);
}

bool run_pair(bool (*here)(int socket), bool (*there)(int socket))
{
    int sockets[2], status;
    pid_t child;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets) < 0 || (child = fork()) < 0)
        return FAIL("cannot start a second process: %m");
    close(sockets[child ? 1 : 0]);
    if (child == 0) {
        alarm(SECONDS_EACH);
        there(sockets[1]);
        conclude();
    }
    bool ok = here(sockets[0]);
    close(sockets[0]);
    return ((waitpid(child, &status, 0) == child && status == 0) || FAIL("the second process failed")) && ok;
}

bool notify(int socket, char letter)
{
    return send(socket, &letter, 1, MSG_NOSIGNAL) == 1 || FAIL("the other process is gone");
}

bool await(int socket)
{
    char letter;
    return recv(socket, &letter, 1, 0) == 1 || FAIL("the other process is gone");
}

static bool probe_host(void)
{
    struct utsname system;
    int version;
    uname(&system);
    if (!TRY(cuDriverGetVersion, &version))
        return false;
    /* gVisor always claims this one build of Linux. */
    say("kernel=%s gvisor=%d cuda=%d", system.release, strstr(system.version, "Sun Jan 10 15:06:54 PST 2016") != NULL,
        version);
    say("simulated=%d", getenv("GPUDOZE_SIMULATE") != NULL);
    return true;
}

static const struct experiment {
    const char *name;
    bool (*run)(void);
} experiments[] = {
    {"host", probe_host},
    {"context", probe_context},
    {"link", probe_link},
    {"registering", probe_registering},
    {"ring", probe_ring},
    {"handles", probe_handles},
    {"import", probe_import},
    {"neighbour", probe_neighbour},
    {"checkpoint-registered", probe_checkpoint_registered},
    {"checkpoint-styles", probe_checkpoint_styles},
    {"checkpoint-mappings", probe_checkpoint_mappings},
};

/* A checkpoint that goes wrong can hang or ruin its process, and must not take the other experiments with it. */
static bool run_apart(const struct experiment *experiment)
{
    experiment_name = experiment->name;
    pid_t child = fork();
    if (child == 0) {
        alarm(SECONDS_EACH);
        if (driver_load("link", false))
            experiment->run();
        conclude();
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        record_failure("cannot run it: %m");
    else if (WIFSIGNALED(status))
        record_failure("%s", WTERMSIG(status) == SIGALRM ? "out of time" : strsignal(WTERMSIG(status)));
    else
        return WEXITSTATUS(status) == 0;
    return next_line();
}

int main(int argc, char **argv)
{
    uint64_t size = 0;
    if (argc < 2 || argc > 3 || !parse_number(argv[1], &size) || size < 32 * MIB) {
        fputs("usage: probe SIZE [EXPERIMENT], where SIZE, such as 4G, is at least 32M\n", stderr);
        return 2;
    }
    probe_size = size / (32 * MIB) * (32 * MIB);
    size_t ran = 0, failed = 0;
    for (size_t i = 0; i < COUNT(experiments); i++) {
        if (argc == 2 || !strcmp(argv[2], experiments[i].name)) {
            ran++;
            failed += !run_apart(&experiments[i]);
        }
    }
    printf("%zu of %zu experiments finished\n", ran - failed, ran);
    return ran && !failed ? 0 : 1;
}

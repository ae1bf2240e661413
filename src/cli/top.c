#include "base/clock.h"
#include "base/install.h"
#include "base/units.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/ps.h"
#include "cli/screen.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>

#define SHORTEST_INTERVAL (100 * MILLISECOND)
#define ANSWER_PATIENCE (2 * SECOND)

/* A thread asks the daemon, so that the keys work even while that is silent. */
static struct {
    int64_t interval;
    int pipe[2]; /* carries answers, which are small enough to be written whole */
} asker;

struct answer {
    json_t *status; /* or NULL, and the error */
    struct error err;
};
_Static_assert(sizeof(struct answer) <= PIPE_BUF, "an answer must fit in one write");

static volatile sig_atomic_t ending_signal;

static void *keep_asking(void *unused)
{
    for (;; clock_sleep(asker.interval)) {
        struct answer answer = {0};
        status_ask("top", &answer.status, &answer.err);
        if (write(asker.pipe[1], &answer, sizeof answer) < 0)
            return unused;
    }
}

static void note_signal(int number)
{
    ending_signal = number;
}

/* Returns the title. */
static const char *lay_out(const struct answer *answer, struct tables *tables, struct terminal *terminal)
{
    if (!status_has_daemon(answer->status)) {
        terminal_add_text(terminal, answer->status ? TONE_PLAIN : TONE_BAD, 0,
                          table_text(tables->items, "%s", answer->status ? NO_DAEMON : answer->err.text));
        return "gpudoze: waiting for a daemon";
    }
    terminal_add_status(terminal, tables);
    return table_text(tables->items, "%s, on %s", tables->summary, json_text(answer->status, "host"));
}

static void show(const struct answer *answer, bool unicode, int64_t silence)
{
    AUTO(tables_free) struct tables tables = tables_of(answer->status);
    AUTO(terminal_free) struct terminal terminal = {.width = screen_width(), .unicode = unicode};
    const char *title = lay_out(answer, &tables, &terminal);
    bool silent = silence > asker.interval + ANSWER_PATIENCE;
    if (silent)
        title =
            table_text(tables.items, "The daemon has not answered for %s", duration_text(silence / SECOND * SECOND));
    screen_show(title, silent ? TONE_BAD : TONE_PLAIN, &terminal);
}

/* Signals arrive only with `waiting_mask`, so none is missed, and none cuts into ncurses. */
static void follow(bool unicode, const sigset_t *waiting_mask)
{
    struct answer answer = {0};
    int64_t answered_at = clock_now();
    struct pollfd inputs[] = {{STDIN_FILENO, POLLIN, 0}, {asker.pipe[0], POLLIN, 0}};
    while (!ending_signal && screen_take_keys()) {
        show(&answer, unicode, clock_now() - answered_at);
        struct timespec patience = clock_timespec(later(answered_at + asker.interval + SECOND - clock_now(), SECOND));
        if (ppoll(inputs, COUNT(inputs), &patience, waiting_mask) <= 0)
            continue;
        if (inputs[0].revents & ~POLLIN)
            break;
        if (inputs[1].revents) {
            json_decref(STEAL(answer.status));
            if (read(asker.pipe[0], &answer, sizeof answer) < 0)
                break;
            answered_at = clock_now();
        }
    }
    json_decref(answer.status);
}

static int watch(int64_t interval, struct error *err)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    sigset_t blocked, before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGWINCH);
    sigaddset(&blocked, SIGTSTP);
    for (size_t i = 0; i < COUNT(endings); i++) {
        sigaddset(&blocked, endings[i]);
        signal(endings[i], note_signal);
    }
    sigprocmask(SIG_BLOCK, &blocked, &before);
    bool unicode = terminal_of_stdout().unicode;
    pthread_t thread;
    asker.interval = interval;
    if (pipe(asker.pipe) < 0 || (errno = pthread_create(&thread, NULL, keep_asking, NULL)))
        return error_errno(err, "cannot start a thread");
    pthread_detach(thread);
    if (screen_open(err) < 0)
        return -1;
    follow(unicode, &before);
    screen_close();
    if (ending_signal) {
        signal(ending_signal, SIG_DFL);
        raise(ending_signal);
        sigprocmask(SIG_SETMASK, &before, NULL);
    }
    return 0;
}

static void print_frame(const struct answer *answer)
{
    AUTO(tables_free) struct tables tables = tables_of(answer->status);
    AUTO(terminal_free) struct terminal terminal = terminal_of_stdout();
    const char *title = lay_out(answer, &tables, &terminal);
    if (status_has_daemon(answer->status))
        printf("%s\n\n", title);
    terminal_print(&terminal, stdout);
}

/* Once, if the interval is 0. Otherwise it outlasts the daemon, and JSON takes one line each time. */
static int print_frames(bool json, int64_t interval, struct error *err)
{
    for (;; clock_sleep(interval)) {
        json_auto_t *status = NULL;
        if (status_ask("top", &status, err) < 0 && !interval)
            return -1;
        if (!status)
            complain(EXIT_FAILURE, err);
        else if (!json)
            print_frame(&(struct answer){.status = status});
        else if (interval)
            json_dumpf(status, stdout, JSON_COMPACT | JSON_REAL_PRECISION(6));
        else
            print_json(status);
        if (!interval)
            return 0;
        if ((status && putchar('\n') < 0) || fflush(stdout) != 0)
            return error_errno(err, "cannot write the output");
    }
}

static int print_link(bool json, struct error *err)
{
    json_auto_t *reply = NULL;
    if (daemon_ask(json_pack("{ss}", "command", "page"), DAEMON_IF_RUNNING, &reply, err) < 0)
        return -1;
    if (json)
        print_json(reply);
    else
        puts(json_text(reply, "link"));
    return 0;
}

static int read_interval(const char *text, int64_t *interval, struct error *err)
{
    if (text && duration_parse(text, interval, err) < 0)
        return error_wrap(err, "--interval");
    if (text && (*interval < SHORTEST_INTERVAL || *interval > 60 * MINUTE))
        return error_set(err, EINVAL, "--interval must be from 100ms to 1h");
    return 0;
}

static int top(const struct invocation *invocation)
{
    struct error err;
    int64_t interval = 0;
    if (read_interval(flag(invocation, "interval"), &interval, &err) < 0)
        return complain(EXIT_USAGE, &err);
    const char *type = getenv("TERM");
    bool json = flag(invocation, "json");
    bool live = !json && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && !(type && strcmp(type, "dumb") == 0);
    if (install_settle(&err) < 0)
        return complain(EXIT_FAILURE, &err);
    int result = flag(invocation, "link") ? print_link(json, &err)
                 : live                   ? watch(interval ? interval : SECOND, &err)
                                          : print_frames(json, interval, &err);
    return result < 0 ? complain(EXIT_FAILURE, &err) : EXIT_SUCCESS;
}

const struct subcommand top_command = {
    .name = "top",
    .summary = "Shows the GPUs, the workloads and the queues, live",
    .flags = {{"interval", "TIME", "how often to look (default: 1s on a terminal, and otherwise once)"},
              {"link", NULL, "print a link to the daemon's page that shows your workloads"},
              JSON_FLAG},
    .run = top,
};

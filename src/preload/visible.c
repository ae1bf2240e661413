#include "preload/visible.h"

#include "preload/self.h"
#include "wire/visible.h"

#include <poll.h>

/* For a daemon that has been stopped. */
#define PATIENCE_MS 5000

/* Under the lock. */
static unsigned callers;
static bool asked, changed;
static struct visibility ours, theirs;

static bool read_variable(const char *name, char list[static GPU_LIST_SIZE])
{
    const char *value = getenv(name);
    return !value || snprintf(list, GPU_LIST_SIZE, "%s", value) < GPU_LIST_SIZE;
}

static bool ask_daemon(void)
{
    const char *order = getenv("CUDA_DEVICE_ORDER");
    ours.workload = self.spec.id;
    ours.pci_order = order && strcmp(order, "PCI_BUS_ID") == 0;
    ours.unrestricted = !getenv(VISIBLE_VARIABLE);
    if (!read_variable(VISIBLE_VARIABLE, ours.visible) || !read_variable(PLACED_VARIABLE, ours.placed))
        return false;
    AUTO(fd_close) int channel = channel_connect(self.dir, AGENT_SOCKET, SOCK_SEQPACKET | SOCK_NONBLOCK);
    return channel >= 0 && channel_send(channel, &ours, sizeof ours, NULL, 0, 0) == 0 &&
           TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = channel, .events = POLLIN}, 1, PATIENCE_MS)) == 1 &&
           channel_receive(channel, &theirs, sizeof theirs, NULL, 0, 0) == 1;
}

/* Both, so that they agree in a child that another thread starts meanwhile. */
static void set_variables(const struct visibility *visibility)
{
    if (visibility->unrestricted)
        unsetenv(VISIBLE_VARIABLE);
    else
        setenv(VISIBLE_VARIABLE, visibility->visible, 1);
    if (*visibility->placed)
        setenv(PLACED_VARIABLE, visibility->placed, 1);
}

void visible_begin(void)
{
    self_lock();
    callers++;
    if (!asked && (changed = ask_daemon() && strcmp(ours.visible, theirs.visible) != 0))
        set_variables(&theirs);
    asked = true;
    self_unlock();
}

void visible_end(void)
{
    self_lock();
    if (--callers == 0 && changed) {
        changed = false;
        set_variables(&ours);
    }
    self_unlock();
}

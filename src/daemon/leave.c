#include "daemon/leave.h"

#include "daemon/service/services.h"

#define LOOK_INTERVAL_MS 10

/* For the last answers to reach their clients: after the services have stopped, and when they are left running. */
#define LAST_ANSWERS SECOND
#define HANDING_OVER (30 * SECOND)

/* A process that is stuck in the driver outlasts SIGKILL, and must not keep us too. */
#define KILL_PATIENCE (10 * SECOND)

static int64_t leave_by; /* 0 until it is told to stop */
static int64_t give_up_at = NEVER;
static bool services_stay;

bool daemon_leaving(void)
{
    return leave_by;
}

static void on_leaving(uv_timer_t *unused)
{
    (void)unused;
    if (!services_stay && services_running() && clock_now() < give_up_at) {
        leave_by = clock_now() + LAST_ANSWERS;
    } else if (!gateway_busy() || clock_now() > leave_by) {
        services_turn_away();
        uv_stop(node.loop);
    }
}

void daemon_leave(bool keeping_services)
{
    static uv_timer_t timer;
    bool again = daemon_leaving();
    if (!again) {
        log_line("stopping%s", TAILQ_EMPTY(&services) ? ""
                               : keeping_services     ? ", and leaving the services to the next daemon"
                                                      : " the services; another signal kills them");
        uv_timer_init(node.loop, &timer);
        uv_timer_start(&timer, on_leaving, 0, LOOK_INTERVAL_MS);
        gateway_close();
        services_stay = keeping_services;
    }
    leave_by = clock_now() + (again ? 0 : keeping_services ? HANDING_OVER : LAST_ANSWERS);
    give_up_at = again ? earlier(give_up_at, clock_now() + KILL_PATIENCE) : NEVER;
    if (!services_stay)
        services_retire_all(again);
}

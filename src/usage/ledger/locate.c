#include "base/install.h"
#include "usage/ledger.h"

#define MACHINE_STATE "/var/lib/gpudoze"

/* The default folders do not outlive a reboot. Children inherit them in GPUDOZE_DIR, so they are told by their names.
 */
void ledger_locate(char path[static PATH_MAX])
{
    char personal[32], host[HOST_NAME_MAX + 1] = "";
    snprintf(personal, sizeof personal, PERSONAL_DIR, geteuid());
    bool is_machines = strcmp(install_dir(), MACHINE_DIR) == 0;
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    bool has_state = state && *state == '/', has_home = home && *home == '/' && access(home, W_OK) == 0;
    /* A home may be shared by the nodes of a cluster. */
    gethostname(host, sizeof host - 1);

    if (is_machines && (access(MACHINE_STATE, W_OK) == 0 || access("/var/lib", W_OK) == 0))
        snprintf(path, PATH_MAX, MACHINE_STATE "/ledger.db");
    else if ((is_machines || strcmp(install_dir(), personal) == 0) && (has_state || has_home))
        snprintf(path, PATH_MAX, "%s%s/gpudoze/ledger-%s.db", has_state ? state : home,
                 has_state ? "" : "/.local/state", host);
    else
        snprintf(path, PATH_MAX, "%s/ledger.db", install_dir());
}

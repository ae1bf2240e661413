#include "base/environment.h"

static struct arena *arena;
static struct words aside;

void environment_list_add(const char *variable, const char *item, enum list_end end)
{
    const char *list = getenv(variable);
    size_t length = strlen(item);
    for (const char *at = list; at && (at = strstr(at, item)); at++)
        if ((at == list || (end == LIST_BACK && at[-1] == ':')) && (at[length] == ':' || !at[length]))
            return;
    AUTO(memory_free) char *joined = NULL;
    if (list && *list &&
        asprintf(&joined, "%s:%s", end == LIST_FRONT ? item : list, end == LIST_FRONT ? list : item) < 0)
        abort();
    setenv(variable, joined ? joined : item, 1);
}

void environment_set_aside(bool (*unwanted)(const char *name))
{
    arena = arena ? arena : arena_create();
    for (size_t i = 0; environ[i];) {
        char name[100];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(environ[i], "="), environ[i]);
        if (!unwanted(name) || !getenv(name)) {
            i++;
            continue;
        }
        words_add(&aside, arena, span_of(environ[i]));
        unsetenv(name);
    }
}

const struct words *environment_aside(void)
{
    return &aside;
}

const char *environment_inherited(const char *name)
{
    return getenv(name) ? getenv(name) : settings_value(&aside, name);
}

const char *settings_value(const struct words *settings, const char *name)
{
    for (size_t i = settings->count, length = strlen(name); i--;)
        if (word_setting(settings->items[i]) == length && length && strncmp(settings->items[i], name, length) == 0)
            return settings->items[i] + length + 1;
    return NULL;
}

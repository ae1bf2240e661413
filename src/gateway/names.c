#include "gateway/names.h"

#include <ctype.h>

static struct buffer names;

static int by_text(const void *a, const void *b)
{
    struct span first = ((const struct name *)a)->text, second = ((const struct name *)b)->text;
    int order = memcmp(first.bytes, second.bytes, lesser(first.size, second.size));
    return order ? order : (first.size > second.size) - (first.size < second.size);
}

static void add(const char *text, struct route *route, const struct params *params)
{
    *BUFFER_PUSH(&names, struct name) = (struct name){span_of(text), route, params};
}

void names_index(void)
{
    names.size = 0;
    buffer_extend(&names, 0);
    struct route *route;
    TAILQ_FOREACH (route, &routes, link) {
        const struct route_settings *settings = route->settings;
        bool has_variant = false; /* under its own name */
        for (size_t i = 0; i < settings->variants.count; i++) {
            add(settings->variants.items[i].name, route, &settings->variants.items[i].params);
            has_variant |= strcmp(settings->variants.items[i].name, settings->name) == 0;
        }
        if (!has_variant)
            add(settings->name, route, NULL);
        for (size_t i = 0; i < settings->aliases.count; i++)
            add(settings->aliases.items[i], route, NULL);
    }
    qsort(names.bytes, BUFFER_COUNT(&names, struct name), sizeof(struct name), by_text);
}

const struct name *name_find(struct span text)
{
    if (!names.size || !text.size)
        return NULL;
    return bsearch(&(struct name){.text = text}, names.bytes, BUFFER_COUNT(&names, struct name), sizeof(struct name),
                   by_text);
}

const struct name *name_find_encoded(struct span text, bool in_query)
{
    char decoded[NAME_LONGEST + 1];
    size_t size = 0;
    for (size_t i = 0; i < text.size && size < sizeof decoded; i++) {
        const char *at = text.bytes + i;
        bool escape =
            *at == '%' && i + 2 < text.size && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2]);
        decoded[size++] = (char)(escape                   ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16)
                                 : in_query && *at == '+' ? ' '
                                                          : *at);
        i += escape ? 2 : 0;
    }
    return name_find((struct span){decoded, size});
}

const struct name *names_all(size_t *count)
{
    *count = BUFFER_COUNT(&names, struct name);
    return BUFFER_ITEMS(&names, struct name);
}

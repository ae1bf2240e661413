#include "config/serving.h"

#include "base/json.h"
#include "config/teams.h"
#include "gateway/listener.h"
#include "gateway/names.h"

int read_tls(struct reading *reading, const struct item *item, void *field)
{
    static const struct key keys[] = {{"cert", read_file, offsetof(struct gateway_settings, cert)},
                                      {"key", read_file, offsetof(struct gateway_settings, key)},
                                      {0}};
    struct gateway_settings *settings = field;
    if (schema_says(reading, item, "none"))
        return 0;
    if (schema_read(reading, item, keys, settings) < 0)
        return -1;
    if (!settings->cert || !settings->key)
        return schema_refuse(reading, item, "needs both cert and key");
    reading->line = item->line;
    /* Here the caller names the place. Should the files fail later, nobody else can. */
    settings->tls_origin = "its files";
    int result = tls_check(settings, reading->err);
    settings->tls_origin = schema_origin(reading, item);
    return result;
}

static bool is_no_key(const char *text)
{
    return strcasecmp(text, "none") == 0 || strcasecmp(text, "false") == 0 || strcasecmp(text, "true") == 0;
}

int read_api_keys(struct reading *reading, const struct item *item, void *field)
{
    struct words *keys = field;
    if (read_words(reading, item, keys) < 0)
        return -1;
    /* Whoever wrote the key meant to lock the door. */
    if (item->kind != ITEM_LIST && (!keys->count || is_no_key(keys->items[0])))
        return schema_refuse(reading, item, "has no key; write [] for none");
    for (size_t i = 0; i < keys->count; i++)
        if (keys->items[i][0] == '$' || strstr(keys->items[i], "${") || strpbrk(keys->items[i], " \t\r\n"))
            return schema_refuse(reading, item, "key %zu has a space or a '$'; for a variable write ${env.NAME}",
                                 i + 1);
    return 0;
}

int read_origins(struct reading *reading, const struct item *item, void *field)
{
    struct words *origins = field;
    if (!schema_says(reading, item, "none") && read_words(reading, item, origins) < 0)
        return -1;
    for (size_t i = 0; i < origins->count; i++) {
        struct span origin = span_of(origins->items[i]);
        origin.size -= origin.bytes[origin.size - 1] == '/';
        origins->items[i] = arena_copy(reading->arena, origin);
        const char *host = strstr(origins->items[i], "://");
        if (!span_is(origin, "*") && !span_is(origin, "null") && (!host || strpbrk(host + 3, "/*")))
            return schema_refuse(reading, item, "'%.80s' is not an origin: use https://HOST, or \"*\"",
                                 origins->items[i]);
    }
    return 0;
}

/* `owners` maps each name or port that is taken to who has it. */
static int claim(struct reading *reading, const struct item *item, json_t *owners, const char *what, const char *owner)
{
    const char *other = json_text(owners, what);
    if (other)
        return schema_refuse(reading, item, "%.100s is already taken by %.100s", what, other);
    json_object_set_new_nocheck(owners, what, json_string_nocheck(owner));
    return 0;
}

static int claim_address(struct reading *reading, const struct item *item, json_t *owners,
                         const struct address *address, const char *owner)
{
    struct address reached = address_reached(address);
    return address->size ? claim(reading, item, owners, address_text(&reached), owner) : 0;
}

int serving_check_name(struct reading *reading, const struct item *item, const char *name)
{
    bool printable = true;
    for (const char *c = name; *c; c++)
        printable &= (unsigned char)*c >= ' ' && *c != 0x7f;
    if (!*name || !printable || strlen(name) > NAME_LONGEST)
        return schema_refuse(reading, item, "'%.40s' is not a name: use 1 to %d bytes of text", name, NAME_LONGEST);
    return strstr(name, "${")
               ? schema_refuse(reading, item, "'%.40s' is not a name: write it out, without ${...}", name)
               : 0;
}

static int claim_name(struct reading *reading, const struct item *item, json_t *owners, const char *name,
                      const char *owner)
{
    if (serving_check_name(reading, item, name) < 0)
        return -1;
    AUTO(buffer_free) struct buffer what = {0};
    buffer_printf(&what, "the name '%s'", name);
    return claim(reading, item, owners, buffer_string(&what), owner);
}

static const struct item *place_of(const struct item *service, const char *key)
{
    return schema_find(service, key) ? schema_find(service, key) : service;
}

static int claim_all(struct reading *reading, const struct item *item, json_t *owners,
                     const struct service_settings *service)
{
    const struct route_settings *route = &service->route;
    int result = claim_name(reading, item, owners, route->name, route->name);
    for (size_t i = 0; result == 0 && i < route->aliases.count; i++)
        result = claim_name(reading, place_of(item, "aliases"), owners, route->aliases.items[i], route->name);
    for (size_t i = 0; result == 0 && i < route->variants.count; i++)
        if (strcmp(route->variants.items[i].name, route->name) != 0)
            result =
                claim_name(reading, place_of(item, "variants"), owners, route->variants.items[i].name, route->name);
    if (result == 0)
        result = claim_address(reading, place_of(item, "address"), owners, &service->address, route->name);
    if (result == 0)
        result = claim_address(reading, place_of(item, "listen"), owners, &service->port.address, route->name);
    return result;
}

static int read_services(struct reading *reading, const struct item *services, const struct service_settings *defaults,
                         struct config *config)
{
    if (services->kind != ITEM_MAP && !item_is_null(services))
        return schema_refuse(reading, services,
                             "expected each service's name and a colon, with its keys indented below");
    if (services->count > MOST_SERVICES)
        return schema_refuse(reading, services, "there are more than %d, which is the limit", MOST_SERVICES);
    json_auto_t *owners = json_object();
    if (schema_map(reading, services) < 0 ||
        claim_address(reading, services, owners, &config->port.address, "the gateway's own 'listen'") < 0)
        return -1;
    config->services = arena_allocate(reading->arena, services->count, sizeof *config->services);
    ITEMS_EACH (item, services) {
        struct service_settings *service = &config->services[config->service_count++];
        *service = *defaults;
        if (schema_read(reading, item, service_keys, service) < 0 || service_complete(reading, item, service) < 0 ||
            claim_all(reading, item, owners, service) < 0)
            return error_wrap(reading->err, "%.60s", item->key);
        struct error err;
        if (teams_check_terms(config, reading->cards, &service->terms, service->memory, &err) < 0)
            return schema_refuse(reading, item, "%.60s: %s", item->key, err.text);
        if (service->port.address.size)
            config->gateway.ports[config->gateway.port_count++] = service->port;
    }
    return 0;
}

int serving_read(struct reading *reading, const struct item *root, struct config *config)
{
    const struct item *given = schema_find(root, "defaults"), *services = schema_find(root, "services");
    struct service_settings defaults = service_defaults;
    if (given && schema_read(reading, given, service_keys, &defaults) < 0)
        return error_wrap(reading->err, "defaults");
    if (services && !config->port.address.size)
        config->port = (struct port){address_loopback(DEFAULT_PORT), .origin = "the default for 'listen'"};
    config->gateway.ports = arena_allocate(reading->arena, 1 + (services ? services->count : 0), sizeof(struct port));
    if (config->port.address.size)
        config->gateway.ports[config->gateway.port_count++] = config->port;
    return services && read_services(reading, services, &defaults, config) < 0 ? error_wrap(reading->err, "services")
                                                                               : 0;
}

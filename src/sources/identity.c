/*
 * Which GPU a log speaks of. A UUID names a GPU anywhere; a bus id or an index names one on its machine.
 *
 * Most logs name no machine. A machine has no need of two logs in one format, but often has one of its GPUs and one of
 * their processes. So the first such log of each format is taken to be of one machine, the second of another, and so
 * on. A log that begins after the one before it has ended is that one's sequel. Each guess is noted, and --host
 * overrules them.
 */
#include "sources/source.h"

static bool is_told(struct span text)
{
    return text.size && text.bytes[0] != '[' && !span_is(text, "N/A");
}

/* Some publish their logs with a UUID of zeros or crosses. */
static bool is_uuid(struct span text)
{
    for (size_t at = span_starts(text, "GPU-") ? 4 : 0; is_told(text) && at < text.size; at++)
        if (!strchr("0xX*-", text.bytes[at]))
            return true;
    return false;
}

static const char *keep(struct usage *usage, const char *known, struct span text)
{
    return known || !is_told(text) ? known : arena_copy(usage->arena, text);
}

/* A sequel has the same format, folder and model. */
static void make_sequel_key(struct buffer *key, const struct source *source)
{
    const char *name = source->origin->name, *slash = strrchr(name, '/');
    buffer_printf(key, "last %s\n%s\n%.*s", source->origin->format, source->model ? source->model : "",
                  slash ? (int)(slash - name) : 0, name);
}

void source_ended(const struct source *source)
{
    if (!source->machine)
        return;
    AUTO(buffer_free) struct buffer key = {0};
    make_sequel_key(&key, source);
    /* Where the newest row comes first, the next log's first time is not its start. */
    json_int_t end = source->last_time > source->first_time ? source->last_time : NEVER;
    json_object_set_new_nocheck(source->usage->aliases, buffer_string(&key),
                                json_pack("[I, I]", end, (json_int_t)source->machine_number));
}

static json_int_t count_machine(const struct source *source, bool may_be_sequel)
{
    json_t *aliases = source->usage->aliases;
    AUTO(buffer_free) struct buffer key = {0};
    make_sequel_key(&key, source);
    const json_t *last = json_object_get(aliases, buffer_string(&key));
    bool apart = source->options->machine_each;
    if (may_be_sequel && !apart && last && source->first_time >= json_integer_value(json_array_get(last, 0)))
        return json_integer_value(json_array_get(last, 1));
    key.size = 0;
    buffer_printf(&key, "logs in %s", apart && !source->of_processes ? "any format" : source->origin->format);
    json_int_t before = json_integer_value(json_object_get(aliases, buffer_string(&key)));
    json_object_set_new(aliases, buffer_string(&key), json_integer(before + 1));
    return before;
}

/* The name of the first log of this one's machine. A copy of a log is of the same machine. */
static const char *unnamed_machine(struct source *source, struct span model, bool may_be_sequel)
{
    if (source->machine)
        return source->machine;
    json_t *aliases = source->usage->aliases;
    source->first_time = source->last_time;
    source->model = keep(source->usage, NULL, model);
    char copy[40], place[40];
    snprintf(copy, sizeof copy, "log %llx", (unsigned long long)source->fingerprint);
    if (!json_object_get(aliases, copy))
        json_object_set_new(aliases, copy, json_integer(count_machine(source, may_be_sequel)));
    source->machine_number = (size_t)json_integer_value(json_object_get(aliases, copy));
    snprintf(place, sizeof place, "machine %zu", source->machine_number);
    if (!json_object_get(aliases, place))
        json_object_set_new(aliases, place, json_string_nocheck(source->origin->name));
    return source->machine = json_string_value(json_object_get(aliases, place));
}

/* Formats differ in the case of a bus id, and in the zeros before it. */
static void make_key(struct buffer *key, const char *kind, struct span machine, struct span text)
{
    while (text.size > 1 && text.bytes[0] == '0')
        text = span_from(text, 1);
    buffer_printf(key, "%s %.*s ", kind, SPAN_ARGUMENTS(machine));
    for (size_t at = 0; at < text.size; at++)
        *buffer_extend(key, 1) = (char)(text.bytes[at] | 0x20);
}

static struct subject *subject_at(const struct usage *usage, const json_t *place)
{
    return place ? BUFFER_ITEMS(&usage->subjects, struct subject *)[json_integer_value(place)] : NULL;
}

/* Once there are two unnamed machines, each goes by the name of its first log. */
static void name_machines(struct source *source, struct subject *gpu, bool is_new, bool by_uuid)
{
    json_t *aliases = source->usage->aliases;
    const char *first = json_string_value(json_object_get(aliases, "machine 0"));
    bool is_first_log = strcmp(source->machine, source->origin->name) == 0;
    if (!is_new && !by_uuid && !is_first_log)
        source_note(source, "It names no machine, and is taken to be of the same one as %s.", source->machine);
    if (is_new && !by_uuid && source->machine != first && is_first_log)
        source_note(source, "It names no machine, and is taken to be of another than %s; if it is not, give --host.",
                    first);
    if (is_new && source->machine != first && !json_object_get(aliases, "several")) {
        json_object_set_new(aliases, "several", json_true());
        SUBJECTS_EACH (other, source->usage)
            if (other->kind == SUBJECT_GPU && !other->parent && !other->host && other != gpu)
                other->host = keep(source->usage, NULL, span_of(first));
    }
    if (json_object_get(aliases, "several"))
        gpu->host = keep(source->usage, gpu->host, span_of(source->machine));
}

enum { BY_UUID, BY_BUS, BY_INDEX, KEY_COUNT };

/* An index may pass to another card at a boot, so a GPU that has one UUID is never taken for one with another. */
static json_t *find_known(const struct usage *usage, const struct buffer *keys)
{
    for (size_t i = 0; i < KEY_COUNT; i++) {
        json_t *place = keys[i].size ? json_object_getn(usage->aliases, keys[i].bytes, keys[i].size) : NULL;
        if (place &&
            (i == BY_UUID || !keys[BY_UUID].size || !span_starts(span_of(subject_at(usage, place)->id), "GPU-")))
            return json_incref(place);
    }
    return NULL;
}

/* Logs of one machine that have no kind of key in common speak of the same GPUs, but nothing says which is which. */
static void check_keys(struct source *source, struct span machine, const struct buffer *keys, bool is_new)
{
    AUTO(buffer_free) struct buffer key = {0};
    buffer_printf(&key, "keys %.*s", SPAN_ARGUMENTS(machine));
    json_int_t own = 0, others = json_integer_value(json_object_get(source->usage->aliases, buffer_string(&key)));
    for (size_t i = 0; i < KEY_COUNT; i++)
        own |= (json_int_t)(keys[i].size > 0) << i;
    if (is_new && others && !(own & others))
        source_note(source, "It names its GPUs in another way than the inputs before it, so one may count twice, or "
                            "be parted from its processes; add both uuid and index to --query-gpu.");
    json_object_set_new_nocheck(source->usage->aliases, buffer_string(&key), json_integer(own | others));
}

/* Nor can a GPU that has only an index, on no machine, be found among those of a machine with a name. */
static void check_hosts(struct source *source, bool is_named, bool by_uuid)
{
    json_t *aliases = source->usage->aliases;
    if (!is_named && by_uuid)
        return;
    json_object_set_new(aliases, is_named ? "named" : "unnamed", json_true());
    if (json_object_get(aliases, is_named ? "unnamed" : "named"))
        source_note(source, "Some inputs name their machine and some do not, so a GPU that is in both counts twice; "
                            "if one is, give --host.");
}

static json_t *add_gpu(struct usage *usage, struct span machine, struct span id)
{
    struct subject *gpu = usage_subject(usage, SUBJECT_GPU, NULL, machine, id);
    if (!gpu)
        return NULL;
    size_t place = BUFFER_COUNT(&usage->subjects, struct subject *) - 1;
    while (BUFFER_ITEMS(&usage->subjects, struct subject *)[place] != gpu)
        place--;
    return json_integer((json_int_t)place);
}

struct subject *source_gpu(struct source *source, const struct gpu_label *label, struct error *err)
{
    struct usage *usage = source->usage;
    struct span host = is_told(label->host) ? label->host : span_of(source->options->host ? source->options->host : "");
    bool by_uuid = is_uuid(label->uuid), by_bus = is_told(label->bus), by_index = is_told(label->index);
    struct span index = by_index ? label->index : span_of("0");
    struct span id = by_uuid ? label->uuid : by_bus && !by_index ? label->bus : index;
    struct buffer keys[KEY_COUNT] = {0};
    if (by_uuid)
        make_key(&keys[BY_UUID], "uuid", span_of(""), label->uuid);
    bool is_stranger = by_uuid && !json_object_getn(usage->aliases, keys[BY_UUID].bytes, keys[BY_UUID].size);
    struct span machine = host.size ? host : span_of(unnamed_machine(source, label->model, !is_stranger));
    if (by_bus)
        make_key(&keys[BY_BUS], "bus", machine, label->bus);
    if (by_index || (!by_uuid && !by_bus))
        make_key(&keys[BY_INDEX], "index", machine, index);

    json_auto_t *place = find_known(usage, keys);
    bool is_new = !place;
    check_keys(source, machine, keys, is_new);
    if (is_new)
        check_hosts(source, host.size, by_uuid);
    place = is_new ? add_gpu(usage, by_uuid ? span_of("") : machine, id) : place;
    for (size_t i = 0; i < KEY_COUNT; i++) {
        if (place && keys[i].size)
            json_object_setn_nocheck(usage->aliases, keys[i].bytes, keys[i].size, place);
        buffer_free(&keys[i]);
    }
    struct subject *gpu = subject_at(usage, place);
    if (!gpu) {
        source_too_many(source, err);
        return NULL;
    }
    if (by_uuid && !span_is_like(id, gpu->id))
        gpu->id = arena_copy(usage->arena, id);
    gpu->host = keep(usage, is_new && !by_uuid ? NULL : gpu->host, host);
    gpu->index = keep(usage, gpu->index, label->index);
    gpu->name = keep(usage, gpu->name, label->model);
    if (!host.size)
        name_machines(source, gpu, is_new, by_uuid);
    return gpu;
}

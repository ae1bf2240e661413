#include "daemon/config.h"

#include "base/clock.h"
#include "base/hostmem.h"
#include "base/units.h"
#include "base/util.h"

#include <errno.h>
#include <grp.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <yaml.h>

#define LARGEST_FILE MIB

struct value {
    const char *text;
    const struct cards *cards;
};

static int read_duration(struct value value, void *field, struct error *err)
{
    return duration_parse(value.text, field, err);
}

static int read_size(struct value value, void *field, struct error *err)
{
    return size_parse(value.text, field, err);
}

static int read_group(struct value value, void *field, struct error *err)
{
    char *end;
    unsigned long number = strtoul(value.text, &end, 10);
    const struct group *group = getgrnam(value.text);
    if (!group && (*end || number >= NO_GROUP) && strcasecmp(value.text, "none") != 0)
        return error_set(err, EINVAL, "there is no group '%.40s': use a group's name or number", value.text);
    *(gid_t *)field = group ? group->gr_gid : *end ? NO_GROUP : (gid_t)number;
    return 0;
}

static int read_folder(struct value value, void *field, struct error *err)
{
    struct stat folder;
    struct statfs disk;
    bool none = strcasecmp(value.text, "none") == 0;
    if (!none && (value.text[0] != '/' || stat(value.text, &folder) < 0 || !S_ISDIR(folder.st_mode)))
        return error_set(err, EINVAL, "'%.200s' is not a folder: use the absolute path of one, or none", value.text);
    if (!none && statfs(value.text, &disk) == 0 && disk.f_type == TMPFS_MAGIC)
        return error_set(err, EINVAL, "%.200s is itself in RAM: use a folder on a disk, or none", value.text);
    snprintf(field, PATH_MAX, "%s", none ? "" : value.text);
    return 0;
}

/* One item of a list, or several with commas or spaces between them. */
static int read_gpus(struct value value, void *field, struct error *err)
{
    if (!value.cards)
        return 0;
    bool *chosen = field;
    AUTO(memory_free) char *words = strdup(value.text);
    char *rest = NULL;
    for (const char *word = strtok_r(words, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
        bool known = strcasecmp(word, "none") == 0;
        for (size_t gpu = 0; gpu < value.cards->count; gpu++) {
            char index[24];
            snprintf(index, sizeof index, "%zu", gpu);
            if (strcasecmp(word, "all") == 0 || strcmp(word, index) == 0 ||
                strcasecmp(word, value.cards->items[gpu].uuid) == 0)
                known = chosen[gpu] = true;
        }
        if (!known)
            return error_set(err, EINVAL, "there is no GPU '%.60s': use all, none, a UUID, or an index up to %zu", word,
                             value.cards->count - 1);
    }
    return 0;
}

static const struct key {
    const char *name;
    int (*read)(struct value value, void *field, struct error *err);
    size_t offset;
} keys[] = {
    {"dedicated", read_gpus, offsetof(struct config, dedicated)},
    {"turn", read_duration, offsetof(struct config, policy.turn)},
    {"park_after", read_duration, offsetof(struct config, policy.park_after)},
    {"drain_timeout", read_duration, offsetof(struct config, drain_timeout)},
    {"host_memory", read_size, offsetof(struct config, host_memory)},
    {"spill_dir", read_folder, offsetof(struct config, spill_dir)},
    {"group", read_group, offsetof(struct config, group)},
};

/* Keys are the same in any case, and with a dash or a space for an underscore. */
static const struct key *key_find(const char *text, struct error *err)
{
    char name[41], known[200] = "";
    snprintf(name, sizeof name, "%s", text);
    for (char *separator; (separator = strpbrk(name, "- "));)
        *separator = '_';
    for (const struct key *key = keys; key < keys + COUNT(keys); key++) {
        if (strcasecmp(name, key->name) == 0)
            return key;
        snprintf(strchr(known, '\0'), sizeof known - strlen(known), "%s%s", key == keys ? "" : ", ", key->name);
    }
    error_set(err, EINVAL, "unknown key '%.40s': use %s", text, known);
    return NULL;
}

/* The file is read as events, which follows no alias and refuses deep nesting at its first level. */
struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    size_t line;
    const struct cards *cards;
    struct config config;
    bool given[COUNT(keys)];
};

static int advance(struct reader *reader, struct error *err)
{
    yaml_event_delete(&reader->event);
    bool parsed = yaml_parser_parse(&reader->parser, &reader->event);
    const yaml_parser_t *parser = &reader->parser;
    bool unfinished = !parsed && parser->error == YAML_SCANNER_ERROR && parser->context;
    reader->line = 1 + (parsed       ? reader->event.start_mark
                        : unfinished ? parser->context_mark
                                     : parser->problem_mark)
                           .line;
    /* Of a byte that is not text, libyaml gives only the offset. */
    for (size_t i = 0; !parsed && parser->error == YAML_READER_ERROR && i < parser->problem_offset; i++)
        reader->line += parser->input.string.start[i] == '\n';
    return parsed ? 0 : error_set(err, EINVAL, "not valid YAML: %s", reader->parser.problem);
}

static const char *scalar(const struct reader *reader)
{
    return reader->event.type == YAML_SCALAR_EVENT ? (const char *)reader->event.data.scalar.value : NULL;
}

static int read_scalar(struct reader *reader, const struct key *key, struct error *err)
{
    if (!scalar(reader) || !*scalar(reader))
        return error_set(err, EINVAL, "%s needs a plain value", key->name);
    if (key->read((struct value){scalar(reader), reader->cards}, (char *)&reader->config + key->offset, err) < 0)
        return error_wrap(err, "%s", key->name);
    return 0;
}

static int read_setting(struct reader *reader, struct error *err)
{
    const struct key *key = key_find(scalar(reader) ? scalar(reader) : "", err);
    if (!key)
        return -1;
    if (reader->given[key - keys])
        return error_set(err, EINVAL, "%s is given twice", key->name);
    reader->given[key - keys] = true;
    if (advance(reader, err) < 0)
        return -1;
    if (reader->event.type != YAML_SEQUENCE_START_EVENT || key->read != read_gpus)
        return read_scalar(reader, key, err);
    for (;;) {
        if (advance(reader, err) < 0)
            return -1;
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return 0;
        if (read_scalar(reader, key, err) < 0)
            return -1;
    }
}

static int read_stream(struct reader *reader, struct error *err)
{
    for (bool in_mapping = false; reader->event.type != YAML_STREAM_END_EVENT;) {
        if (advance(reader, err) < 0)
            return -1;
        yaml_event_type_t type = reader->event.type;
        if (in_mapping && type != YAML_MAPPING_END_EVENT) {
            if (read_setting(reader, err) < 0)
                return -1;
        } else if (type == YAML_SEQUENCE_START_EVENT || type == YAML_ALIAS_EVENT ||
                   (scalar(reader) && *scalar(reader))) {
            return error_set(err, EINVAL, "expected lines of the form 'key: value', such as 'turn: 30s'");
        } else {
            in_mapping = type == YAML_MAPPING_START_EVENT;
        }
    }
    return 0;
}

static int read_file(const char *path, struct reader *reader, struct error *err)
{
    AUTO(file_close) FILE *file = fopen(path, "re");
    AUTO(memory_free) unsigned char *text = must_calloc(LARGEST_FILE + 1, 1);
    size_t size = file ? fread(text, 1, LARGEST_FILE + 1, file) : 0;
    if (!file || ferror(file))
        return error_errno(err, "cannot read %s", path);
    if (size > LARGEST_FILE)
        return error_set(err, EFBIG, "%s is larger than %s, the most for a configuration", path,
                         size_text(LARGEST_FILE));
    yaml_parser_initialize(&reader->parser);
    yaml_parser_set_input_string(&reader->parser, text, size);
    int result = read_stream(reader, err);
    yaml_event_delete(&reader->event);
    yaml_parser_delete(&reader->parser);
    return result < 0 ? error_wrap(err, "%s, line %zu", path, reader->line) : 0;
}

int config_read(const char *path, const struct cards *cards, struct config *config, struct error *err)
{
    struct reader reader = {.cards = cards,
                            .config = {.policy = {.turn = 10 * SECOND, .park_after = 5 * MINUTE},
                                       .drain_timeout = 5 * SECOND,
                                       .host_memory = hostmem_read(getpid()).total / 4 * 3,
                                       .spill_dir = "/var/tmp",
                                       .group = NO_GROUP}};
    if (path && read_file(path, &reader, err) < 0)
        return -1;
    *config = reader.config;
    return 0;
}

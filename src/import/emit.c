#include "import/emit.h"

#include <errno.h>
#include <yaml.h>

#define WIDEST_LIST 80

/* YAML refuses these characters, or takes them for line breaks, unless they are escaped. */
static bool needs_escapes(const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if ((*c < ' ' && *c != '\n') || *c == 0x7f || (c[0] == 0xc2 && c[1] && c[1] < 0xa0) ||
            (c[0] == 0xe2 && c[1] == 0x80 && (c[2] == 0xa8 || c[2] == 0xa9)) ||
            (c[0] == 0xef && ((c[1] == 0xbb && c[2] == 0xbf) || (c[1] == 0xbf && c[2] >= 0xbe))))
            return true;
    return false;
}

/* Whether, without quotes, it might be read as something else: by us, or by a reader of YAML 1.1. */
static bool is_ambiguous(const char *text)
{
    static const char *const words[] = {"yes", "no", "on", "off", "<<"};
    json_auto_t *json = item_json(&(struct item){.text = text, .plain = true});
    for (size_t i = 0; i < COUNT(words); i++)
        if (strcasecmp(text, words[i]) == 0)
            return true;
    return !json_is_string(json) || strncmp(text, "${env.", strlen("${env.")) == 0;
}

static yaml_scalar_style_t style_of(const struct item *item)
{
    size_t size = strlen(item->text);
    if (needs_escapes(item->text) || (!item->plain && is_ambiguous(item->text)))
        return YAML_DOUBLE_QUOTED_SCALAR_STYLE;
    if (!strchr(item->text, '\n'))
        return YAML_PLAIN_SCALAR_STYLE;
    /* A block that ends in blank lines would take in the one that follows it. */
    return size > 1 && strcmp(item->text + size - 2, "\n\n") != 0 ? YAML_LITERAL_SCALAR_STYLE
                                                                  : YAML_DOUBLE_QUOTED_SCALAR_STYLE;
}

static bool fits_a_line(const struct item *list)
{
    size_t width = 0;
    ITEMS_EACH (child, list) {
        if (child->kind != ITEM_SCALAR || strpbrk(child->text, "=$\n") ||
            (width += strlen(child->text) + 2) > WIDEST_LIST)
            return false;
    }
    return true;
}

static bool emit_scalar(yaml_emitter_t *emitter, const struct item *item)
{
    yaml_event_t event;
    const char *text = item_is_null(item) ? "null" : item->text;
    return yaml_scalar_event_initialize(&event, NULL, NULL, (const yaml_char_t *)text, -1, true, true,
                                        style_of(item)) &&
           yaml_emitter_emit(emitter, &event);
}

static bool emit_item(yaml_emitter_t *emitter, const struct item *item)
{
    yaml_event_t event;
    if (item->kind == ITEM_SCALAR)
        return emit_scalar(emitter, item);
    bool is_map = item->kind == ITEM_MAP;
    if (!(is_map ? yaml_mapping_start_event_initialize(&event, NULL, NULL, true, YAML_BLOCK_MAPPING_STYLE)
                 : yaml_sequence_start_event_initialize(&event, NULL, NULL, true,
                                                        fits_a_line(item) ? YAML_FLOW_SEQUENCE_STYLE
                                                                          : YAML_BLOCK_SEQUENCE_STYLE)) ||
        !yaml_emitter_emit(emitter, &event))
        return false;
    ITEMS_EACH (child, item)
        if ((is_map && !emit_scalar(emitter, &(struct item){.text = child->key})) || !emit_item(emitter, child))
            return false;
    return yaml_emitter_emit(emitter,
                             &(yaml_event_t){.type = is_map ? YAML_MAPPING_END_EVENT : YAML_SEQUENCE_END_EVENT});
}

static int append(void *out, unsigned char *bytes, size_t size)
{
    buffer_add(out, (struct span){(const char *)bytes, size});
    return true;
}

static void space_out(struct span text, struct buffer *out)
{
    for (size_t services = 0, in_services = false; text.size;) {
        struct span line = span_take(&text, '\n');
        bool is_service = in_services && line.size > 2 && span_starts(line, "  ") && !strchr(" :", line.bytes[2]);
        in_services |= span_is(line, "services:");
        bool spaced = is_service ? services++ > 0 : span_is(line, "defaults:") || span_starts(line, "services:");
        buffer_printf(out, "%s%.*s\n", spaced ? "\n" : "", SPAN_ARGUMENTS(line));
    }
}

int emit_config(const struct item *root, struct buffer *out, struct error *err)
{
    AUTO(buffer_free) struct buffer text = {0};
    AUTO(yaml_emitter_delete) yaml_emitter_t emitter;
    yaml_emitter_initialize(&emitter);
    yaml_emitter_set_output(&emitter, append, &text);
    yaml_emitter_set_unicode(&emitter, true);
    yaml_emitter_set_width(&emitter, -1);
    if (!yaml_emitter_emit(&emitter, &(yaml_event_t){.type = YAML_STREAM_START_EVENT}) ||
        !yaml_emitter_emit(&emitter,
                           &(yaml_event_t){.type = YAML_DOCUMENT_START_EVENT, .data.document_start.implicit = true}) ||
        !emit_item(&emitter, root) ||
        !yaml_emitter_emit(&emitter,
                           &(yaml_event_t){.type = YAML_DOCUMENT_END_EVENT, .data.document_end.implicit = true}))
        return error_set(err, EINVAL, "cannot write YAML: %s", emitter.problem ? emitter.problem : "it is not UTF-8");
    space_out(buffer_span(&text), out);
    return 0;
}

void emit_comment(const char *text, struct buffer *out)
{
    json_auto_t *valid = json_string(text);
    bool sound = valid && !needs_escapes(text) && !strchr(text, '\n');
    buffer_text(out, *text ? "# " : "#");
    for (const char *c = text; *c; c++)
        *buffer_extend(out, 1) = (char)(sound || (*c >= ' ' && *c < 0x7f) ? *c : '?');
    buffer_text(out, "\n");
}

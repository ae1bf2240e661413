#include "import/rules.h"

static const struct rule *nearest(const struct rule *rules, const char *key)
{
    const struct rule *best = NULL;
    size_t least = 3;
    for (const struct rule *rule = rules; rule->key; rule++) {
        if (strcmp(rule->key, key) == 0)
            return rule;
        if (text_distance(key, rule->key) < least) {
            least = text_distance(key, rule->key);
            best = rule;
        }
    }
    return best;
}

static bool is_empty(const struct item *item)
{
    return item_is_null(item) || (!item->count && !*item->text);
}

static int apply(struct draft *draft, struct model *model, const struct item *item, const struct rule *rule)
{
    static const char *const kinds[] = {
        [ITEM_SCALAR] = "a plain value", [ITEM_LIST] = "a list", [ITEM_MAP] = "lines of the form 'key: value'"};
    struct item expanded;
    if (rule->instead)
        draft_note(draft, model, item, "%s", rule->instead);
    if (rule->within)
        return rules_apply(draft, model, item, rule->within);
    if (!rule->carry)
        return 0;
    if (item->kind != rule->kind)
        return schema_refuse(&draft->reading, item, "expected %s", kinds[rule->kind]);
    if (macros_expand(&draft->reading, &draft->macros, item, &expanded) < 0)
        return -1;
    draft->reading.line = item->line;
    return is_empty(&expanded) ? 0 : rule->carry(draft, model, &expanded);
}

int rules_apply(struct draft *draft, struct model *model, const struct item *map, const struct rule *rules)
{
    if (schema_map(&draft->reading, map) < 0)
        return -1;
    ITEMS_EACH (item, map) {
        const struct rule *rule = nearest(rules, item->key);
        if (!rule)
            draft_note(draft, model, item, "left out, as an unknown key; if it only holds anchors, nothing is lost");
        else if (strcmp(rule->key, item->key) != 0)
            draft_note(draft, model, item, "left out, as an unknown key: did you mean '%s'?", rule->key);
        else if (!is_empty(item) && apply(draft, model, item, rule) < 0)
            return error_wrap(draft->reading.err, "%s", rule->key);
        if (draft_is_overfull(draft))
            return schema_refuse(&draft->reading, item, "too much of the file cannot be carried over");
    }
    return 0;
}

bool has_variable(const char *text)
{
    return strstr(text, "${env.");
}

int rule_number(struct draft *draft, const struct item *item, long long *number)
{
    json_auto_t *json = has_variable(item->text) ? json_integer(1) : item_json(&PLAIN(item->text));
    *number = json_integer_value(json);
    return json_is_integer(json) ? 0
                                 : schema_refuse(&draft->reading, item, "'%.40s' is not a whole number", item->text);
}

int rule_seconds(struct draft *draft, struct model *model, const struct item *item, const char *key)
{
    long long seconds;
    if (rule_number(draft, item, &seconds) < 0)
        return -1;
    const char *text = has_variable(item->text) ? draft_print(draft, "%ss", item->text)
                       : seconds % 3600 == 0    ? draft_print(draft, "%lldh", seconds / 3600)
                       : seconds % 60 == 0      ? draft_print(draft, "%lldm", seconds / 60)
                                                : draft_print(draft, "%llds", seconds);
    if (seconds > 0)
        draft_set(draft, model, item, key, PLAIN(text));
    return 0;
}

int carry_unload_timeout(struct draft *draft, struct model *model, const struct item *item)
{
    return rule_seconds(draft, model, item, "stop_timeout");
}

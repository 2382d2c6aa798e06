#include "tools/weft/arguments.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/values.h"

#include <stdlib.h>
#include <string.h>

static void append(Words *words, const char *word) {
    words->items = reallocate(words->items, words->count + 1, sizeof *words->items);
    words->items[words->count++] = word;
}

/* The option that `word` names, or null. `attached` is the value within the word, if it has one. */
static const Option *find_option(const char *word, const char **attached) {
    bool is_long = word[1] == '-';
    const char *rest = word + 2 + (is_long ? strcspn(word + 2, "=") : 0);
    size_t length = rest - (word + 2);
    *attached = !*rest ? NULL : *rest == '=' ? rest + 1 : rest;
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++) {
        bool has_name = strlen(option->name) == length && !strncmp(option->name, word + 2, length);
        if (is_long ? has_name : option->letter == word[1])
            return option;
    }
    return NULL;
}

static bool check_value(const Option *option, const char *value) {
    if (!value || !*value)
        return fail_usage("--%s needs a value: %s", option->name, option->value);
    if (option->syntax && !option->syntax->accepts(value))
        return fail_usage("--%s: expected %s; found '%s'", option->name, option->syntax->expected,
                          value);
    return true;
}

/* Takes the option at `**next`, and leaves `*next` at its last word. */
static bool take_option(char ***next, Arguments *arguments) {
    const char *word = **next, *value;
    const Option *option = find_option(word, &value);
    if (!option)
        return fail_usage("unknown option '%s'; 'weft COMMAND --help' lists the options", word);
    if (!option->value && value)
        return fail_usage("--%s takes no value; found '%s'", option->name, word);
    if (option->value) {
        const char *following = (*next)[1];
        if (!value && following && strncmp(following, "--", 2) != 0)
            value = *++*next;
        if (!check_value(option, value))
            return false;
    }
    append(&arguments->values[option - OPTIONS], option->value ? value : "1");
    return true;
}

bool arguments_parse(int argc, char **argv, Arguments *arguments) {
    *arguments = (Arguments){0};
    bool options_ended = false;
    for (char **next = argv + 1; next < argv + argc; next++) {
        const char *word = *next;
        if (options_ended || word[0] != '-' || !word[1])
            append(&arguments->words, word);
        else if (!strcmp(word, "--"))
            options_ended = true;
        else if (!take_option(&next, arguments))
            return false;
    }
    return true;
}

void arguments_free(Arguments *arguments) {
    free(arguments->words.items);
    for (size_t id = 0; id < OPTION_COUNT; id++)
        free(arguments->values[id].items);
}

const char *option_text(const Arguments *arguments, OptionId id) {
    const Words *values = &arguments->values[id];
    return values->count ? values->items[values->count - 1] : NULL;
}

bool option_given(const Arguments *arguments, OptionId id) {
    return arguments->values[id].count > 0;
}

int64_t option_number(const Arguments *arguments, OptionId id, int64_t otherwise) {
    const char *text = option_text(arguments, id);
    int64_t value;
    return text && parse_whole_number(text, &value) ? value : otherwise;
}

const char *model_path(const Arguments *arguments) {
    return arguments->words.items[1];
}

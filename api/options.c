#include "api/handles.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *key;
    char *value;
    size_t room; /* for the value */
} Option;

struct weft_options {
    Arena arena;
    Option *items;
    int count, capacity;
    Listener listener;
};

weft_status weft_options_create(weft_options **options) {
    if (!GIVEN(options))
        return WEFT_BAD_ARGUMENT;
    *options = calloc(1, sizeof **options);
    return status_of(*options || FAIL_MEMORY(thread_error()));
}

static Option *find_option(const weft_options *options, const char *key) {
    for (int i = 0; options && i < options->count; i++)
        if (strcmp(options->items[i].key, key) == 0)
            return &options->items[i];
    return NULL;
}

weft_status weft_options_set(weft_options *options, const char *key, const char *value) {
    if (!GIVEN(options) || !GIVEN(key) || !GIVEN(value))
        return WEFT_BAD_ARGUMENT;
    Arena *arena = &options->arena;
    Option *earlier = find_option(options, key);
    size_t bytes = strlen(value) + 1;
    if (earlier && bytes <= earlier->room) {
        memmove(earlier->value, value, bytes);
        return WEFT_OK;
    }
    Option option = {arena_string(arena, key), arena_string(arena, value), bytes};
    if (!option.key || !option.value ||
        (!earlier &&
         !arena_grow(arena, &options->items, options->count, &options->capacity, sizeof option)))
        return status_of(FAIL_MEMORY(thread_error()));
    *(earlier ? earlier : &options->items[options->count++]) = option;
    return WEFT_OK;
}

weft_status weft_options_set_log(weft_options *options, weft_log_callback log, void *context) {
    if (!GIVEN(options))
        return WEFT_BAD_ARGUMENT;
    options->listener.log = log;
    options->listener.log_context = context;
    return WEFT_OK;
}

weft_status weft_options_set_progress(weft_options *options, weft_progress_callback progress,
                                      void *context) {
    if (!GIVEN(options))
        return WEFT_BAD_ARGUMENT;
    options->listener.progress = progress;
    options->listener.progress_context = context;
    return WEFT_OK;
}

Listener options_listener(const weft_options *options) {
    return options ? options->listener : (Listener){0};
}

bool options_clone(const weft_options *options, weft_options **clone) {
    *clone = NULL;
    if (!options)
        return true;
    bool ok = weft_options_create(clone) == WEFT_OK;
    for (int i = 0; ok && i < options->count; i++)
        ok = option_copy(*clone, options, options->items[i].key);
    if (ok) {
        (*clone)->listener = options->listener;
        return true;
    }
    weft_options_free(*clone);
    *clone = NULL;
    return false;
}

void weft_options_free(weft_options *options) {
    if (options)
        arena_release(&options->arena);
    free(options);
}

const char *option_text(const weft_options *options, const char *key) {
    const Option *option = find_option(options, key);
    return option ? option->value : NULL;
}

bool parse_integer(const char *text, const char *end, int lowest, int highest, int *value) {
    int64_t number = 0;
    for (const char *digit = text; digit < end; digit++) {
        if (*digit < '0' || *digit > '9' || number > highest)
            return false;
        number = number * 10 + (*digit - '0');
    }
    if (text == end || number < lowest || number > highest)
        return false;
    *value = (int)number;
    return true;
}

const char *parse_decimal(const char *text, double *number) {
    double digits = 0, scale = 1;
    for (; *text >= '0' && *text <= '9'; text++)
        digits = digits * 10 + (*text - '0');
    if (*text == '.') {
        for (text++; *text >= '0' && *text <= '9'; text++) {
            digits = digits * 10 + (*text - '0');
            scale *= 10;
        }
    }
    *number = digits / scale;
    return text;
}

bool option_integer(const weft_options *options, const char *key, int lowest, int highest,
                    int *value, Error *error) {
    const char *text = option_text(options, key);
    if (!text || parse_integer(text, text + strlen(text), lowest, highest, value))
        return true;
    return FAIL(error, STATUS_BAD_ARGUMENT, "%s must be a number from %d to %d, but is \"%s\"", key,
                lowest, highest, text);
}

bool option_flag(const weft_options *options, const char *key, bool *value, Error *error) {
    int number = *value;
    bool valid = option_integer(options, key, 0, 1, &number, error);
    *value = number;
    return valid;
}

bool option_decibels(const weft_options *options, const char *key, double *value, Error *error) {
    const double most = 300;
    const char *text = option_text(options, key);
    return !text || (!*parse_decimal(text, value) && *value > 0 && *value <= most) ||
           FAIL(error, STATUS_BAD_ARGUMENT,
                "%s must be decibels above 0 and at most 300, such as 30, but is \"%s\"", key,
                text);
}

bool option_choice(const weft_options *options, const char *key, const char *const *names,
                   int *choice, Error *error) {
    const char *text = option_text(options, key);
    Text list = {0};
    for (*choice = 0; text && names[*choice] && strcmp(text, names[*choice]) != 0; ++*choice)
        text_format(&list, "%s%s",
                    *choice == 0         ? ""
                    : names[*choice + 1] ? ", "
                                         : " or ",
                    names[*choice]);
    bool found = names[*choice] || FAIL(error, STATUS_BAD_ARGUMENT, "%s must be %s, but is \"%s\"",
                                        key, text_view(&list), text);
    text_release(&list);
    return found;
}

bool option_real(const weft_options *options, const char *key, double limit, double *value,
                 Error *error) {
    const int farthest = 300;
    const char *text = option_text(options, key);
    if (!text)
        return true;
    const char *rest = parse_decimal(text, value), *end = text + strlen(text);
    bool valid = rest > text;
    if (*rest == 'e' || *rest == 'E') {
        int exponent = 0;
        valid = valid && parse_integer(rest + 1 + (rest[1] == '-' || rest[1] == '+'), end, 0,
                                       farthest, &exponent);
        *value = rest[1] == '-' ? *value / pow(10, exponent) : *value * pow(10, exponent);
        rest = end;
    }
    return (valid && !*rest && *value < limit) ||
           FAIL(error, STATUS_BAD_ARGUMENT,
                "%s must be a number of 0 or more%s, such as 0.9 or 1e-4, but is \"%s\"", key,
                limit == 1 ? " and below 1" : "", text);
}

bool option_patterns(const weft_options *options, const char *key, Patterns *patterns, Arena *arena,
                     Error *error) {
    const char *text = option_text(options, key);
    char *rest = text ? arena_string(arena, text) : NULL;
    const char **items = text ? ARENA_NEW(arena, const char *, strlen(text) + 1) : NULL;
    *patterns = (Patterns){items, 0};
    while (rest && items)
        items[patterns->count++] = strsep(&rest, ",");
    return !text || patterns->count > 0 || FAIL_MEMORY(error);
}

bool options_check(const weft_options *options, const char *const *keys, Error *error) {
    for (int i = 0; options && i < options->count; i++) {
        const char *const *key = keys;
        while (*key && strcmp(*key, options->items[i].key) != 0)
            key++;
        if (*key)
            continue;
        Text known = {0};
        for (key = keys; *key; key++)
            text_format(&known, "%s%s", key == keys ? "" : ", ", *key);
        error_set(error, STATUS_BAD_ARGUMENT, "there is no option \"%s\" here; the options are: %s",
                  options->items[i].key, *keys ? text_view(&known) : "none");
        text_release(&known);
        return false;
    }
    return true;
}

void option_remove(weft_options *options, const char *key) {
    Option *option = find_option(options, key);
    if (option)
        *option = options->items[--options->count];
}

bool option_copy(weft_options *to, const weft_options *from, const char *key) {
    const char *value = option_text(from, key);
    return !value || weft_options_set(to, key, value) == WEFT_OK;
}

bool split_session_options(const weft_options *options, const char *const *own_keys,
                           weft_options **session_options, Error *error) {
    enum { MOST_KEYS = 64 };
    const char *keys[MOST_KEYS + 1] = {NULL};
    int count = 0;
    for (const char *const *key = own_keys; *key && count < MOST_KEYS; key++)
        keys[count++] = *key;
    bool ok = weft_options_create(session_options) == WEFT_OK;
    for (const char *const *key = session_keys; ok && *key && count < MOST_KEYS; key++) {
        keys[count++] = *key;
        ok = option_copy(*session_options, options, *key);
    }
    if (ok)
        (*session_options)->listener = options_listener(options);
    return ok && options_check(options, keys, error);
}

#include "api/strategy.h"

#include "api/handles.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

static const char *const strategy_names[] = {
    [STRATEGY_AUTO] = "auto",
    [STRATEGY_SPLIT] = "split",
    [STRATEGY_PIECES] = "pieces",
    [STRATEGY_PIPELINE] = "pipeline",
};

static bool read_kind(Strategy *strategy, const char *name, Error *error) {
    for (int kind = 0; kind < COUNT_OF(strategy_names); kind++) {
        strategy->kind = (StrategyKind)kind;
        if (!name || strcmp(name, strategy_names[kind]) == 0)
            return true;
    }
    return FAIL(error, STATUS_BAD_ARGUMENT,
                "strategy must be auto, split, pieces or pipeline, but is \"%s\"", name);
}

/* ---- Memory limits ---- */

/* The bytes in "", "K", "MiB" and so on; 0 for anything else. */
static double unit_bytes(const char *suffix) {
    static const char letters[] = "KMGT";
    if (!*suffix)
        return 1;
    const char *letter = strchr(letters, toupper((unsigned char)*suffix));
    if (!letter || (suffix[1] && strcmp(suffix + 1, "iB") != 0))
        return 0;
    return (double)((int64_t)1024 << 10 * (letter - letters));
}

/* Such as "4096", "64M" or "1.5GiB". */
static bool parse_bytes(const char *text, size_t *bytes) {
    double number = 0;
    const char *suffix = parse_decimal(text, &number);
    number *= unit_bytes(suffix);
    bool valid = number >= 1 && number <= (double)(SIZE_MAX / 4);
    *bytes = valid ? (size_t)number : 0;
    return valid;
}

static bool read_limits(Strategy *strategy, const char *text, Error *error) {
    size_t limit = 0;
    if (text && !parse_bytes(text, &limit))
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "memory-limit must be a size such as 65536, 64M or 1.5G, but is \"%s\"", text);
    for (int device = 0; device < strategy->devices->count; device++)
        strategy->limits[device] = text ? limit : strategy->devices->free_bytes[device];
    return true;
}

/* ---- Pins ---- */

static bool find_device(const DeviceList *list, const char *name, int *device, Error *error) {
    for (*device = 0; *device < list->count; ++*device)
        if (strcmp(list->devices[*device]->name, name) == 0)
            return true;
    Text names = {0};
    for (int i = 0; i < list->count; i++)
        text_format(&names, "%s%s", i ? ", " : "", list->devices[i]->name);
    error_set(error, STATUS_BAD_ARGUMENT, "pin: \"%s\" is not among the devices, which are: %s",
              name, text_view(&names));
    text_release(&names);
    return false;
}

static bool check_pattern(const Pin *pin, const Graph *graph, Error *error) {
    const char *example = NULL;
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        if (node->op == OP_SOURCE && pin_matches(pin, node->attrs.source))
            return true;
        example = node->op == OP_SOURCE && !example ? node->attrs.source->name : example;
    }
    return FAIL(error, STATUS_BAD_ARGUMENT,
                "pin: the pattern \"%s\" matches no node's whole name; the first node is \"%s\"",
                pin->pattern, example ? example : "");
}

/* "PATTERN=DEVICE", which it takes apart. */
static bool parse_pin(const Strategy *strategy, char *text, Pin *pin, Error *error) {
    char *equals = strrchr(text, '=');
    if (!equals)
        return FAIL(error, STATUS_BAD_ARGUMENT, "pin must be PATTERN=DEVICE, but is \"%s\"", text);
    *equals = '\0';
    pin->pattern = text;
    return find_device(strategy->devices, equals + 1, &pin->device, error);
}

static bool read_pins(Strategy *strategy, const char *text, const Model *model, Arena *arena,
                      Error *error) {
    char *rest = text ? arena_string(arena, text) : NULL;
    if (text && !rest)
        return FAIL_MEMORY(error);
    for (int capacity = 0; rest;) {
        if (!arena_grow(arena, &strategy->pins, strategy->pin_count, &capacity, sizeof(Pin)))
            return FAIL_MEMORY(error);
        Pin *pin = &strategy->pins[strategy->pin_count++];
        if (!parse_pin(strategy, strsep(&rest, ","), pin, error) ||
            !check_pattern(pin, model->graph, error))
            return false;
    }
    return true;
}

bool strategy_read(Strategy *strategy, const weft_options *options, const Model *model,
                   const DeviceList *devices, Arena *arena, Error *error) {
    *strategy = (Strategy){.devices = devices};
    if (!read_kind(strategy, option_text(options, "strategy"), error) ||
        !option_integer(options, "micro-batch", 1, INT_MAX, &strategy->micro_batch, error) ||
        !option_flag(options, "rebatch", &strategy->rebatch, error) ||
        !read_limits(strategy, option_text(options, "memory-limit"), error))
        return false;
    if (strategy->kind == STRATEGY_SPLIT && strategy->micro_batch > 0)
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "micro-batch does not go with the strategy split, which gives each device one "
                    "piece");
    const char *feed = option_text(options, "feed");
    bool feeds_shares = feed && strcmp(feed, "share") == 0;
    if (feeds_shares &&
        (strategy->kind > STRATEGY_SPLIT || strategy->micro_batch > 0 || strategy->rebatch))
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "where each rank feeds its share, the strategy is split, without micro-batch "
                    "or rebatch");
    return read_pins(strategy, option_text(options, "pin"), model, arena, error) &&
           choose_configuration(strategy, option_text(options, "configuration"), feeds_shares,
                                model, arena, error);
}

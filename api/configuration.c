/* Chooses among a model's multi-device configurations, and says what became of it. */
#include "api/handles.h"
#include "api/strategy.h"

#include <string.h>

typedef struct {
    Strategy *strategy;
    const Model *model;
    Arena *arena;
    bool failed; /* memory ran out */
} Chooser;

static void note(Chooser *chooser, const Configuration *about, const char *format, ...)
    PRINTF_LIKE(3);
static void note(Chooser *chooser, const Configuration *about, const char *format, ...) {
    Error line;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&line, STATUS_OK, format, arguments);
    va_end(arguments);
    error_prefix(&line, "the model's configuration \"%s\"", about->name);
    const char *earlier = chooser->strategy->notes;
    chooser->strategy->notes =
        arena_format(chooser->arena, "%s%s\n", earlier ? earlier : "", line.message);
    chooser->failed |= !chooser->strategy->notes;
}

static bool find_named(const Model *model, const char *name, const Configuration **found,
                       Error *error) {
    Text names = {0};
    *found = NULL;
    for (int i = 0; i < model->configuration_count; i++) {
        const Configuration *candidate = model->configurations[i];
        *found = strcmp(candidate->name, name) == 0 ? candidate : *found;
        text_format(&names, "\"%s\", ", candidate->name);
    }
    bool exists = *found || strcmp(name, "none") == 0 ||
                  FAIL(error, STATUS_BAD_ARGUMENT,
                       "configuration: the model has no \"%s\"; the choices are: %snone", name,
                       text_view(&names));
    text_release(&names);
    if (*found && (*found)->fault)
        return FAIL(error, STATUS_BAD_MODEL, "%s: configuration \"%s\": %s", model->path, name,
                    (*found)->fault);
    return exists;
}

/* The best has as many devices as the session; then come those with fewer, then those with more. */
static int64_t misfit(const Configuration *configuration, int device_count) {
    return configuration->device_count <= device_count ? device_count - configuration->device_count
                                                       : configuration->device_count;
}

static const Configuration *find_closest(Chooser *chooser) {
    enum { MOST_NOTED_FAULTS = 8 };
    int device_count = chooser->strategy->devices->count, faults = 0;
    const Configuration *best = NULL;
    for (int i = 0; i < chooser->model->configuration_count; i++) {
        const Configuration *candidate = chooser->model->configurations[i];
        if (candidate->fault && faults++ < MOST_NOTED_FAULTS)
            note(chooser, candidate, "ignored, since it is not valid: %s", candidate->fault);
        if (candidate->fault || candidate->device_count == 1)
            continue;
        if (!best || misfit(candidate, device_count) < misfit(best, device_count))
            best = candidate;
    }
    return best;
}

static void note_backward_edge(Chooser *chooser, const Configuration *configuration) {
    const Graph *graph = chooser->model->graph;
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        int stage =
            node->op == OP_SOURCE ? annotated_stage(node->attrs.source, configuration) : NO_STAGE;
        for (int i = 0; stage != NO_STAGE && i < node->input_count; i++) {
            const Node *maker = node->inputs[i] ? node->inputs[i]->node : NULL;
            if (!maker || maker->op != OP_SOURCE || maker->input_count == 0 ||
                annotated_stage(maker->attrs.source, configuration) <= stage)
                continue;
            note(chooser, configuration,
                 "node \"%s\" reads \"%s\" from a later stage, so the stages wait for each other",
                 node->attrs.source->name, node->inputs[i]->name);
            return;
        }
    }
}

static void follow(Chooser *chooser, const Configuration *configuration, bool feeds_shares) {
    Strategy *strategy = chooser->strategy;
    GivenStages *given = ARENA_NEW(chooser->arena, GivenStages, 1);
    if (given)
        *given = (GivenStages){configuration, .device_count = strategy->devices->count};
    if (!given || !find_given_stages(chooser->model->graph, given, chooser->arena)) {
        chooser->failed = true;
    } else if (given->number_count < 2) {
        note(chooser, configuration, "it has no pipeline, so weft divides the work itself");
    } else if (feeds_shares || strategy->kind == STRATEGY_SPLIT ||
               strategy->kind == STRATEGY_PIECES) {
        note(chooser, configuration, "its %d stages yield to the option %s", given->number_count,
             feeds_shares ? "feed" : "strategy");
    } else {
        strategy->given = given;
        if (given->number_count > given->stage_count)
            note(chooser, configuration, "its %d stages are merged into %d, one for each device",
                 given->number_count, given->stage_count);
        else
            note(chooser, configuration, "its %d stages are followed", given->number_count);
        note_backward_edge(chooser, configuration);
    }
}

bool choose_configuration(Strategy *strategy, const char *name, bool feeds_shares,
                          const Model *model, Arena *arena, Error *error) {
    Chooser chooser = {strategy, model, arena};
    const Configuration *chosen = NULL;
    if (name && !find_named(model, name, &chosen, error))
        return false;
    if (strategy->devices->count == 1)
        return true;
    chosen = name ? chosen : find_closest(&chooser);
    if (chosen)
        follow(&chooser, chosen, feeds_shares);
    return !chooser.failed || FAIL_MEMORY(error);
}

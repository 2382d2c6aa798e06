/* What a session tells of itself: its stages, trace, notes and statistics. */
#include "api/compound_ports.h"
#include "api/describe.h"
#include "api/notes.h"
#include "api/report.h"
#include "api/session_state.h"

#include <string.h>

static bool find_stage(const char *name, int *stage, Error *error) {
    Text names = {0};
    for (*stage = 0; *stage < stage_count(); ++*stage) {
        const char *candidate = weft_stage_name((size_t)*stage);
        if (name ? strcmp(name, candidate) == 0 : *stage == stage_count() - 1)
            break;
        text_format(&names, "%s%s", *stage ? ", " : "", candidate);
    }
    bool found = *stage < stage_count() ||
                 FAIL(error, STATUS_BAD_ARGUMENT, "there is no stage \"%s\"; the stages are: %s",
                      name, text_view(&names));
    text_release(&names);
    return found;
}

/* A public function that shows a stage. */
typedef struct {
    const char *name;
    bool (*write)(const Compiled *compiled, int stage, const DeviceList *devices, Text *text,
                  Error *error);
    bool needs_weights;
} StageFormat;

static bool print_stage(const Compiled *compiled, int stage, const DeviceList *devices, Text *text,
                        Error *error) {
    (void)stage;
    if (compiled->plan)
        plan_print(compiled->plan, text);
    else
        graph_print(compiled->graph, text);
    return write_report(compiled, devices, text, error);
}

static bool write_stage(weft_session *session, int stage, StageFormat format, Text *text,
                        Error *error) {
    Compiler compiler = session->compiler;
    compiler.only_drafts = !format.needs_weights;
    Compiled *compiled = compile(&compiler, &session->feed, stage, error);
    bool written = compiled && format.write(compiled, stage, session->devices, text, error);
    compiled_free(compiled);
    return written;
}

static weft_status inspect_stage(weft_session *session, const weft_binding *inputs,
                                 size_t input_count, const weft_options *options,
                                 StageFormat format, char **text) {
    if (!GIVEN_TO(format.name, text))
        return WEFT_BAD_ARGUMENT;
    *text = NULL;
    Error *error = thread_error();
    if (!GIVEN_TO(format.name, session))
        return WEFT_BAD_ARGUMENT;
    const Model *model = session->compiler.model;
    SessionRanks *ranks = &session->ranks;
    int stage = 0;
    Text listing = {0};
    if (!turn_take(&session->turn, thread_error()))
        return status_of(false);
    watch_start(&ranks->watch);
    FlatCall call = {0};
    RunRequest flat = {inputs, input_count};
    bool fed = (input_count == 0 || GIVEN_TO(format.name, inputs)) &&
               options_check(options, (const char *const[]){"after", NULL}, error) &&
               find_stage(option_text(options, "after"), &stage, error) &&
               flat_call_begin(&call, session->declared, session->model->model, &flat, error) &&
               bind_inputs(model, flat.inputs, flat.input_count, false, &session->feed, error) &&
               caller_memory_begin(&session->memory, flat.inputs, flat.input_count, NULL, 0,
                                   &session->feed, error) &&
               learn_inputs(&session->strings, model, flat.inputs, flat.input_count, &session->feed,
                            error);
    bool printed = agree_on_inputs(ranks, TOPIC_INSPECT, fed, model, &session->feed, error) &&
                   write_stage(session, stage, format, &listing, error);
    printed = ranks_agree(ranks->watch.peers, TOPIC_INSPECT, printed, error);
    flat_call_release(&call);
    caller_memory_end(&session->memory);
    strings_clear(&session->strings);
    turn_give(&session->turn);
    return give_text(&listing, printed, text);
}

weft_status weft_session_inspect(weft_session *session, const weft_binding *inputs,
                                 size_t input_count, const weft_options *options, char **text) {
    return inspect_stage(session, inputs, input_count, options,
                         (StageFormat){__func__, print_stage, .needs_weights = true}, text);
}

weft_status weft_session_describe(weft_session *session, const weft_binding *inputs,
                                  size_t input_count, const weft_options *options, char **json) {
    return inspect_stage(session, inputs, input_count, options,
                         (StageFormat){__func__, describe_stage}, json);
}

weft_status weft_session_trace(weft_session *session, char **json) {
    if (!GIVEN(json))
        return WEFT_BAD_ARGUMENT;
    *json = NULL;
    if (!GIVEN(session))
        return WEFT_BAD_ARGUMENT;
    Text copy = {0};
    if (!turn_take(&session->turn, thread_error()))
        return status_of(false);
    text_append(&copy, text_view(&session->trace));
    copy.failed = copy.failed || session->trace.failed;
    turn_give(&session->turn);
    bool recorded = copy.length > 0 || copy.failed ||
                    FAIL(thread_error(), STATUS_BAD_ARGUMENT, "there is no trace: %s",
                         session->traces ? "the latest run did not succeed, or there was none"
                                         : "the session was made without the option trace");
    return give_text(&copy, recorded, json);
}

weft_status weft_session_notes(weft_session *session, char **text) {
    if (!GIVEN(text))
        return WEFT_BAD_ARGUMENT;
    *text = NULL;
    if (!GIVEN(session))
        return WEFT_BAD_ARGUMENT;
    Text notes = {0};
    if (!turn_take(&session->turn, thread_error()))
        return status_of(false);
    const Compiled *latest = plan_cache_latest(&session->plans);
    write_device_notes(session->devices, &notes);
    if (session->ranks.feeds_shares)
        shares_note(&session->ranks.shares, &notes);
    if (latest)
        write_notes(latest, session->devices, &notes);
    turn_give(&session->turn);
    return give_text(&notes, true, text);
}

/* Of the device with this name, or with null the highest of all; -1 if there is no such device. */
static int64_t peak_bytes(const weft_session *session, const char *name) {
    int64_t peak = -1;
    for (int device = 0; device < session->devices->count; device++)
        if (!name || strcmp(session->devices->devices[device]->name, name) == 0)
            peak = max_int(peak, (int64_t)executor_peak_bytes(session->compiler.executor, device));
    return peak;
}

weft_status weft_session_statistic(weft_session *session, const char *name, double *value) {
    if (!GIVEN(session) || !GIVEN(name) || !GIVEN(value))
        return WEFT_BAD_ARGUMENT;
    if (!turn_take(&session->turn, thread_error()))
        return status_of(false);
    ExecutorStatistics held = executor_statistics(session->compiler.executor);
    const Compiled *latest = plan_cache_latest(&session->plans);
    static const char of_device[] = "peak_bytes:";
    int64_t device_peak = strncmp(name, of_device, strlen(of_device)) == 0
                              ? peak_bytes(session, name + strlen(of_device))
                              : -1;
    const struct {
        const char *name;
        double value;
    } figures[] = {
        {"devices", session->devices->count},
        {"threads", session->devices->threads},
        {"plans_built", (double)session->plans.built},
        {"plan_ms", session->plans.build_ms},
        {"weights_prepared", (double)held.weights_prepared},
        {"weights_packed", (double)held.weights_packed},
        {"weight_bytes", (double)held.weight_bytes},
        {"arena_bytes", (double)held.arena_bytes},
        {"memory_limit", (double)session->compiler.strategy.limits[0]},
        {"peak_bytes", (double)peak_bytes(session, NULL)},
        {device_peak >= 0 ? name : "peak_bytes", (double)device_peak},
        {"divided_share", latest && session->devices->count > 1
                              ? divided_share(latest->graph, plan_sizes(latest->plan))
                              : 0},
    };
    turn_give(&session->turn);
    for (int i = 0; i < COUNT_OF(figures); i++) {
        if (strcmp(figures[i].name, name) == 0) {
            *value = figures[i].value;
            return WEFT_OK;
        }
    }
    return status_of(
        FAIL(thread_error(), STATUS_BAD_ARGUMENT, "there is no statistic \"%s\"", name));
}

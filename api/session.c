/* A session: devices, an executor on them, and the plans for the shapes that it has seen. */
#include "api/session.h"

#include "api/compound_ports.h"
#include "api/notes.h"
#include "api/report.h"
#include "api/session_state.h"
#include "passes/precision.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A leaner plan leaves at least one part in so many of the memory limit more. */
enum { RESERVE_STEPS = 64 };

const char *const session_keys[] = {
    "devices",   "threads", "streams",        "batch-axis",  "isa",           "trace", "verify",
    "timeout",   "feed",    "memory-limit",   "strategy",    "micro-batch",   "pin",   "rebatch",
    "precision", "tune",    "no-cuda-graphs", "no-winograd", "configuration", "seed",  NULL};

static bool read_options(weft_session *session, const weft_options *options, Error *error) {
    const Model *model = model_with_key(session->model->model, &session->arena);
    if (!model)
        return FAIL_MEMORY(error);
    Compiler *compiler = &session->compiler;
    InputAxes *axes = ARENA_NEW(&session->arena, InputAxes, model->input_count);
    session->feed.types = ARENA_NEW(&session->arena, Type, model->input_count);
    session->feed.data = ARENA_NEW(&session->arena, const void *, model->input_count);
    session->results = ARENA_NEW(&session->arena, Tensor, 2 * model->output_count);
    session->handles = ARENA_NEW(&session->arena, weft_tensor *, 2 * model->output_count);
    if (!axes || !session->feed.types || !session->feed.data || !session->results ||
        !session->handles)
        return FAIL_MEMORY(error);
    if (model->has_key) {
        session->feed.types[own_input_count(model)].dtype = DTYPE_U64;
        session->feed.data[own_input_count(model)] = &session->key;
    }
    compiler->model = model;
    compiler->listener = options_listener(options);
    compiler->watch = &session->ranks.watch;
    compiler->passes.inputs = axes;
    compiler->passes.has_variables = session->model->has_variables;
    compiler->passes.trained = session->model->trained;
    compiler->passes.trained_count = session->model->trained_count;
    return options_check(options, session_keys, error) &&
           option_flag(options, "trace", &session->traces, error) &&
           option_integer(options, "seed", 0, INT_MAX, &session->seed, error) &&
           option_flag(options, "verify", &compiler->verify, error) &&
           precision_from_name(option_text(options, "precision"), &compiler->passes.precision,
                               error) &&
           describe_input_axes(model, option_text(options, "batch-axis"), axes, error) &&
           session_ranks_configure(&session->ranks, model, options, axes, error);
}

static bool start_executor(weft_session *session, const weft_options *options, Error *error) {
    Compiler *compiler = &session->compiler;
    DeviceList *list = session->devices;
    Peers *peers = session->ranks.watch.peers;
    bool opened =
        compiler->executor || (peers ? device_list_open_on_ranks(list, options, peers, error)
                                     : device_list_open(list, options, NO_NEIGHBOURS, error));
    if (!opened || !model_check_support(compiler->model, error) ||
        !strategy_read(&compiler->strategy, options, compiler->model, list, &session->arena, error))
        return false;
    if (session->declared != session->model->model &&
        (compiler->strategy.rebatch || session->ranks.feeds_shares))
        return FAIL(error, STATUS_UNSUPPORTED,
                    "%s: its inputs and outputs must be tensors to be cut into samples, as %s does",
                    compiler->model->path, compiler->strategy.rebatch ? "rebatch" : "feed=share");
    if (!caller_memory_create(&session->memory, compiler->model, list,
                              peers || compiler->strategy.rebatch, &session->arena, error))
        return false;
    if (!learn_constants(&session->constants, compiler->model->graph, error))
        return false;
    session->strings.base = &session->constants;
    session->feed.any_batch = compiler->strategy.rebatch;
    compiler->passes.device_count = list->count;
    compiler->passes.targets = list->targets;
    compiler->evaluator = cpu_evaluator(list->host);
    if (!compiler->executor)
        compiler->executor =
            executor_create(list->devices, list->count, compiler->evaluator, error);
    for (int device = 0; compiler->executor && device < list->count; device++)
        executor_limit_memory(compiler->executor, device, compiler->strategy.limits[device]);
    /* To verify or to trace is to watch the devices work side by side. */
    if (compiler->executor && !compiler->verify && !session->traces)
        executor_keep_small_work(compiler->executor);
    return compiler->executor != NULL;
}

/* A rank that fails goes on to the next meeting, to tell the others. */
static bool set_up(weft_session *session, const weft_model *model, const weft_options *options,
                   Error *error) {
    SessionRanks *ranks = &session->ranks;
    session->model = model ? model_with_tensor_ports(model, error) : NULL;
    session->declared = model ? model->model : NULL;
    bool ok = (model || FAIL(error, STATUS_BAD_ARGUMENT, "weft_session_create: model is null")) &&
              session->model && read_options(session, options, error);
    ok = agree_on_setting(ranks, ok, session->compiler.model, options, session_keys, error) && ok &&
         start_executor(session, options, error);
    if (!agree_on_executor(ranks, ok, &session->compiler, &session->arena, error))
        return false;
    log_devices(&session->compiler.listener, session->devices);
    session->queue = ranks->watch.peers ? NULL : run_queue_create(session, error);
    return ranks->watch.peers || session->queue;
}

weft_session *session_create_beside(weft_session *first, const weft_model *model,
                                    const weft_communicator *communicator,
                                    const weft_options *options) {
    Error *error = thread_error();
    weft_session *made = calloc(1, sizeof *made);
    if (!made) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    made->turn = TURN_INITIALIZER;
    made->devices = first ? first->devices : &made->own_devices;
    made->compiler.executor = first ? first->compiler.executor : NULL;
    if (ranks_open(&made->ranks.watch, communicator, error) && set_up(made, model, options, error))
        return made;
    weft_session_free(made);
    return NULL;
}

weft_status weft_session_create_on_ranks(const weft_model *model,
                                         const weft_communicator *communicator,
                                         const weft_options *options, weft_session **session) {
    if (!GIVEN(session))
        return WEFT_BAD_ARGUMENT;
    *session = session_create_beside(NULL, model, communicator, options);
    return status_of(*session != NULL);
}

/* Another session may have had the executor last. */
static void begin_call(weft_session *session) {
    watch_start(&session->ranks.watch);
    executor_watch(session->compiler.executor, &session->ranks.watch);
    executor_join(session->compiler.executor, session->ranks.watch.peers);
    executor_use_strings(session->compiler.executor, &session->strings);
}

Executor *session_lend_executor(weft_session *session, int *device_count) {
    begin_call(session);
    *device_count = session->devices->count;
    return session->compiler.executor;
}

/* Whether its arenas fit beside its own weights, and beside those of the session's latest plan. */
static bool fits_beside(const weft_session *session, const Plan *plan, bool *fits, Error *error) {
    const Compiled *latest = plan_cache_latest(&session->plans);
    MemoryNeeds own[MAX_DEVICES], others[MAX_DEVICES];
    if (!plan_needs(plan, own, error) || !plan_needs(latest ? latest->plan : plan, others, error))
        return false;
    *fits = true;
    for (int d = 0; d < session->devices->count; d++) {
        size_t weights = own[d].weights > others[d].weights ? own[d].weights : others[d].weights;
        *fits = *fits && weights + own[d].arena <= session->compiler.strategy.limits[d];
    }
    return true;
}

/* For speed where there is room, and else in the graph's order. */
static Plan *draft_beside(const weft_session *session, const Graph *graph, Error *error) {
    Plan *plan = plan_draft(session->compiler.executor, graph, (Pace){0}, error);
    bool fits = false, is_measured = plan && fits_beside(session, plan, &fits, error);
    if (fits)
        return plan;
    plan_free(plan);
    return is_measured ? plan_draft(session->compiler.executor, graph, (Pace){1}, error) : NULL;
}

Plan *session_plan(weft_session *session, const Graph *graph, Error *error) {
    const Compiler *compiler = &session->compiler;
    Plan *plan = graph ? draft_beside(session, graph, error) : NULL;
    bool sound = plan && plan_make_room(plan, error) &&
                 (!compiler->verify || (graph_verify(graph, error) && plan_check(plan, error)));
    if (ranks_agree(session->ranks.watch.peers, TOPIC_PLAN, sound, error))
        return plan;
    plan_free(plan);
    return NULL;
}

weft_status weft_session_create(const weft_model *model, const weft_options *options,
                                weft_session **session) {
    return weft_session_create_on_ranks(model, NULL, options, session);
}

const Compiler *session_compiler(const weft_session *session) {
    return &session->compiler;
}

void session_count_runs_from(weft_session *session, uint64_t runs) {
    session->runs = runs;
}

const Compiled *session_latest_plan(const weft_session *session) {
    return plan_cache_latest(&session->plans);
}

RunQueue *session_queue(const weft_session *session) {
    return session->queue;
}

void weft_session_free(weft_session *session) {
    if (session && (!session->queue || run_queue_close(session->queue)))
        session_destroy(session);
}

void session_destroy(weft_session *session) {
    Executor *executor = session->compiler.executor;
    if (executor)
        executor_watch(executor, &session->ranks.watch);
    plan_cache_release(&session->plans);
    if (session->devices == &session->own_devices) {
        executor_free(executor);
    } else if (executor) {
        executor_watch(executor, NULL);
        executor_use_strings(executor, NULL);
    }
    strings_clear(&session->constants);
    device_list_close(&session->own_devices);
    session_ranks_release(&session->ranks);
    weft_model_free(session->model);
    text_release(&session->trace);
    arena_release(&session->arena);
    buffer_release_spares();
    turn_destroy(&session->turn);
    free(session);
}

static void release_results(weft_session *session) {
    for (int i = 0; i < 2 * session->compiler.model->output_count; i++) {
        if (!caller_memory_holds(&session->memory, i, &session->results[i]))
            buffer_free(session->results[i].data);
        session->results[i].data = NULL;
    }
}

/* A kernel counts rows within its shard. The run is repeated on one device, so that a bad index
 * gets the same message on any number of them. */
static void restate_on_one_device(void *context, Error *error) {
    weft_session *session = context;
    Compiler alone = session->compiler;
    alone.passes.device_count = 1;
    alone.passes.shares = NULL;
    alone.strategy.pin_count = 0;
    alone.strategy.keeps_batch_whole = true;
    Error again;
    Compiled *compiled = compile(&alone, &session->feed, stage_count() - 1, &again);
    if (compiled && compiled_run(&alone, compiled, &session->feed, session->results, NULL, &again))
        release_results(session);
    else if (again.status == STATUS_BAD_INPUT)
        *error = again;
    else if (again.status == STATUS_NO_MEMORY)
        error_set(error, error->status,
                  "%s (rows may count within a piece: the whole batch does not fit on one device)",
                  error->message);
    compiled_free(compiled);
}

static const weft_binding *first_of_its_name(const weft_binding *outputs, size_t index) {
    const weft_binding *first = outputs;
    while (strcmp(first->name, outputs[index].name) != 0)
        first++;
    return first;
}

/* The new tensors come last, since they are what a failure would have to take back. */
static bool hand_over(weft_session *session, weft_binding *outputs, size_t count, Error *error) {
    const Model *model = session->compiler.model;
    for (size_t i = 0; i < count; i++) {
        Tensor *result = &session->results[find_output(model, &outputs[i], error)];
        if (!spell_result(&session->strings, result, error))
            return false;
        if (!result->data)
            return FAIL(error, STATUS_BAD_ARGUMENT,
                        "\"%s\" can be asked for only where rebatch applies", outputs[i].name);
        if (outputs[i].tensor &&
            !caller_memory_deliver(&session->memory, &outputs[i], result, error))
            return false;
    }
    bool made = true;
    for (size_t i = 0; i < count; i++) {
        if (first_of_its_name(outputs, i) != &outputs[i])
            continue;
        int index = find_output(model, &outputs[i], error);
        session->handles[index] =
            outputs[i].tensor ? NULL : tensor_handle(&session->results[index], false);
        made = made && (outputs[i].tensor || session->handles[index]);
    }
    for (size_t i = 0; i < count; i++) {
        int index = find_output(model, &outputs[i], error);
        const weft_binding *first = first_of_its_name(outputs, i);
        if (first != &outputs[i]) {
            outputs[i].tensor = tensor_retain(first->tensor);
        } else if (!made) {
            weft_tensor_free(session->handles[index]);
        } else if (!outputs[i].tensor) {
            outputs[i].tensor = session->handles[index];
            outputs[i].tensor->owns_data = true;
            session->results[index].data = NULL;
        }
    }
    return made || FAIL_MEMORY(error);
}

/* Null unless every rank has the plan. They build plans together, so none may keep one that another
 * lacks. */
static const Compiled *confirm_plan(weft_session *session, const Compiled *compiled, Error *error) {
    if (compiled && session->plans_logged < session->plans.built)
        log_plan(&session->compiler, compiled, session->plans.build_ms, session->devices);
    session->plans_logged = session->plans.built;
    if (agree_on_plan(&session->ranks, compiled, error))
        return compiled;
    if (session->ranks.watch.peers)
        plan_cache_release(&session->plans);
    return NULL;
}

static const Compiled *find_plan(weft_session *session, Error *error) {
    return confirm_plan(session,
                        plan_cache_find(&session->plans, &session->compiler, &session->feed, error),
                        error);
}

static bool run_plan(weft_session *session, const Compiled *compiled, Error *error) {
    text_release(&session->trace);
    if (!compiled->rounds)
        plan_deliver_to(compiled->plan, session->memory.destinations);
    bool ran = compiled_run(&session->compiler, compiled, &session->feed, session->results,
                            session->traces ? &session->trace : NULL, error);
    /* Between rounds, one rank can run out of memory without the others. */
    bool may_differ = compiled->rounds && (ran || error->status == STATUS_NO_MEMORY);
    if (!(may_differ ? ranks_agree(session->ranks.watch.peers, TOPIC_PLAN, ran, error) : ran)) {
        if (ran)
            release_results(session);
        return false;
    }
    if (session->ranks.feeds_shares)
        shares_keep_own(&session->ranks.shares, compiled, session->results);
    return true;
}

/* Values with run-time sizes have outgrown what the plan left them, so ever leaner ones are tried,
 * for the same shapes or row counts. If there is none, the error stays that of the latest run. */
static bool run_leaner_plans(weft_session *session, const Compiled *compiled, Error *error) {
    Compiler leaner = session->compiler;
    while (error->status == STATUS_NO_MEMORY && compiled->unit->sizes.count > 0) {
        leaner.strategy.reserve =
            compiled->spare_bytes + leaner.strategy.limits[0] / RESERVE_STEPS + 1;
        executor_clear(leaner.executor);
        watch_resume(&session->ranks.watch);
        Feed same = session->feed;
        same.types = compiled->key.types;
        Error refusal;
        compiled = confirm_plan(
            session, plan_cache_rebuild(&session->plans, &leaner, &same, &refusal), &refusal);
        if (!compiled && refusal.status == STATUS_RANK_LOST)
            *error = refusal;
        if (!compiled)
            return false;
        if (run_plan(session, compiled, error))
            return true;
    }
    return false;
}

/* It may push the plan out of the cache. */
static bool run_within_limit(weft_session *session, const Compiled *compiled, Error *error) {
    if (run_plan(session, compiled, error))
        return true;
    if (error->status != STATUS_NO_MEMORY)
        return false;
    /* What earlier runs have left on the devices may be all that is in the way. */
    executor_clear(session->compiler.executor);
    return run_plan(session, compiled, error) || run_leaner_plans(session, compiled, error);
}

static bool may_depend_on_plan(Status status) {
    return status == STATUS_BAD_MODEL || status == STATUS_BAD_INPUT ||
           status == STATUS_UNSUPPORTED || status == STATUS_NO_MEMORY;
}

/* Where a plan for many row counts fails, one for the real shapes has the last word. */
static bool compute_results(weft_session *session, Error *error) {
    PlanCache *plans = &session->plans;
    const Compiler *compiler = &session->compiler;
    text_release(&session->trace);
    const Compiled *compiled = find_plan(session, error);
    if (compiled && !plan_is_exact(compiled)) {
        if (run_within_limit(session, compiled, error))
            return true;
        if (!may_depend_on_plan(error->status))
            return false;
        watch_resume(&session->ranks.watch);
        compiled = confirm_plan(session, plan_cache_rebuild(plans, compiler, &session->feed, error),
                                error);
    }
    if (!compiled)
        return false;
    if (run_within_limit(session, compiled, error))
        return true;
    if (error->status == STATUS_BAD_INPUT && plan_cache_latest(plans)->cuts_batch)
        restate_on_first_rank(&session->ranks, compiler->executor, restate_on_one_device, session,
                              error);
    return false;
}

static bool run(weft_session *session, weft_binding *outputs, size_t count, Error *error) {
    if (!compute_results(session, error))
        return false;
    bool handed = hand_over(session, outputs, count, error);
    release_results(session);
    return handed;
}

static bool check_outputs(const Model *model, const weft_binding *outputs, size_t count,
                          Error *error) {
    for (size_t i = 0; i < count; i++) {
        if (find_output(model, &outputs[i], error) < 0)
            return false;
        /* A model may list an output twice, and a caller may ask for what the model lists. */
        const weft_binding *first = first_of_its_name(outputs, i);
        if (first != &outputs[i] && (first->tensor || outputs[i].tensor))
            return FAIL(error, STATUS_BAD_ARGUMENT,
                        "output \"%s\" is asked for twice, so its tensors must be null",
                        outputs[i].name);
    }
    return true;
}

static bool take_request(weft_session *session, const RunRequest *request, Error *error) {
    const Model *model = session->compiler.model;
    return ((request->inputs || request->input_count == 0) ||
            FAIL(error, STATUS_BAD_ARGUMENT, "weft_session_run: inputs is null")) &&
           ((request->outputs || request->output_count == 0) ||
            FAIL(error, STATUS_BAD_ARGUMENT, "weft_session_run: outputs is null")) &&
           options_check(request->options, (const char *const[]){"timeout", NULL}, error) &&
           bind_inputs(model, request->inputs, request->input_count, true, &session->feed, error) &&
           learn_inputs(&session->strings, model, request->inputs, request->input_count,
                        &session->feed, error) &&
           check_outputs(model, request->outputs, request->output_count, error) &&
           caller_memory_begin(&session->memory, request->inputs, request->input_count,
                               request->outputs, request->output_count, &session->feed, error);
}

bool session_run(weft_session *session, const RunRequest *request) {
    Error *error = thread_error();
    const Model *model = session->compiler.model;
    Watch *watch = &session->ranks.watch;
    if (!turn_take(&session->turn, error))
        return false;
    int64_t usual_timeout = watch->timeout;
    watch->is_for_one_call = option_text(request->options, "timeout") != NULL;
    bool timed = !watch->is_for_one_call || read_timeout(request->options, watch, error);
    watch->withdrawn = request->withdrawn;
    session->key = ((uint64_t)session->seed << 32) + session->runs++;
    begin_call(session);
    FlatCall call = {0};
    RunRequest flat = *request;
    bool fed = timed &&
               flat_call_begin(&call, session->declared, session->model->model, &flat, error) &&
               take_request(session, &flat, error);
    if (!session->ranks.feeds_shares)
        session->strings.shared_count = session->strings.count;
    bool ran = agree_on_inputs(&session->ranks, TOPIC_RUN, fed, model, &session->feed, error) &&
               fed &&
               (request->only_plans
                    ? find_plan(session, error) != NULL
                    : run(session, flat.outputs, flat.output_count, error) &&
                          flat_call_deliver(&call, request->outputs, request->output_count, error));
    flat_call_release(&call);
    watch->withdrawn = NULL;
    watch->timeout = usual_timeout;
    watch->is_for_one_call = false;
    caller_memory_end(&session->memory);
    strings_clear(&session->strings);
    turn_give(&session->turn);
    return ran;
}

weft_status weft_session_run(weft_session *session, const weft_binding *inputs, size_t input_count,
                             weft_binding *outputs, size_t output_count,
                             const weft_options *options) {
    RunRequest request = {inputs, input_count, outputs, output_count, options};
    return status_of(GIVEN(session) && session_run(session, &request));
}

void weft_session_cancel(weft_session *session) {
    if (session)
        watch_cancel(&session->ranks.watch);
}

/* A trainer's life, and its steps. */
#include "api/trainer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const weft_communicator *communicator_of(const weft_trainer *trainer) {
    return trainer->communicator.size ? &trainer->communicator : NULL;
}

/* ---- Sessions ---- */

static bool derive_model(weft_trainer *trainer, TrainingTask task, Error *error) {
    if (trainer->models[task])
        return true;
    Unit *unit = unit_create(error);
    const Graph *graph = unit ? build_training_graph(&trainer->training, task, unit, error) : NULL;
    weft_model *model = model_with_graph(trainer->model, unit, graph, task == TASK_FORWARD, error);
    trainer->models[task] = model;
    if (!model)
        return false;
    model->has_variables = true;
    model->trained = trainer->trained;
    model->trained_count = task == TASK_BACKWARD ? trainer->weight_count : 0;
    return true;
}

/* A rank that fails alone takes the place of the others' call to make the session. */
static bool tell_ranks(const weft_communicator *communicator, bool succeeded) {
    if (!succeeded && communicator)
        (void)weft_ranks_agree(communicator, status_of(false), weft_last_error(), NULL);
    return succeeded;
}

weft_session *trainer_session(weft_trainer *trainer, TrainingTask task, Error *error) {
    if (!trainer->sessions[task] &&
        tell_ranks(communicator_of(trainer), derive_model(trainer, task, error)))
        trainer->sessions[task] =
            session_create_beside(trainer->sessions[TASK_BACKWARD], trainer->models[task],
                                  communicator_of(trainer), trainer->session_options);
    return trainer->sessions[task];
}

static bool set_up(weft_trainer *trainer, const weft_model *model, const weft_model *teacher,
                   const weft_options *options, Error *error) {
    trainer->model = model_retain(model);
    trainer->teacher = teacher ? model_retain(teacher) : NULL;
    trainer->training.graph = model->model->graph;
    return model_check_support(model->model, error) &&
           read_trainer_options(trainer, options, error) && create_variables(trainer, error) &&
           derive_model(trainer, TASK_BACKWARD, error);
}

weft_status weft_trainer_create(const weft_model *model, const weft_model *teacher,
                                const weft_communicator *communicator, const weft_options *options,
                                weft_trainer **trainer) {
    if (!GIVEN(trainer))
        return WEFT_BAD_ARGUMENT;
    Error *error = thread_error();
    weft_trainer *made = calloc(1, sizeof *made);
    if (made && communicator)
        memcpy(&made->communicator, communicator,
               (size_t)min_int((int64_t)communicator->size, sizeof *communicator));
    bool ok = tell_ranks(communicator, (made || FAIL_MEMORY(error)) && GIVEN(model) &&
                                           set_up(made, model, teacher, options, error)) &&
              made &&
              weft_session_create_on_ranks(made->models[TASK_BACKWARD], communicator,
                                           made->session_options,
                                           &made->sessions[TASK_BACKWARD]) == WEFT_OK;
    if (!ok)
        weft_trainer_free(made);
    *trainer = ok ? made : NULL;
    return status_of(ok);
}

void weft_trainer_free(weft_trainer *trainer) {
    if (!trainer)
        return;
    routine_release(&trainer->collection);
    routine_release(&trainer->norms);
    for (int phase = 0; phase < PHASE_END; phase++)
        routine_release(&trainer->updates[phase]);
    for (int task = TASK_END - 1; task >= 0; task--) {
        weft_session_free(trainer->sessions[task]);
        weft_model_free(trainer->models[task]);
    }
    for (int i = 0; i < trainer->tensor_count; i++)
        buffer_free(trainer->tensors[i].own_initial);
    weft_options_free(trainer->session_options);
    weft_model_free(trainer->teacher);
    weft_model_free(trainer->model);
    arena_release(&trainer->arena);
    free(trainer);
}

const weft_model *weft_trainer_signature(const weft_trainer *trainer) {
    return trainer ? trainer->models[TASK_BACKWARD] : NULL;
}

/* ---- Routines ---- */

static bool check_sound(const weft_trainer *trainer, Error *error) {
    return !trainer->is_broken ||
           FAIL(error, STATUS_DEVICE,
                "an earlier update has failed halfway, so the weights are lost");
}

Executor *trainer_executor(weft_trainer *trainer, Error *error) {
    int device_count = 0;
    Executor *executor = session_lend_executor(trainer->sessions[TASK_BACKWARD], &device_count);
    for (int i = 0; i < trainer->tensor_count; i++) {
        Variable *leader = trainer->tensors[i].variable->leader;
        if (!leader->holders)
            leader->holders = ~(uint64_t)0 >> (MAX_DEVICES - device_count);
    }
    return check_sound(trainer, error) ? executor : NULL;
}

bool routine_plan(weft_trainer *trainer, Routine *routine, const Graph *graph, Error *error) {
    routine->plan = session_plan(trainer->sessions[TASK_BACKWARD], graph, error);
    if (!routine->plan)
        routine_release(routine);
    return routine->plan != NULL;
}

void routine_release(Routine *routine) {
    plan_free(routine->plan);
    unit_free(routine->unit);
    *routine = (Routine){0};
}

static bool prepare_routine(weft_trainer *trainer, Routine *routine, Error *error) {
    if (!trainer_executor(trainer, error))
        return false;
    if (routine->plan) {
        /* If it fails, so will the run, which tells the other ranks. */
        (void)plan_make_room(routine->plan, error);
        return true;
    }
    const TrainedWeight *weights = trainer->weights;
    int count = trainer->weight_count;
    Unit *unit = routine->unit = unit_create(error);
    const Graph *graph = NULL;
    if (unit && routine == &trainer->collection)
        graph = build_collection(weights, count, &trainer->training, unit, error);
    else if (unit && routine == &trainer->norms)
        graph = build_gradient_norms(weights, count, unit, error);
    else if (unit)
        graph = build_update(weights, count, &trainer->optimizer,
                             (UpdatePhase)(routine - trainer->updates), unit, error);
    return routine_plan(trainer, routine, graph, error);
}

/* For a routine that changes what it reads. */
static bool run_in_place(weft_trainer *trainer, Routine *routine, const void *input, Error *error) {
    if (!prepare_routine(trainer, routine, error))
        return false;
    trainer->is_broken = !plan_run(routine->plan, NULL, &input, NULL, NULL, error);
    return !trainer->is_broken;
}

/* ---- Batches ---- */

static weft_status run_task(weft_trainer *trainer, TrainingTask task, const weft_binding *inputs,
                            size_t input_count, weft_binding *outputs, size_t output_count) {
    Error *error = thread_error();
    weft_session *session =
        check_sound(trainer, error) ? trainer_session(trainer, task, error) : NULL;
    if (!session)
        return status_of(false);
    int device_count = 0;
    trainer->random_key[0] = trainer->schedule.seed;
    trainer->random_key[1] = trainer->batches;
    session_count_runs_from(session, (uint64_t)trainer->batches);
    if (!executor_overwrite(session_lend_executor(session, &device_count),
                            trainer->training.random_key, trainer->random_key, error))
        return status_of(false);
    return weft_session_run(session, inputs, input_count, outputs, output_count, NULL);
}

static bool compute_loss(weft_trainer *trainer, TrainingTask task, const weft_binding *inputs,
                         size_t count, double *loss) {
    weft_binding output = {"loss", NULL};
    if (run_task(trainer, task, inputs, count, &output, 1) != WEFT_OK)
        return false;
    /* A rebatched model gives the loss of each part. */
    const Tensor *losses = &output.tensor->tensor;
    int64_t parts = shape_elements(&losses->shape);
    *loss = 0;
    for (int64_t part = 0; part < parts; part++)
        *loss += element_real(losses->dtype, losses->data, part) / (double)parts;
    weft_tensor_free(output.tensor);
    return true;
}

static bool collects(const weft_trainer *trainer) {
    bool any = trainer->schedule.accumulate > 1;
    for (int i = 0; i < trainer->tensor_count; i++)
        any = any || trainer->tensors[i].role == WEFT_ROLE_STATISTIC;
    return any;
}

weft_status weft_trainer_backward(weft_trainer *trainer, const weft_binding *inputs,
                                  size_t input_count, double *loss) {
    Error *error = thread_error();
    double found = 0;
    if (!GIVEN(trainer))
        return WEFT_BAD_ARGUMENT;
    trainer->lacks_gradients = trainer->schedule.accumulate == 1;
    if (!compute_loss(trainer, TASK_BACKWARD, inputs, input_count, &found))
        return status_of(false);
    if (loss)
        *loss = found;
    if (!isfinite(found))
        return status_of(fail_at_first_bad_tensor(trainer, inputs, input_count, found, error));
    bool continues = trainer->pending > 0 && trainer->schedule.accumulate > 1;
    if (collects(trainer) && !run_in_place(trainer, &trainer->collection, &continues, error))
        return status_of(false);
    trainer->pending = continues ? trainer->pending + 1 : 1;
    trainer->lacks_gradients = false;
    trainer->batches++;
    return WEFT_OK;
}

weft_status weft_trainer_forward(weft_trainer *trainer, const weft_binding *inputs,
                                 size_t input_count, weft_binding *outputs, size_t output_count) {
    return GIVEN(trainer)
               ? run_task(trainer, TASK_FORWARD, inputs, input_count, outputs, output_count)
               : WEFT_BAD_ARGUMENT;
}

/* The first plan decides which devices hold the weights, and a step needs the most room. If it has
 * no plan, it will say so in its turn. */
static void place_for_steps(weft_trainer *trainer, const weft_binding *inputs, size_t count) {
    weft_session *session = trainer->sessions[TASK_BACKWARD];
    if (session_compiler(session)->passes.device_count > 1 && !trainer->trained[0]->holders)
        (void)session_run(session, &(RunRequest){inputs, count, .only_plans = true});
}

weft_status weft_trainer_evaluate(weft_trainer *trainer, const weft_binding *inputs,
                                  size_t input_count, double *loss) {
    if (!GIVEN(trainer) || !GIVEN(loss))
        return WEFT_BAD_ARGUMENT;
    place_for_steps(trainer, inputs, input_count);
    return status_of(compute_loss(trainer, TASK_EVALUATE, inputs, input_count, loss));
}

/* ---- Updates ---- */

static double next_rate(const weft_trainer *trainer) {
    const Schedule *s = &trainer->schedule;
    double step = (double)trainer->steps;
    if (step < s->warmup_steps)
        return s->rate * (step + 1) / s->warmup_steps;
    double progress =
        s->is_cosine ? fmin((step - s->warmup_steps) / (s->steps - s->warmup_steps), 1) : 0;
    return s->rate * (1 + cos(M_PI * progress)) / 2;
}

/* The backward pass meets the last weights first. */
static bool measure_gradients(weft_trainer *trainer, double *norm, Error *error) {
    Tensor *squares = trainer->squares;
    if (!prepare_routine(trainer, &trainer->norms, error) ||
        !plan_run(trainer->norms.plan, NULL, NULL, squares, NULL, error))
        return false;
    const Variable *bad = NULL;
    double sum = 0;
    for (int i = 0; i < trainer->weight_count; i++) {
        double square = element_real(squares[i].dtype, squares[i].data, 0);
        bad = isfinite(square) ? bad : trainer->weights[i].weight;
        sum += square;
        buffer_free(squares[i].data);
    }
    *norm = sqrt(sum);
    return !bad ||
           FAIL(error, STATUS_NOT_FINITE,
                "the gradient of \"%s\" is not finite, or too large to square", bad->initial.name);
}

static bool has_phase(const weft_trainer *trainer, UpdatePhase phase) {
    const TrainedWeight *any = trainer->weights;
    return phase == PHASE_WEIGHT || (phase == PHASE_MOMENTUM ? any->momentum : any->variance);
}

/* All phases are planned before the first changes anything. */
static bool run_optimizer(weft_trainer *trainer, const double *dials, Error *error) {
    for (UpdatePhase phase = 0; phase < PHASE_END; phase++)
        if (has_phase(trainer, phase) && !prepare_routine(trainer, &trainer->updates[phase], error))
            return false;
    for (UpdatePhase phase = 0; phase < PHASE_END; phase++)
        if (has_phase(trainer, phase) &&
            !run_in_place(trainer, &trainer->updates[phase], dials, error))
            return false;
    return true;
}

weft_status weft_trainer_update(weft_trainer *trainer) {
    if (!GIVEN(trainer))
        return WEFT_BAD_ARGUMENT;
    Error *error = thread_error();
    if (trainer->lacks_gradients)
        return status_of(FAIL(error, STATUS_BAD_ARGUMENT,
                              "there are no gradients: the latest batch has failed"));
    const Optimizer *optimizer = &trainer->optimizer;
    double norm = 0, share = 1.0 / (double)max_int(trainer->pending, 1);
    bool measured = measure_gradients(trainer, &norm, error);
    trainer->pending = 0;
    if (!measured)
        return status_of(false);
    trainer->gradient_norm = norm * share;
    const double clip = trainer->schedule.clip_norm, slack = 1e-6,
                 step = (double)trainer->steps + 1;
    double dials[DIAL_COUNT] = {
        [DIAL_RATE] = next_rate(trainer),
        [DIAL_GRADIENT_FACTOR] =
            share * (clip > 0 ? fmin(1, clip / (trainer->gradient_norm + slack)) : 1),
        [DIAL_MOMENTUM_FACTOR] = 1 / (1 - pow(optimizer->momentum, step)),
        [DIAL_VARIANCE_FACTOR] = 1 / sqrt(1 - pow(optimizer->beta2, step)),
    };
    if (!run_optimizer(trainer, dials, error))
        return status_of(false);
    trainer->steps++;
    return WEFT_OK;
}

weft_status weft_trainer_step(weft_trainer *trainer, const weft_binding *inputs, size_t input_count,
                              double *loss) {
    weft_status status = weft_trainer_backward(trainer, inputs, input_count, loss);
    return status == WEFT_OK && trainer->pending >= trainer->schedule.accumulate
               ? weft_trainer_update(trainer)
               : status;
}

/* ---- Figures ---- */

weft_status weft_trainer_statistic(weft_trainer *trainer, const char *name, double *value) {
    if (!GIVEN(trainer) || !GIVEN(name) || !GIVEN(value))
        return WEFT_BAD_ARGUMENT;
    int64_t elements = 0;
    for (int i = 0; i < trainer->weight_count; i++)
        elements += shape_elements(&trainer->trained[i]->initial.tensor.shape);
    const struct {
        const char *name;
        double value;
    } figures[] = {
        {"steps", (double)trainer->steps},
        {"batches", (double)trainer->batches},
        {"lr", next_rate(trainer)},
        {"gradient_norm", trainer->gradient_norm},
        {"trained_elements", (double)elements},
    };
    for (int i = 0; i < COUNT_OF(figures); i++) {
        if (strcmp(figures[i].name, name) == 0) {
            *value = figures[i].value;
            return WEFT_OK;
        }
    }
    return weft_session_statistic(trainer->sessions[TASK_BACKWARD], name, value);
}

weft_status weft_trainer_notes(weft_trainer *trainer, char **text) {
    weft_status status =
        weft_session_notes(trainer ? trainer->sessions[TASK_BACKWARD] : NULL, text);
    if (status != WEFT_OK || !trainer)
        return status;
    Text notes = {0};
    write_variable_notes(trainer, &notes);
    text_append(&notes, *text);
    weft_text_free(*text);
    return give_text(&notes, true, text);
}

weft_status weft_trainer_trace(weft_trainer *trainer, char **json) {
    return weft_session_trace(trainer ? trainer->sessions[TASK_BACKWARD] : NULL, json);
}

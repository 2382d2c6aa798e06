/* What stands behind a weft_trainer.
 *
 * A step has three parts. The first, a plan which a session compiles for each shape of the batch,
 * reads the weights and writes only gradients and next statistics, so it can fail or be repeated
 * without harm. The second gives the gradients' norms, and the third is the optimizer. */
#ifndef WEFT_API_TRAINER_H
#define WEFT_API_TRAINER_H

#include "api/session.h"
#include "passes/training.h"

/* A variable under its public name. */
typedef struct {
    Variable *variable;
    weft_role role;
    void *own_initial; /* what its initial value points to, if that is not the model's */
} TrainerTensor;

/* A graph on variables alone, with its plan. */
typedef struct {
    Unit *unit;
    Plan *plan;
} Routine;

typedef struct {
    double rate;
    bool is_cosine;
    int warmup_steps, steps;
    double clip_norm; /* 0: none */
    int accumulate;
    int seed;
} Schedule;

struct weft_trainer {
    Arena arena;
    weft_model *model, *teacher;
    weft_communicator communicator; /* its size is 0 if there is none */
    weft_options *session_options;

    Training training;
    Optimizer optimizer;
    Schedule schedule;
    Patterns trained_names, frozen_names;
    bool learns_scales;

    TrainedWeight *weights;
    Variable **trained; /* the same weights */
    Tensor *squares;    /* room for the result of `norms` */
    int weight_count;
    TrainerTensor *tensors;
    int tensor_count, tensor_capacity;
    NameTable tensors_by_name;
    int64_t random_key[2];

    /* Each is made when it is first needed; those for TASK_BACKWARD at once. */
    weft_model *models[TASK_END];
    weft_session *sessions[TASK_END];
    Routine collection, norms, updates[PHASE_END];

    int64_t steps, batches;
    int pending; /* batches whose gradients await an update */
    double gradient_norm;
    bool lacks_gradients; /* a batch that failed has overwritten some */
    bool is_broken;       /* an update has failed halfway */
};

/* ---- trainer_options.c ---- */

bool read_trainer_options(weft_trainer *trainer, const weft_options *options, Error *error);

/* ---- trainer_variables.c ---- */

/* Chooses what is trained, and makes the variables. */
bool create_variables(weft_trainer *trainer, Error *error);

/* Appends a line for each way in which shared initializers change what training does. */
void write_variable_notes(const weft_trainer *trainer, Text *text);

/* Null, with an error, if there is none of this name. */
TrainerTensor *find_trainer_tensor(const weft_trainer *trainer, const char *name, Error *error);

/* ---- trainer.c ---- */

/* Null on failure. */
weft_session *trainer_session(weft_trainer *trainer, TrainingTask task, Error *error);

/* Begins a call that runs routines. A variable that no plan has placed yet is held everywhere from
 * now on. Null if the trainer is broken. */
Executor *trainer_executor(weft_trainer *trainer, Error *error);

/* Plans the graph, which lives in routine->unit and may be null after a failure. It is collective.
 * On failure the routine is released. */
bool routine_plan(weft_trainer *trainer, Routine *routine, const Graph *graph, Error *error);
void routine_release(Routine *routine);

/* ---- trainer_diagnosis.c ---- */

/* Fails with STATUS_NOT_FINITE and the name of the tensor where this batch's loss goes wrong. */
bool fail_at_first_bad_tensor(weft_trainer *trainer, const weft_binding *inputs, size_t count,
                              double loss, Error *error);

#endif

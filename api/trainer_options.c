#include "api/trainer.h"

#include <limits.h>
#include <math.h>
#include <string.h>

static const char *const trainer_keys[] = {
    "loss",         "optimizer",    "lr",         "momentum", "beta1",     "beta2",      "epsilon",
    "weight-decay", "warmup-steps", "schedule",   "steps",    "clip-norm", "accumulate", "train",
    "freeze",       "learn-scales", "batch-norm", "seed",     NULL};

/* ---- The loss ---- */

static bool fail_without_tensor(const Model *model, const char *name, Error *error) {
    Text names = {0};
    for (int i = 0; i < model->output_count; i++)
        text_format(&names, "%s\"%s\"", i ? ", " : "", model->outputs[i].name);
    error_set(error, STATUS_BAD_ARGUMENT,
              "loss: the model has no tensor \"%s\"; its outputs are %s", name, text_view(&names));
    text_release(&names);
    return false;
}

static bool name_gradients(weft_trainer *trainer, Error *error) {
    const Model *model = trainer->model->model;
    const char **names = ARENA_NEW(&trainer->arena, const char *, model->output_count);
    int count = 0;
    for (int i = 0; names && i < model->output_count; i++) {
        if (!dtype_is(model->outputs[i].dtype, FAMILY_FLOAT))
            continue;
        names[i] = arena_format(&trainer->arena, "%s:gradient", model->outputs[i].name);
        if (!names[i])
            return FAIL_MEMORY(error);
        count++;
    }
    trainer->training.loss.gradients = names;
    return (names || FAIL_MEMORY(error)) &&
           (count > 0 || FAIL(error, STATUS_BAD_MODEL, "loss: the model declares no float output"));
}

static bool check_teacher(const Model *model, const Model *teacher, Error *error) {
    bool same = model->input_count == teacher->input_count;
    for (int i = 0; same && i < model->input_count; i++)
        same = strcmp(model->inputs[i].name, teacher->inputs[i].name) == 0;
    return (same ||
            FAIL(error, STATUS_BAD_MODEL, "%s: a teacher must have the inputs of %s, in order",
                 teacher->path, model->path)) &&
           model_check_support(teacher, error);
}

static bool read_loss(weft_trainer *trainer, const char *text, Error *error) {
    static const char output[] = "output:", entropy[] = "cross-entropy:";
    const Model *model = trainer->model->model;
    Loss *loss = &trainer->training.loss;
    text = text ? text : "";
    if (strcmp(text, "distill") == 0) {
        const Model *teacher = trainer->teacher ? trainer->teacher->model : NULL;
        *loss = (Loss){LOSS_DISTILL, .teacher = teacher ? teacher->graph : NULL};
        return !teacher || check_teacher(model, teacher, error);
    }
    if (trainer->teacher)
        return FAIL(error, STATUS_BAD_ARGUMENT, "a teacher goes with the loss distill, not \"%s\"",
                    text);
    if (strcmp(text, "external") == 0) {
        loss->kind = LOSS_EXTERNAL;
        return name_gradients(trainer, error);
    }
    if (strncmp(text, output, strlen(output)) == 0) {
        *loss = (Loss){LOSS_OUTPUT, source_value(model->graph, text + strlen(output))};
        return loss->value || fail_without_tensor(model, text + strlen(output), error);
    }
    if (strncmp(text, entropy, strlen(entropy)) != 0 || !text[strlen(entropy)])
        return FAIL(
            error, STATUS_BAD_ARGUMENT,
            "loss must be distill, cross-entropy:NAME, output:NAME or external, but is \"%s\"",
            text);
    const char *name = text + strlen(entropy);
    const Value *scores = source_value(model->graph, name);
    *loss = (Loss){LOSS_CROSS_ENTROPY, scores ? scores : model->graph->outputs[0],
                   scores ? "labels" : arena_string(&trainer->arena, name)};
    return loss->labels || FAIL_MEMORY(error);
}

/* ---- The optimizer ---- */

static bool refuse_for(const weft_options *options, const char *key, const char *optimizer,
                       Error *error) {
    return !option_text(options, key) ||
           FAIL(error, STATUS_BAD_ARGUMENT, "%s does not go with the optimizer %s", key, optimizer);
}

static bool read_optimizer(Optimizer *optimizer, const weft_options *options, Error *error) {
    static const char *const names[] = {"adam", "adamw", "sgd", NULL};
    static const Optimizer defaults[] = {{OPTIMIZER_ADAM, 0.9, 0.999, 1e-8},
                                         {OPTIMIZER_ADAMW, 0.9, 0.999, 1e-8, 0.01},
                                         {OPTIMIZER_SGD}};
    int kind = 0;
    if (!option_choice(options, "optimizer", names, &kind, error))
        return false;
    *optimizer = defaults[kind];
    const char *name = names[kind];
    bool fits = kind == OPTIMIZER_SGD ? refuse_for(options, "beta1", name, error) &&
                                            refuse_for(options, "beta2", name, error) &&
                                            refuse_for(options, "epsilon", name, error)
                                      : refuse_for(options, "momentum", name, error);
    return fits && option_real(options, "momentum", 1, &optimizer->momentum, error) &&
           option_real(options, "beta1", 1, &optimizer->momentum, error) &&
           option_real(options, "beta2", 1, &optimizer->beta2, error) &&
           option_real(options, "epsilon", INFINITY, &optimizer->epsilon, error) &&
           option_real(options, "weight-decay", INFINITY, &optimizer->weight_decay, error);
}

static bool read_schedule(Schedule *schedule, const weft_options *options, Error *error) {
    static const char *const names[] = {"constant", "cosine", NULL};
    const double fine_tuning_rate = 1e-5;
    int shape = 0;
    if (!option_choice(options, "schedule", names, &shape, error))
        return false;
    *schedule = (Schedule){fine_tuning_rate, shape != 0, .accumulate = 1};
    return option_real(options, "lr", INFINITY, &schedule->rate, error) &&
           option_real(options, "clip-norm", INFINITY, &schedule->clip_norm, error) &&
           option_integer(options, "warmup-steps", 0, INT_MAX, &schedule->warmup_steps, error) &&
           option_integer(options, "steps", 1, INT_MAX, &schedule->steps, error) &&
           option_integer(options, "accumulate", 1, INT_MAX, &schedule->accumulate, error) &&
           option_integer(options, "seed", 0, INT_MAX, &schedule->seed, error) &&
           (!schedule->is_cosine || schedule->steps > schedule->warmup_steps ||
            FAIL(error, STATUS_BAD_ARGUMENT,
                 "the schedule cosine needs steps, and more of them than warmup-steps"));
}

bool read_trainer_options(weft_trainer *trainer, const weft_options *options, Error *error) {
    static const char *const norm_modes[] = {"model", "batch", "frozen", NULL};
    int norm_mode = 0;
    if (!split_session_options(options, trainer_keys, &trainer->session_options, error) ||
        !option_choice(options, "batch-norm", norm_modes, &norm_mode, error))
        return false;
    trainer->training.norm_mode = (NormMode)norm_mode;
    return option_patterns(options, "train", &trainer->trained_names, &trainer->arena, error) &&
           option_patterns(options, "freeze", &trainer->frozen_names, &trainer->arena, error) &&
           option_flag(options, "learn-scales", &trainer->learns_scales, error) &&
           read_loss(trainer, option_text(options, "loss"), error) &&
           read_optimizer(&trainer->optimizer, options, error) &&
           read_schedule(&trainer->schedule, options, error);
}

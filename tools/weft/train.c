/* weft train: the steps, and what is written after them. */
#include "tools/weft/train.h"

#include "tools/weft/commands.h"
#include "tools/weft/epochs.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/progress.h"
#include "tools/weft/ranks.h"
#include "tools/weft/samples.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { CHECKPOINT_SECONDS = 300 };

typedef struct {
    TrainingRun *run;
    Epochs *epochs;
    StepProgress progress;
    int64_t validate_every, checkpoint_every; /* 0: never by the count of steps */
    double saved_at;
    bool is_interrupted;
} Loop;

bool succeeded_together(weft_status status) {
    return succeeded(ranks_together(status));
}

static double statistic(const TrainingRun *run, const char *name) {
    double value = NAN;
    weft_trainer_statistic(run->trainer, name, &value);
    return value;
}

static bool fail_in_step(const TrainingRun *run, weft_status status, const DataBatch *batch) {
    char *kept = run->has_checkpoint && status == WEFT_NOT_FINITE
                     ? format_text("; %s keeps step %" PRId64, run->checkpoint, run->saved_step)
                     : NULL;
    char *message = format_text("step %" PRId64 ", %s: %s%s", run->step + 1, batch->origin,
                                weft_last_error(), kept ? kept : "");
    weft_fail(status, message);
    free(kept);
    free(message);
    return succeeded_together(status);
}

static bool print_notes(const TrainingRun *run) {
    char *notes;
    if (!succeeded(weft_trainer_notes(run->trainer, &notes)))
        return false;
    note_lines(notes);
    return true;
}

static bool take_step(Loop *loop, StepFigures *figures) {
    TrainingRun *run = loop->run;
    *figures = (StepFigures){run->step + 1, .rate = statistic(run, "lr"), .validation = NAN};
    int64_t samples = 0;
    for (int64_t i = 0; i < run->accumulate; i++) {
        const DataBatch *batch = epochs_next(loop->epochs);
        if (!batch)
            return false;
        double loss;
        weft_status status =
            weft_trainer_step(run->trainer, batch->inputs.items, batch->inputs.count, &loss);
        if (status != WEFT_OK)
            return fail_in_step(run, status, batch);
        figures->loss += loss / (double)run->accumulate;
        samples += batch->samples;
    }
    figures->gradient_norm = statistic(run, "gradient_norm");
    if (loop->progress.first == 0 && !print_notes(run))
        return false;
    progress_step(&loop->progress, ++run->step, samples, figures->loss);
    return true;
}

static bool is_due(const TrainingRun *run, int64_t every) {
    return run->step == run->steps || (every > 0 && run->step % every == 0);
}

/* A signal may reach one rank alone, and their clocks differ. */
static bool keep_state(Loop *loop) {
    enum { STOPS, IS_TIME, CHOICES };
    bool choices[CHOICES] = {[STOPS] = is_signal_waiting(),
                             [IS_TIME] = loop->checkpoint_every == 0 &&
                                         seconds_now() - loop->saved_at >= CHECKPOINT_SECONDS};
    if (!ranks_follow_any(choices, CHOICES))
        return false;
    loop->is_interrupted = choices[STOPS] && loop->run->step < loop->run->steps;
    if (!choices[STOPS] && !choices[IS_TIME] && !is_due(loop->run, loop->checkpoint_every))
        return true;
    bool ok = save_checkpoint(loop->run);
    loop->saved_at = seconds_now();
    return ok;
}

static bool start_loop(Loop *loop) {
    TrainingRun *run = loop->run;
    const Arguments *arguments = run->arguments;
    DataSource *source = data_set_source(run->data);
    int64_t epoch = round_up(source->batches, run->accumulate) / run->accumulate;
    loop->progress = (StepProgress){run->steps, .counts_batches = source->counts_batches};
    loop->validate_every = option_number(arguments, OPTION_VALIDATE_EVERY, epoch);
    loop->checkpoint_every = option_number(arguments, OPTION_CHECKPOINT_EVERY, 0);
    loop->saved_at = seconds_now();
    int64_t seed = option_given(arguments, OPTION_NO_SHUFFLE)
                       ? NO_SHUFFLE
                       : option_number(arguments, OPTION_SEED, 0);
    int64_t first = (int64_t)statistic(run, "batches");
    loop->epochs =
        epochs_start(source, first, first + (run->steps - run->step) * run->accumulate, seed);
    return loop->epochs != NULL;
}

static bool take_steps(Loop *loop) {
    TrainingRun *run = loop->run;
    StepFigures figures;
    bool ok = start_loop(loop) && (!run->validation || run->best.tensors.count > 0 ||
                                   validate(run, &figures.validation));
    postpone_signals();
    while (ok && run->step < run->steps && !loop->is_interrupted)
        ok = take_step(loop, &figures) &&
             (!run->validation || !is_due(run, loop->validate_every) ||
              validate(run, &figures.validation)) &&
             log_write(&run->log, &figures) && keep_state(loop);
    return ok;
}

static bool write_model(TrainingRun *run, bool has_stepped) {
    weft_model *trained = NULL;
    char *trace = NULL;
    bool traces = option_given(run->arguments, OPTION_TRACE);
    if (traces && !has_stepped)
        note("no step was left to take, so there is no trace");
    bool ok =
        (!traces || !has_stepped || succeeded_together(weft_trainer_trace(run->trainer, &trace))) &&
        return_to_best(run) && succeeded_together(weft_trainer_export(run->trainer, &trained)) &&
        (!is_first_rank() || model_output_write(&run->files, trained, trace));
    weft_text_free(trace);
    weft_model_free(trained);
    return ok;
}

static void note_memory(const TrainingRun *run) {
    const double mebibyte = 1 << 20;
    note("the peak on a device was %.2f MiB; activations and workspace took %.2f MiB in all",
         statistic(run, "peak_bytes") / mebibyte, statistic(run, "arena_bytes") / mebibyte);
}

static void note_interruption(const TrainingRun *run) {
    if (run->has_checkpoint)
        note("stopped after step %" PRId64 "; --resume continues from %s", run->step,
             run->checkpoint);
    else
        note("stopped after step %" PRId64 ", without a checkpoint", run->step);
}

static void free_run(TrainingRun *run) {
    log_close(&run->log);
    model_output_free(&run->files);
    bindings_free(&run->best.tensors);
    data_set_free(run->data);
    data_set_free(run->validation);
    weft_trainer_free(run->trainer);
    weft_trainer_free(run->scout);
    weft_model_free(run->teacher);
    weft_model_free(run->model);
    free(run->checkpoint);
    free(run->calibrated);
    free(run->origin);
}

bool train_command(const Arguments *arguments) {
    TrainingRun run = {arguments};
    Loop loop = {&run};
    bool ok = set_up_training(&run) && take_steps(&loop);
    epochs_free(loop.epochs);
    if (ok && loop.progress.first > 0)
        note_memory(&run);
    if (ok && loop.is_interrupted)
        note_interruption(&run);
    else if (ok)
        ok = write_model(&run, loop.progress.first > 0);
    free_run(&run);
    return ok;
}

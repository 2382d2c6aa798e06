/* From the command line of weft train to a trainer that is ready for its next step. */
#include "tools/weft/calibration.h"
#include "tools/weft/job.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/ranks.h"
#include "tools/weft/samples.h"
#include "tools/weft/train.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { LISTED_FIRST = 6, LISTED_LAST = 2 };

/* ---- Usage ---- */

static bool has_value(const Arguments *arguments, OptionId id, const char *value) {
    return option_given(arguments, id) && !strcmp(option_text(arguments, id), value);
}

static bool check_usage(const Arguments *arguments) {
    if (!require_data(arguments) || !require_output(arguments))
        return false;
    if (!option_given(arguments, OPTION_LOSS) || has_value(arguments, OPTION_LOSS, "external"))
        return fail_usage("train needs a loss: --loss distill, cross-entropy:NAME or output:NAME");
    if (option_given(arguments, OPTION_STEPS) && option_given(arguments, OPTION_EPOCHS))
        return fail_usage("--steps and --epochs both say how long to train; give one of them");
    return !option_given(arguments, OPTION_VALIDATE_EVERY) ||
           option_given(arguments, OPTION_VALIDATION) ||
           fail_usage("--validate-every needs samples to validate on: --validation DATA");
}

static bool needs_calibration(const TrainingRun *run) {
    return option_given(run->arguments, OPTION_QUANTIZE) ||
           (has_value(run->arguments, OPTION_LOSS, "distill") && !run->teacher &&
            weft_model_operator_count(run->model, "DequantizeLinear") == 0);
}

static bool refuse_calibration_options(const Arguments *arguments) {
    for (int id = 0; id < OPTION_COUNT; id++)
        if (option_given(arguments, (OptionId)id) &&
            (id == OPTION_CALIBRATION_SAMPLES || OPTIONS[id].group == GROUP_QUANTIZATION ||
             OPTIONS[id].group == GROUP_ACCURACY))
            return fail_usage("--%s is for calibration, which --quantize adds for a float model",
                              OPTIONS[id].name);
    return true;
}

/* ---- Files ---- */

/* The trial of output_prepare is only for a regular file: it would empty any other. */
static bool check_records(const TrainingRun *run) {
    const char *log = option_text(run->arguments, OPTION_LOG);
    const char *paths[] = {run->checkpoint,        run->calibrated,         log,
                           run->files.output.path, run->files.weights_path, run->files.trace.path};
    enum { STATE_FILES = 2, OWN_FILES = 3 };
    bool ok = true;
    for (size_t i = 0; ok && i < OWN_FILES; i++) {
        OutputFile file = {0};
        if (!paths[i] || (is_special_file(paths[i]) && i >= STATE_FILES))
            continue;
        ok = (!is_special_file(paths[i]) ||
              fail("%s: expected a regular file for the checkpoint", paths[i])) &&
             output_prepare(&file, paths[i]) && check_sources_stay(run->arguments, &file);
        for (size_t k = i + 1; ok && k < COUNT_OF(paths); k++)
            ok = !output_replaces(&file, paths[k]) ||
                 fail_usage("%s is named for two of the files that are written", paths[i]);
        output_free(&file);
    }
    return ok && (!has_value(run->arguments, OPTION_LOG, "-") ||
                  !(run->files.output.is_stdout || run->files.trace.is_stdout) ||
                  fail_usage("--log and another file both name standard output"));
}

/* ---- The trainer ---- */

static weft_status trainer_options(const Arguments *arguments, unsigned groups, int64_t steps,
                                   weft_options **options) {
    char *text = format_text("%" PRId64, steps);
    weft_status status = options_of_groups(arguments, groups | 1U << GROUP_TRAINING, options);
    if (status == WEFT_OK)
        status = weft_options_set(*options, "steps", text);
    free(text);
    return status;
}

/* Finds a slip in the options before the long work of calibration. Patterns and other failures may
 * be due to the missing Q/DQ nodes. */
static bool try_options(const TrainingRun *run) {
    Arguments arguments = *run->arguments;
    arguments.values[OPTION_TRAIN] = arguments.values[OPTION_FREEZE] = (Words){0};
    weft_options *options = NULL;
    weft_trainer *trainer = NULL;
    bool ok = succeeded(trainer_options(&arguments, 0, run->steps, &options)) &&
              succeeded(weft_options_set(options, "devices", "cpu")) &&
              (weft_trainer_create(run->model, run->teacher, NULL, options, &trainer) !=
                   WEFT_BAD_ARGUMENT ||
               succeeded(WEFT_BAD_ARGUMENT));
    weft_trainer_free(trainer);
    weft_options_free(options);
    return ok;
}

/* Calibrating again could give other scales on other devices. */
static bool quantize_model(TrainingRun *run) {
    weft_model *quantized = NULL;
    weft_report *findings = NULL;
    bool ok = false;
    if (run->resumes)
        ok = weft_model_load(run->calibrated, &quantized) == WEFT_OK ||
             fail("%s needs the calibrated model that was written with it: %s", run->checkpoint,
                  weft_last_error());
    else
        ok = try_options(run) &&
             calibrate(run->arguments, DATA_BEFORE_TRAINING, run->model, &quantized, &findings);
    weft_report_free(findings);
    weft_model_free(run->model);
    run->model = quantized;
    return ok;
}

static bool create_trainer(TrainingRun *run) {
    weft_options *options = NULL;
    bool ok =
        succeeded(trainer_options(run->arguments, 1U << GROUP_SESSION, run->steps, &options)) &&
        succeeded_together(weft_trainer_create(run->model, run->teacher, ranks_communicator(),
                                               options, &run->trainer));
    weft_options_free(options);
    return ok;
}

static bool open_data(TrainingRun *run) {
    const Arguments *arguments = run->arguments;
    const weft_model *signature = weft_trainer_signature(run->trainer);
    if (!data_set_open(arguments, DATA_TRAINING, signature, &run->data))
        return false;
    if (data_set_source(run->data)->movable == 0 && !option_given(arguments, OPTION_NO_SHUFFLE))
        note("%s: the samples are not shuffled, since the file is large and compressed",
             option_text(arguments, OPTION_DATA));
    return !option_given(arguments, OPTION_VALIDATION) ||
           data_set_open(arguments, DATA_VALIDATION, signature, &run->validation);
}

/* The length of an epoch needs the data, and the data needs a trainer's inputs. So a schedule that
 * depends on that length takes a second trainer. */
static bool count_steps(TrainingRun *run) {
    if (option_given(run->arguments, OPTION_STEPS))
        return true;
    int64_t epochs = option_number(run->arguments, OPTION_EPOCHS, 1);
    int64_t batches = data_set_source(run->data)->batches;
    if (batches > INT_MAX / epochs)
        return fail_usage("%" PRId64 " epochs of %" PRId64 " batches are more than %d", epochs,
                          batches, INT_MAX);
    run->steps = round_up(epochs * batches, run->accumulate) / run->accumulate;
    if (!has_value(run->arguments, OPTION_SCHEDULE, "cosine"))
        return true;
    run->scout = run->trainer;
    run->trainer = NULL;
    return create_trainer(run);
}

/* ---- What is trained ---- */

static size_t count_weights(const weft_trainer *trainer) {
    size_t count = 0;
    weft_role role;
    for (size_t i = 0; weft_trainer_tensor_name(trainer, i, &role); i++)
        count += role == WEFT_ROLE_WEIGHT;
    return count;
}

static bool list_weights(const TrainingRun *run) {
    double elements;
    if (!succeeded(weft_trainer_statistic(run->trainer, "trained_elements", &elements)))
        return false;
    size_t count = count_weights(run->trainer), seen = 0;
    bool all = option_given(run->arguments, OPTION_ALL) || count <= LISTED_FIRST + LISTED_LAST + 1;
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    weft_role role;
    const char *name;
    for (size_t i = 0; (name = weft_trainer_tensor_name(run->trainer, i, &role)); i++) {
        if (role != WEFT_ROLE_WEIGHT)
            continue;
        if (all || seen < LISTED_FIRST || seen >= count - LISTED_LAST)
            fprintf(stream, "%s%s", seen ? ", " : "", name);
        else if (seen == LISTED_FIRST)
            fputs(", ...", stream);
        seen++;
    }
    char *names = builder_finish(&builder);
    note("training %zu tensor%s with %.0f elements: %s%s", count, count == 1 ? "" : "s", elements,
         names, all ? "" : " (--all lists all)");
    free(names);
    return true;
}

static bool load_models(TrainingRun *run) {
    const char *teacher = option_text(run->arguments, OPTION_TEACHER);
    return succeeded(weft_model_load(model_path(run->arguments), &run->model)) &&
           (!teacher || succeeded(weft_model_load(teacher, &run->teacher)));
}

bool set_up_training(TrainingRun *run) {
    const Arguments *arguments = run->arguments;
    run->steps = option_number(arguments, OPTION_STEPS, INT_MAX);
    run->accumulate = option_number(arguments, OPTION_ACCUMULATE, 1);
    if (!check_usage(arguments) || !load_models(run))
        return false;
    bool calibrates = needs_calibration(run);
    return (calibrates || refuse_calibration_options(arguments)) &&
           (!is_first_rank() || model_output_prepare(&run->files, arguments)) &&
           name_checkpoint(run, calibrates) && (!is_first_rank() || check_records(run)) &&
           find_checkpoint(run) && (!calibrates || quantize_model(run)) && create_trainer(run) &&
           open_data(run) && count_steps(run) && list_weights(run) &&
           (!run->resumes || load_checkpoint(run)) &&
           (!is_first_rank() || log_open(&run->log, option_text(arguments, OPTION_LOG), run->step));
}

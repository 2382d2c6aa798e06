/* weft run */
#include "tools/weft/commands.h"
#include "tools/weft/display.h"
#include "tools/weft/elements.h"
#include "tools/weft/job.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/npy.h"
#include "tools/weft/ranks.h"
#include "tools/weft/sequences.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    OutputFile outputs, trace;
} Destinations;

static bool is_named_npy(const char *path) {
    const char *dot = path ? strrchr(path, '.') : NULL;
    return dot && !strcmp(dot, ".npy");
}

static bool prepare_files(const Arguments *arguments, const Job *job, Destinations *files) {
    const char *outputs = option_text(arguments, OPTION_OUTPUT), *model = model_path(arguments);
    if (is_named_npy(outputs) && job->outputs.count != 1)
        return fail_usage(
            "%s: an .npy holds one array, but the model has %zu outputs; name an .npz", outputs,
            job->outputs.count);
    const weft_port *first = weft_model_output(job->model, 0);
    if (is_named_npy(outputs) && (weft_port_is_sequence(first) || weft_port_is_optional(first)))
        return fail_usage("%s: an .npy holds one array, but the output is a%s; name an .npz",
                          outputs, weft_port_is_sequence(first) ? " sequence" : "n optional");
    if (!output_prepare(&files->outputs, outputs) ||
        !output_prepare(&files->trace, option_text(arguments, OPTION_TRACE)))
        return false;
    if (output_replaces(&files->outputs, model) || output_replaces(&files->trace, model))
        return fail_usage("%s is the model, and would be overwritten", model);
    if (output_replaces(&files->trace, outputs) ||
        (files->outputs.is_stdout && files->trace.is_stdout))
        return fail_usage("--output and --trace both name %s", outputs);
    return true;
}

static bool write_outputs(const Job *job, OutputFile *file) {
    if (!file->path)
        return true;
    return is_named_npy(file->path) ? npy_write(file, job->outputs.items[0].tensor)
                                    : npz_write(file, &job->outputs);
}

static bool write_trace(const Job *job, OutputFile *file) {
    if (!file->path)
        return true;
    char *json;
    bool ok = succeeded(weft_session_trace(job->session, &json)) &&
              output_write(file, json, strlen(json));
    weft_text_free(json);
    return ok;
}

static bool write_files(const Job *job, Destinations *files) {
    return write_outputs(job, &files->outputs) && output_finish(&files->outputs) &&
           write_trace(job, &files->trace) && output_finish(&files->trace) &&
           output_commit(&files->outputs) && output_commit(&files->trace);
}

static void display_outputs(const Arguments *arguments, const Job *job, const Destinations *files) {
    /* Text must not end up within a file that goes to standard output. */
    FILE *stream = files->outputs.is_stdout || files->trace.is_stdout ? stderr : stdout;
    bool all = option_given(arguments, OPTION_ALL);
    for (size_t i = 0; i < job->outputs.count; i++) {
        display_summary(stream, &job->outputs.items[i]);
        if (all || !files->outputs.path)
            display_values(stream, job->outputs.items[i].tensor, all);
    }
}

/* ---- Inner tensors and NaNs ---- */

/* `*whole` gets the model as it was loaded, if that has been replaced and is still to be searched
 * for NaNs. */
static bool add_tensors(const Arguments *arguments, Job *job, weft_model **whole) {
    const Words *tensors = &arguments->values[OPTION_TENSOR];
    bool alone = option_given(arguments, OPTION_ONLY_TENSORS);
    if (tensors->count == 0)
        return !alone || fail_usage("--only-tensors needs --tensor NAME");
    size_t own = alone ? 0 : weft_model_output_count(job->model), count = own + tensors->count;
    const char **names = allocate(count, sizeof *names);
    for (size_t i = 0; i < count; i++)
        names[i] =
            i < own ? weft_port_name(weft_model_output(job->model, i)) : tensors->items[i - own];
    weft_model *derived;
    bool ok = succeeded(weft_model_with_outputs(job->model, names, count, &derived));
    free((void *)names);
    if (!ok)
        return false;
    if (!alone) {
        *whole = job->model;
        job->model = NULL;
    }
    job_replace_model(job, arguments, derived);
    return true;
}

static bool search_nodes(const Arguments *arguments, const Job *job, const weft_model *model) {
    weft_options *options;
    weft_report *findings = NULL;
    bool ok = succeeded(library_options(arguments, &options)) &&
              succeeded(ranks_together(weft_find_nan(model, job->inputs.items, job->inputs.count,
                                                     ranks_communicator(), options, &findings))) &&
              print_report_notes(findings);
    const weft_nan *nan = weft_report_nan(findings);
    if (nan)
        ok = succeeded(ranks_together(weft_fail(WEFT_NOT_FINITE, nan->message)));
    weft_report_free(findings);
    weft_options_free(options);
    return ok;
}

static bool has_nan(const weft_tensor *tensor) {
    Elements elements = elements_of(tensor);
    for (size_t i = 0; is_floating(elements.type) && i < elements.count; i++)
        if (isnan(element_read(elements, i)))
            return true;
    return false;
}

/* The search keeps the nodes apart, whereas the run folds and fuses them. */
static bool search_outputs(const Job *job) {
    for (size_t i = 0; i < job->outputs.count; i++)
        if (has_nan(job->outputs.items[i].tensor))
            return fail(
                "output \"%s\" has a NaN that no node makes by itself: it is in an input or "
                "a weight, or comes of the rounding of nodes that weft has merged",
                job->outputs.items[i].name);
    return true;
}

bool run_command(const Arguments *arguments) {
    Job job = {0};
    Destinations files = {0};
    weft_model *whole = NULL;
    bool stops = option_given(arguments, OPTION_STOP_AT_NAN);
    bool ok = job_load(&job, arguments) && add_tensors(arguments, &job, &whole) &&
              (!is_first_rank() || prepare_files(arguments, &job, &files)) &&
              succeeded(job_create_session(&job, arguments)) &&
              job_read_inputs(&job, arguments, &whole) &&
              (!stops || search_nodes(arguments, &job, whole ? whole : job.model)) &&
              job_run(&job) && job_print_notes(&job) && spread_sequences(&job.outputs) &&
              (!stops || search_outputs(&job)) && write_files(&job, &files);
    if (ok && is_first_rank())
        display_outputs(arguments, &job, &files);
    output_free(&files.outputs);
    output_free(&files.trace);
    weft_model_free(whole);
    job_free(&job);
    return ok;
}

/* weft run */
#include "tools/weft/commands.h"
#include "tools/weft/display.h"
#include "tools/weft/inputs.h"
#include "tools/weft/job.h"
#include "tools/weft/message.h"
#include "tools/weft/npy.h"
#include "tools/weft/ranks.h"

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

bool run_command(const Arguments *arguments) {
    Job job = {0};
    Destinations files = {0};
    bool ok = job_load(&job, arguments) &&
              (!is_first_rank() || prepare_files(arguments, &job, &files)) &&
              succeeded(job_create_session(&job, arguments)) &&
              read_inputs(arguments, job.model, &job.inputs) && job_run(&job) &&
              job_print_notes(&job) && write_files(&job, &files);
    if (ok && is_first_rank())
        display_outputs(arguments, &job, &files);
    output_free(&files.outputs);
    output_free(&files.trace);
    job_free(&job);
    return ok;
}

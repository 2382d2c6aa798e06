/* weft annotate */
#include "tools/weft/commands.h"
#include "tools/weft/inputs.h"
#include "tools/weft/job.h"
#include "tools/weft/message.h"
#include "tools/weft/model_output.h"
#include "tools/weft/ranks.h"

#include <stdlib.h>

static bool find_inputs(const Arguments *arguments, Job *job) {
    char *assumed = NULL;
    bool ok = read_inputs(arguments, job->model, &job->inputs) &&
              generate_inputs(arguments, job->model, SHAPES_ONLY, &job->inputs, &assumed);
    if (ok && *assumed)
        note("assuming %s; --shape sets other sizes", assumed);
    free(assumed);
    return ok;
}

static bool annotate(const Arguments *arguments, const Job *job, weft_model **annotated) {
    weft_options *options;
    weft_report *report = NULL;
    bool ok = succeeded(library_options(arguments, &options)) &&
              succeeded(ranks_together(weft_annotate(job->model, job->inputs.items,
                                                     job->inputs.count, ranks_communicator(),
                                                     options, annotated, &report))) &&
              print_report_notes(report);
    weft_report_free(report);
    weft_options_free(options);
    return ok;
}

bool annotate_command(const Arguments *arguments) {
    Job job = {0};
    weft_model *annotated = NULL;
    ModelOutput files = {0};
    bool ok = require_output(arguments) && job_load(&job, arguments) &&
              (!is_first_rank() || model_output_prepare(&files, arguments)) &&
              find_inputs(arguments, &job) && annotate(arguments, &job, &annotated) &&
              (!is_first_rank() || model_output_write(&files, annotated, NULL));
    model_output_free(&files);
    weft_model_free(annotated);
    job_free(&job);
    return ok;
}

/* weft inspect */
#include "tools/weft/commands.h"
#include "tools/weft/inputs.h"
#include "tools/weft/job.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/ranks.h"

#include <stdlib.h>
#include <string.h>

#define LOAD_STAGE "load"

char *list_stages(void) {
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    fputs(LOAD_STAGE, stream);
    for (size_t i = 0; weft_stage_name(i); i++)
        if (strcmp(weft_stage_name(i), LOAD_STAGE) != 0)
            fprintf(stream, ", %s", weft_stage_name(i));
    return builder_finish(&builder);
}

/* The stage that --after names, else the last; null if there is no such stage. */
static const char *choose_stage(const Arguments *arguments) {
    const char *wanted = option_text(arguments, OPTION_AFTER), *stage = LOAD_STAGE;
    for (size_t i = 0; weft_stage_name(i) && !(wanted && !strcmp(wanted, stage)); i++)
        stage = weft_stage_name(i);
    if (!wanted || !strcmp(wanted, stage))
        return stage;
    char *stages = list_stages();
    report(STATUS_BAD_USAGE, "--after: expected one of %s; found '%s'", stages, wanted);
    free(stages);
    return NULL;
}

/* The header's lines are comments of the text form. */
static void print_port(const char *role, const weft_port *port) {
    char *text = describe_port(port);
    printf("# %-8s%s\n", role, text);
    free(text);
}

static void print_graph(const weft_model *model, const char *assumed, const char *stage,
                        const char *graph) {
    for (size_t i = 0; i < weft_model_input_count(model); i++)
        print_port("input", weft_model_input(model, i));
    for (size_t i = 0; i < weft_model_output_count(model); i++)
        print_port("output", weft_model_output(model, i));
    if (*assumed)
        printf("# %-8s%s (--shape sets other sizes)\n", "assumed", assumed);
    printf("# %-8s%s\n\n%s", "after", stage, graph);
}

static bool show_as_loaded(const weft_model *model) {
    char *graph;
    if (!succeeded(weft_model_inspect(model, &graph)))
        return false;
    print_graph(model, "", LOAD_STAGE, graph);
    weft_text_free(graph);
    return true;
}

/* Reports the library's failure. If the model needs something that weft lacks, and the user asked
 * for no particular stage, the graph as loaded comes first. */
static bool fail_to_compile(const Arguments *arguments, const Job *job, weft_status status) {
    if (status != WEFT_UNSUPPORTED || option_given(arguments, OPTION_AFTER))
        return succeeded(status);
    char *missing = format_text("%s", weft_last_error());
    show_as_loaded(job->model);
    report(STATUS_FAILED, "%s", missing);
    free(missing);
    return false;
}

static weft_status compile(const Job *job, const char *stage, char **graph) {
    weft_options *options;
    weft_status status = weft_options_create(&options);
    if (status == WEFT_OK)
        status = weft_options_set(options, "after", stage);
    if (status == WEFT_OK)
        status = ranks_together(weft_session_inspect(job->session, job->inputs.items,
                                                     job->inputs.count, options, graph));
    weft_options_free(options);
    return status;
}

static bool show_compiled(const Arguments *arguments, Job *job, const char *stage) {
    weft_status status = job_create_session(job, arguments);
    if (status != WEFT_OK)
        return fail_to_compile(arguments, job, status);
    char *assumed = NULL, *graph = NULL;
    bool ok = read_inputs(arguments, job->model, &job->inputs) &&
              generate_inputs(arguments, job->model, SHAPES_ONLY, &job->inputs, &assumed);
    if (ok) {
        status = compile(job, stage, &graph);
        if (status != WEFT_OK && *assumed)
            note("assuming %s; --shape sets other sizes", assumed);
        ok = status == WEFT_OK || fail_to_compile(arguments, job, status);
    }
    if (ok)
        print_graph(job->model, assumed, stage, graph);
    weft_text_free(graph);
    free(assumed);
    return ok;
}

bool inspect_command(const Arguments *arguments) {
    const char *stage = choose_stage(arguments);
    Job job = {0};
    bool ok = stage && job_load(&job, arguments) &&
              (strcmp(stage, LOAD_STAGE) == 0 ? show_as_loaded(job.model)
                                              : show_compiled(arguments, &job, stage));
    job_free(&job);
    return ok;
}

/* weft inspect. The folder inspect/ has its formats. */
#include "tools/weft/commands.h"
#include "tools/weft/inspect/dot.h"
#include "tools/weft/inspect/graphviz.h"
#include "tools/weft/inspect/page.h"
#include "tools/weft/inspect/subject.h"
#include "tools/weft/inspect/summary.h"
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

static const char *last_stage(void) {
    size_t last = 0;
    while (weft_stage_name(last + 1))
        last++;
    return weft_stage_name(last);
}

static bool is_load(const char *stage) {
    return stage && strcmp(stage, LOAD_STAGE) == 0;
}

static bool check_stage(const char *wanted) {
    bool known = !wanted || is_load(wanted);
    for (size_t i = 0; !known && weft_stage_name(i); i++)
        known = strcmp(wanted, weft_stage_name(i)) == 0;
    if (known)
        return true;
    char *stages = list_stages();
    report(STATUS_BAD_USAGE, "--after: expected one of %s; found '%s'", stages, wanted);
    free(stages);
    return false;
}

static bool check_format(const Arguments *arguments) {
    bool is_page = option_given(arguments, OPTION_HTML);
    if (option_given(arguments, OPTION_JSON) + option_given(arguments, OPTION_DOT) + is_page > 1)
        return fail_usage("give only one of --json, --dot and --html");
    if (option_given(arguments, OPTION_PROFILE) && !is_page)
        return fail_usage("--profile goes with --html; 'weft bench --profile' prints a table");
    return true;
}

/* ---- The text form ---- */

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

static bool show_text(const Arguments *arguments, Subject *subject, const char *stage) {
    if (is_load(stage))
        return show_as_loaded(subject->job.model);
    subject_open_session(subject, arguments);
    if (!subject_report(subject) || !subject_take_inputs(subject, arguments, SHAPES_ONLY))
        return false;
    char *graph = subject_list_stage(subject, stage);
    if (graph)
        print_graph(subject->job.model, subject->assumed, stage, graph);
    weft_text_free(graph);
    return subject_report(subject);
}

/* ---- The summary, JSON and DOT ---- */

/* Adds what the compiled model tells: how it is placed, or why it cannot run. */
static void add_outcome(json_t *model, const Subject *subject, const json_t *plan) {
    if (member(plan, "placement"))
        json_put(model, "placement", json_incref(member(plan, "placement")));
    if (subject->problem)
        json_put(model, "problem", json_name(subject->problem));
}

static void print_description(const Arguments *arguments, const json_t *model) {
    if (option_given(arguments, OPTION_JSON))
        write_json_lines(stdout, model);
    else if (option_given(arguments, OPTION_DOT))
        write_dot(stdout, model);
    else
        write_summary(stdout, model, option_given(arguments, OPTION_ALL));
}

/* A stage that the user has named must be there. Otherwise the graph as loaded will do. */
static bool show_description(const Arguments *arguments, Subject *subject, json_t *model) {
    const char *wanted = option_text(arguments, OPTION_AFTER);
    json_t *stage = NULL;
    if (!is_load(wanted)) {
        subject_open_session(subject, arguments);
        stage = subject_describe_stage(subject, wanted ? wanted : last_stage());
    }
    if (subject->problem && (wanted || !subject_can_be_shown(subject)))
        return subject_report(subject);
    bool draws = option_given(arguments, OPTION_DOT);
    if (stage && (wanted || draws))
        json_object_update(model, stage);
    else
        add_outcome(model, subject, stage);
    json_decref(stage);
    print_description(arguments, model);
    if (draws && subject->problem && subject_has_no_error(subject))
        note("this is the graph as loaded, since weft cannot run it: %s", subject->problem);
    return subject_has_no_error(subject) || subject_report(subject);
}

/* ---- The page ---- */

static bool prepare_page(const Arguments *arguments, OutputFile *file) {
    if (!output_prepare(file, option_text(arguments, OPTION_HTML)))
        return false;
    if (output_replaces(file, model_path(arguments)))
        return fail_usage("%s is the model, and would be overwritten", model_path(arguments));
    return graphviz_check();
}

/* As many as there are before a failure. */
static json_t *describe_stages(Subject *subject) {
    json_t *stages = json_array();
    for (size_t i = 0; weft_stage_name(i); i++) {
        json_t *stage = subject_describe_stage(subject, weft_stage_name(i));
        if (stage)
            json_add(stages, stage);
    }
    return stages;
}

static bool has_stage(const json_t *stages, const char *name) {
    for (size_t i = 0; i < json_array_size(stages); i++)
        if (strcmp(member_text(json_array_get(stages, i), "stage"), name) == 0)
            return true;
    return is_load(name);
}

static bool fill_page(const Arguments *arguments, Subject *subject, json_t *model,
                      OutputFile *file) {
    bool profiles = option_given(arguments, OPTION_PROFILE);
    const char *first = option_text(arguments, OPTION_AFTER);
    subject_open_session(subject, arguments);
    json_t *stages = describe_stages(subject), *trace = NULL;
    bool will_do =
        subject_can_be_shown(subject) && !profiles && (!first || has_stage(stages, first));
    bool ok = will_do || subject_report(subject);
    if (ok && profiles) {
        trace = subject_profile(subject);
        ok = trace != NULL;
    }
    add_outcome(model, subject, json_array_get(stages, json_array_size(stages) - 1));
    PageContents contents = {model, stages, trace, first};
    ok = ok && (!is_first_rank() || write_page(file, &contents));
    json_decref(stages);
    json_decref(trace);
    if (ok && !subject_has_no_error(subject))
        return subject_report(subject);
    if (ok && *subject->assumed)
        note("assuming %s; --shape sets other sizes", subject->assumed);
    if (ok && subject->problem)
        note("the page lacks later stages, since weft cannot run the model: %s", subject->problem);
    return ok;
}

static bool show_described(const Arguments *arguments, Subject *subject) {
    bool is_page = option_given(arguments, OPTION_HTML);
    Generation generation = option_given(arguments, OPTION_PROFILE) ? WITH_VALUES : KNOWN_SHAPES;
    OutputFile file = {0};
    bool ready = (!is_page || !is_first_rank() || prepare_page(arguments, &file)) &&
                 subject_take_inputs(subject, arguments, generation);
    json_t *model = ready ? subject_describe(subject) : NULL;
    bool ok = model && (is_page ? fill_page(arguments, subject, model, &file)
                                : show_description(arguments, subject, model));
    json_decref(model);
    output_free(&file);
    return ok;
}

bool inspect_command(const Arguments *arguments) {
    const char *stage = option_text(arguments, OPTION_AFTER);
    bool is_text = stage && !option_given(arguments, OPTION_JSON) &&
                   !option_given(arguments, OPTION_DOT) && !option_given(arguments, OPTION_HTML);
    Subject subject = {0};
    bool ok =
        check_stage(stage) && check_format(arguments) && job_load(&subject.job, arguments) &&
        (is_text ? show_text(arguments, &subject, stage) : show_described(arguments, &subject));
    subject_free(&subject);
    return ok;
}

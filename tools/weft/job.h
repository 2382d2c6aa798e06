/* What the commands that take a model have in common: the model, its session and its tensors. */
#ifndef WEFT_TOOLS_JOB_H
#define WEFT_TOOLS_JOB_H

#include "tools/weft/arguments.h"
#include "tools/weft/bindings.h"

/* Starts as {0}, and owns all that it holds. */
typedef struct {
    weft_model *model;
    weft_session *session;
    Bindings inputs, outputs;
} Job;

/* Loads the model, and names its outputs. */
bool job_load(Job *job, const Arguments *arguments);

/* Puts another model in its place, which the job takes. */
void job_replace_model(Job *job, const Arguments *arguments, weft_model *model);

/* Those options on the command line that are the library's, but not for training. Free them even
 * after a failure, which the caller reports. */
weft_status library_options(const Arguments *arguments, weft_options **options);

/* The same for some groups of them, each a bit. */
weft_status options_of_groups(const Arguments *arguments, unsigned groups, weft_options **options);

/* An option's value as the library gets it, or the empty text. The caller frees it. */
char *joined_values(const Arguments *arguments, OptionId id);

/* Creates the session with the options on the command line. The caller reports a failure. */
weft_status job_create_session(Job *job, const Arguments *arguments);

/* Reads the inputs. Any that override initializers replace the model, and its session if there is
 * one. So they do `*other`, a model that the job's is derived from, unless either is null. */
bool job_read_inputs(Job *job, const Arguments *arguments, weft_model **other);

/* Fills the outputs, which must be without tensors. */
bool job_run(Job *job);

/* Prints what the library has to say about the latest run. */
bool job_print_notes(const Job *job);

bool print_report_notes(const weft_report *report);

void job_free(Job *job);

#endif

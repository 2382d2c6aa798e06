/* The model that is being inspected, and what the library says of it. */
#ifndef WEFT_TOOLS_INSPECT_SUBJECT_H
#define WEFT_TOOLS_INSPECT_SUBJECT_H

#include "tools/weft/inputs.h"
#include "tools/weft/inspect/description.h"
#include "tools/weft/job.h"

/* Starts as {0}, and owns all that it holds. */
typedef struct {
    Job job;
    char *assumed; /* as generate_inputs lists them */

    /* Why the model cannot be compiled, once that has shown. */
    weft_status status;
    char *problem;
} Subject;

/* Reads the inputs that files supply, and makes up the others. */
bool subject_take_inputs(Subject *subject, const Arguments *arguments, Generation generation);

/* The model's description, with the key "assumed". Null after a message. */
json_t *subject_describe(const Subject *subject);

/* These keep a failure in the subject and do not report it, since much can still be shown. They do
 * nothing after one, and then give null. */
void subject_open_session(Subject *subject, const Arguments *arguments);
json_t *subject_describe_stage(Subject *subject, const char *stage);
char *subject_list_stage(Subject *subject, const char *stage); /* for weft_text_free */

/* Whether the failure, if there is one, is a finding about the model: weft lacks something, or the
 * sizes that it had to assume do not fit. Any other is the user's to mend. */
bool subject_has_no_error(const Subject *subject);

/* Whether the model is worth showing beside the failure: it is not one of devices or options. */
bool subject_can_be_shown(const Subject *subject);

/* Reports the failure, if there is one, and then returns false. */
bool subject_report(const Subject *subject);

/* The trace of a run after the first. Null after a message. */
json_t *subject_profile(Subject *subject);

void subject_free(Subject *subject);

#endif

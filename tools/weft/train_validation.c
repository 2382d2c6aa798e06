/* The loss on the validation data, and the weights for which it was lowest. */
#include "tools/weft/epochs.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/progress.h"
#include "tools/weft/ranks.h"
#include "tools/weft/train.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

Bindings name_model_tensors(const weft_trainer *trainer, const char *prefix) {
    Bindings names = {0};
    weft_role role;
    const char *name;
    for (size_t i = 0; (name = weft_trainer_tensor_name(trainer, i, &role)); i++) {
        if (role != WEFT_ROLE_WEIGHT && role != WEFT_ROLE_STATISTIC)
            continue;
        char *prefixed = format_text("%s%s", prefix, name);
        bindings_add(&names, prefixed, NULL);
        free(prefixed);
    }
    return names;
}

static bool evaluate(const TrainingRun *run, const DataBatch *batch, double *loss) {
    weft_status status = ranks_together(
        weft_trainer_evaluate(run->trainer, batch->inputs.items, batch->inputs.count, loss));
    return status == WEFT_OK || fail("validation, %s: %s", batch->origin, weft_last_error());
}

/* Each batch counts by its samples. */
static bool measure(const TrainingRun *run, double *mean) {
    DataSource *source = data_set_source(run->validation);
    char *purpose = format_text("validation at step %" PRId64, run->step);
    Progress progress;
    progress_start(&progress, purpose, source->samples, source->counts_batches);
    free(purpose);
    Epochs *epochs = epochs_start(source, 0, source->batches, NO_SHUFFLE);
    double sum = 0;
    bool ok = epochs != NULL;
    for (int64_t i = 0; ok && i < source->batches; i++) {
        const DataBatch *batch = epochs_next(epochs);
        double loss = 0;
        ok = batch && evaluate(run, batch, &loss);
        if (!ok)
            break;
        sum += loss * (double)batch->samples;
        progress_advance(&progress, batch->samples);
    }
    epochs_free(epochs);
    *mean = sum / (double)source->samples;
    return ok;
}

bool validate(TrainingRun *run, double *loss) {
    if (!measure(run, loss))
        return false;
    Best *best = &run->best;
    bool is_first = best->tensors.count == 0;
    bool is_best = isfinite(*loss) && (is_first || *loss < best->loss);
    note("step %" PRId64 ": validation loss %.5g%s", run->step, *loss,
         is_best && !is_first ? ", the best so far" : "");
    if (!is_best)
        return true;
    bindings_free(&best->tensors);
    *best = (Best){name_model_tensors(run->trainer, ""), *loss, run->step};
    return succeeded_together(
        weft_trainer_get(run->trainer, best->tensors.items, best->tensors.count));
}

bool return_to_best(TrainingRun *run) {
    const Best *best = &run->best;
    if (best->tensors.count == 0)
        return !run->validation || fail("%s: the validation loss was never finite",
                                        option_text(run->arguments, OPTION_VALIDATION));
    note("keeping the weights of step %" PRId64 "%s, with the validation loss %.5g", best->step,
         best->step == 0 ? ", from before training" : "", best->loss);
    return best->step == run->step ||
           succeeded(weft_trainer_set(run->trainer, best->tensors.items, best->tensors.count));
}

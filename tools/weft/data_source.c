#include "tools/weft/data_source.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/samples.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* For each device. Activations take many times the memory of the inputs. */
enum { USUAL_BATCH_BYTES = 2 << 20, MOST_USUAL_SAMPLES = 16 };

/* For all devices together: the steps must not depend on their number. */
enum { USUAL_TRAINING_BATCH = 8 };

void data_batch_free(DataBatch *batch) {
    bindings_free(&batch->inputs);
    free(batch->origin);
    *batch = (DataBatch){0};
}

void note_once(DataRequest *request, const char *format, ...) {
    TextBuilder builder;
    va_list values;
    va_start(values, format);
    vfprintf(builder_start(&builder), format, values);
    va_end(values);
    char *text = builder_finish(&builder);
    if (!request->is_quiet && !bindings_find(&request->notes, text)) {
        bindings_add(&request->notes, text, NULL);
        note("%s: %s", request->path, text);
    }
    free(text);
}

void name_batch_axis(DataRequest *request, const weft_port *port, int axis) {
    char *earlier = request->batch_axes;
    if (strchr(weft_port_name(port), ',')) /* the option cannot express it */
        return;
    request->batch_axes = format_text("%s%s%s=%d", earlier ? earlier : "", earlier ? "," : "",
                                      weft_port_name(port), axis);
    free(earlier);
}

int64_t choose_batch(DataRequest *request, size_t sample_bytes, int64_t fixed) {
    int64_t given = option_number(request->arguments, OPTION_BATCH, 0);
    int64_t multiple = fixed > 0 ? fixed : 1;
    /* Ragged rows do not go with several parts of the fixed size. */
    bool has_rows = option_given(request->arguments, OPTION_ROWS);
    bool lacks_rebatch =
        request->feeds_trainer && !option_given(request->arguments, OPTION_REBATCH);
    bool is_one_part = fixed > 0 && (has_rows || lacks_rebatch);
    const char *advice = !is_one_part || !request->feeds_trainer ? ""
                         : has_rows ? "; --accumulate averages several batches"
                                    : "; with --rebatch it takes any multiple of that";
    int64_t taken = is_one_part ? fixed : round_up(given, multiple);
    if (given > 0 && given != taken)
        note_once(request,
                  "the model's batch is fixed at %" PRId64 ", so --batch %" PRId64
                  " becomes %" PRId64 "%s",
                  fixed, given, taken, advice);
    if (taken > 0)
        return taken;
    if (request->feeds_trainer)
        return round_up(USUAL_TRAINING_BATCH, multiple);
    int64_t fitting = (int64_t)(USUAL_BATCH_BYTES / (sample_bytes ? sample_bytes : 1));
    int64_t each = round_up(fitting > 0 ? smaller(fitting, MOST_USUAL_SAMPLES) : 1, multiple);
    return smaller(each, INT64_MAX / request->devices) * request->devices;
}

int64_t filled_count(DataRequest *request, int64_t count, int64_t multiple) {
    if (count % multiple != 0)
        note_once(request,
                  "the model's batch is fixed at %" PRId64
                  ", so an incomplete one is filled by repeating its last sample",
                  multiple);
    return round_up(count, multiple);
}

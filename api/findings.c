#include "api/findings.h"

#include <stdlib.h>

void weft_report_free(weft_report *report) {
    if (!report)
        return;
    arena_release(&report->arena);
    text_release(&report->notes);
    text_release(&report->trace);
    free(report);
}

static weft_status give_copy(const Text *original, char **text) {
    Text copy = {0};
    if (original) {
        text_append(&copy, text_view(original));
        copy.failed = copy.failed || original->failed;
    }
    return give_text(&copy, original != NULL, text);
}

weft_status weft_report_notes(const weft_report *report, char **text) {
    return GIVEN(text) ? give_copy(GIVEN(report) ? &report->notes : NULL, text) : WEFT_BAD_ARGUMENT;
}

weft_status weft_report_trace(const weft_report *report, char **json) {
    bool exists = GIVEN(report) && (report->trace.length > 0 || report->trace.failed ||
                                    FAIL(thread_error(), STATUS_BAD_ARGUMENT,
                                         "there is no trace: the option trace was not set"));
    return GIVEN(json) ? give_copy(exists ? &report->trace : NULL, json) : WEFT_BAD_ARGUMENT;
}

/* ---- Tensors and layers ---- */

static bool own(weft_report *report, const char **string) {
    *string = arena_string(&report->arena, *string);
    return *string != NULL;
}

bool report_add_tensor(weft_report *report, weft_difference row, Error *error) {
    if (!own(report, &row.name) || !own(report, &row.name_in_b) || !own(report, &row.remark) ||
        !arena_grow(&report->arena, (void *)&report->tensors, report->tensor_count,
                    &report->tensor_capacity, sizeof row))
        return FAIL_MEMORY(error);
    report->tensors[report->tensor_count++] = row;
    return true;
}

bool report_add_layer(weft_report *report, weft_layer_harm harm, int node, Error *error) {
    if (!own(report, &harm.name) || !own(report, &harm.op_type) || !own(report, &harm.tensor) ||
        !arena_grow(&report->arena, (void *)&report->layers, report->layer_count,
                    &report->layer_capacity, sizeof(RatedLayer)))
        return FAIL_MEMORY(error);
    int place = report->layer_count++;
    for (; place > 0 && report->layers[place - 1].harm.snr_db > harm.snr_db; place--)
        report->layers[place] = report->layers[place - 1];
    report->layers[place] = (RatedLayer){harm, node};
    return true;
}

size_t weft_report_difference_count(const weft_report *report) {
    return report ? (size_t)report->tensor_count : 0;
}

size_t weft_report_layer_harm_count(const weft_report *report) {
    return report ? (size_t)report->layer_count : 0;
}

const weft_difference *weft_report_difference(const weft_report *report, size_t index) {
    return index < weft_report_difference_count(report) ? &report->tensors[index] : NULL;
}

const weft_layer_harm *weft_report_layer_harm(const weft_report *report, size_t index) {
    return index < weft_report_layer_harm_count(report) ? &report->layers[index].harm : NULL;
}

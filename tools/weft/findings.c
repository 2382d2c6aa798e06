#include "tools/weft/findings.h"

#include "tools/weft/json_output.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TENSORS = 30, SPREAD_TENSORS = 16, MOST_LAYERS = 10 };

/* The count of rows if they never do. */
static size_t first_divergent(const weft_report *report) {
    size_t index = 0;
    while (index < weft_report_difference_count(report) &&
           !weft_report_difference(report, index)->diverges)
        index++;
    return index;
}

/* ---- Tables ---- */

static void print_tensor(const weft_difference *row) {
    if (isnan(row->snr_db))
        printf("%8s  %13s  ", "-", "-");
    else
        printf("%8.1f  %13.3g  ", row->snr_db, row->largest_error);
    write_escaped(stdout, row->name);
    if (strcmp(row->name, row->name_in_b) != 0) {
        fputs(" against ", stdout);
        write_escaped(stdout, row->name_in_b);
    }
    if (row->is_output)
        fputs("  [output]", stdout);
    /* Rounded down, so that 100% means all. */
    if (!isnan(row->top_class_agreement))
        printf("  same top class: %.4g%%", floor(row->top_class_agreement * 1e4 + 1e-9) / 100);
    printf("%s%s\n", *row->remark ? "  " : "", row->remark);
}

static size_t worst_tensor(const weft_report *report) {
    size_t worst = 0;
    for (size_t i = 1; i < weft_report_difference_count(report); i++)
        if (!(weft_report_difference(report, i)->snr_db >=
              weft_report_difference(report, worst)->snr_db) &&
            !isnan(weft_report_difference(report, i)->snr_db))
            worst = i;
    return worst;
}

/* Abridged, it has the outputs, the place where the models diverge, the worst, and an even spread.
 */
static void print_tensors(const weft_report *report, bool all) {
    size_t count = weft_report_difference_count(report), shown = 0;
    size_t divergent = first_divergent(report), worst = worst_tensor(report);
    size_t step = all || count <= MOST_TENSORS ? 1 : (count + SPREAD_TENSORS - 1) / SPREAD_TENSORS;
    printf("%8s  %13s  %s\n", "SNR (dB)", "largest error", "tensor");
    for (size_t i = 0; i < count; i++) {
        const weft_difference *row = weft_report_difference(report, i);
        if (i % step == 0 || row->is_output || i == worst ||
            (i + 1 >= divergent && i <= divergent)) {
            print_tensor(row);
            shown++;
        }
    }
    if (shown < count)
        printf("%25s(%zu of %zu tensors; --all prints the rest)\n", "", shown, count);
}

static void print_verdict(const weft_report *report) {
    const weft_difference *row = weft_report_difference(report, first_divergent(report));
    bool differ = false;
    for (size_t i = 0; i < weft_report_difference_count(report); i++)
        differ |= weft_report_difference(report, i)->largest_error != 0;
    if (!row) {
        puts(differ ? "\nThe models do not diverge: no tensor is below the threshold."
                    : "\nThe models do not diverge: these tensors are identical.");
        return;
    }
    fputs("\nThe models first diverge at ", stdout);
    write_escaped(stdout, row->name);
    if (*row->remark && !isfinite(row->snr_db))
        printf(" (%s).\n", row->remark);
    else
        printf(" (%.1f dB%s%s).\n", row->snr_db, *row->remark ? "; " : "", row->remark);
}

static void print_layers(const weft_report *report, bool all) {
    size_t count = weft_report_layer_harm_count(report);
    size_t shown = all || count < MOST_LAYERS ? count : MOST_LAYERS;
    if (count > 0)
        printf("\nWith one layer quantized, the most harmful first:\n%8s  %s\n", "SNR (dB)",
               "layer");
    for (size_t i = 0; i < shown; i++) {
        const weft_layer_harm *layer = weft_report_layer_harm(report, i);
        printf("%8.1f  ", layer->snr_db);
        write_escaped(stdout, layer->name);
        fputs(" (", stdout);
        write_escaped(stdout, layer->op_type);
        fputs("), measured at ", stdout);
        write_escaped(stdout, layer->tensor);
        putchar('\n');
    }
    if (shown < count)
        printf("%10s(%zu of %zu layers; --all prints the rest)\n", "", shown, count);
}

void print_findings_as_tables(const weft_report *report, bool all) {
    print_tensors(report, all);
    print_verdict(report);
    print_layers(report, all);
}

/* ---- JSON ---- */

static json_t *json_figure(double number) {
    if (isinf(number))
        return json_string(number > 0 ? "Infinity" : "-Infinity");
    return isnan(number) ? json_null() : json_real(number);
}

static json_t *json_tensor(const weft_difference *row) {
    return json_pack("{so so sb sb sI so so so so}", "name", json_name(row->name), "name_in_b",
                     json_name(row->name_in_b), "is_output", row->is_output, "diverges",
                     row->diverges, "elements", (json_int_t)row->elements, "snr_db",
                     json_figure(row->snr_db), "largest_error", json_figure(row->largest_error),
                     "top_class_agreement", json_figure(row->top_class_agreement), "remark",
                     json_name(row->remark));
}

static json_t *json_layer(const weft_layer_harm *layer) {
    return json_pack("{so so so so}", "name", json_name(layer->name), "op_type",
                     json_name(layer->op_type), "snr_db", json_figure(layer->snr_db), "tensor",
                     json_name(layer->tensor));
}

void print_findings_as_json(const weft_report *report, const char *notes) {
    json_t *tensors = json_array(), *layers = json_array(), *lines = json_array();
    for (size_t i = 0; i < weft_report_difference_count(report); i++)
        json_add(tensors, json_tensor(weft_report_difference(report, i)));
    for (size_t i = 0; i < weft_report_layer_harm_count(report); i++)
        json_add(layers, json_layer(weft_report_layer_harm(report, i)));
    for (const char *line = notes; *line; line = strchr(line, '\n') + 1)
        json_add(lines, json_stringn(line, strcspn(line, "\n")));
    const weft_difference *divergent = weft_report_difference(report, first_divergent(report));
    json_t *object = json_pack("{so so so so}", "first_divergent",
                               divergent ? json_name(divergent->name) : json_null(), "tensors",
                               tensors, "layers", layers, "notes", lines);
    json_print(object, 9);
}

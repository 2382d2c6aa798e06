#include "tools/weft/display.h"

#include "tools/weft/elements.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/strings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ROWS = 50, EDGE_ROWS = 5, MOST_COLUMNS = 10, EDGE_COLUMNS = 4, MOST_STRING_BYTES = 60 };

/* The rows or the columns of a table. Those from `gap` up to `resume` are left out. */
typedef struct {
    size_t count, gap, resume;
} Span;

typedef struct {
    const weft_tensor *tensor;
    Elements elements;
    Span rows, columns;
    int label_width;
    unsigned char *widths; /* of each column */
    size_t most_string_bytes;
} Table;

/* Writes the coordinates, joined by commas, of position `index` among the first `rank` axes. */
static void write_coordinates(FILE *stream, const int64_t *dims, size_t rank, size_t index) {
    size_t stride = 1;
    for (size_t axis = 0; axis < rank; axis++)
        stride *= dims[axis];
    for (size_t axis = 0; axis < rank; axis++) {
        stride /= dims[axis];
        fprintf(stream, "%s%zu", axis ? "," : "", index / stride % dims[axis]);
    }
}

/* ---- The summary ---- */

static void write_element(FILE *stream, const char *label, Elements elements, size_t index) {
    char text[ELEMENT_TEXT_SIZE];
    element_format(elements, index, text);
    fprintf(stream, "%s%s", label, text);
}

static void write_statistics(FILE *stream, const weft_tensor *tensor) {
    Elements elements = elements_of(tensor);
    size_t numbers = 0, lowest_at = 0, highest_at = 0;
    double sum = 0, lowest = 0, highest = 0;
    for (size_t i = 0; i < elements.count; i++) {
        double value = element_read(elements, i);
        if (isnan(value))
            continue;
        if (numbers == 0 || value < lowest) {
            lowest = value;
            lowest_at = i;
        }
        if (numbers == 0 || value > highest) {
            highest = value;
            highest_at = i;
        }
        sum += value;
        numbers++;
    }
    if (elements.type == WEFT_BOOL) {
        fprintf(stream, "  %.0f of %zu true", sum, elements.count);
    } else if (numbers > 0) {
        write_element(stream, "  min ", elements, lowest_at);
        fprintf(stream, ", mean %.6g", isnan(sum) ? NAN : sum / (double)numbers);
        write_element(stream, ", max ", elements, highest_at);
        fputs(" at [", stream);
        write_coordinates(stream, weft_tensor_dims(tensor), weft_tensor_rank(tensor), highest_at);
        fputc(']', stream);
    }
    if (numbers < elements.count)
        fprintf(stream, "%s %zu NaN", numbers ? "," : " ", elements.count - numbers);
}

static void write_first_string(FILE *stream, Elements elements) {
    fputs("  ", stream);
    write_string(stream, *(const weft_string *)elements.data,
                 elements.count > 1 ? MOST_STRING_BYTES : SIZE_MAX);
    if (elements.count > 1)
        fprintf(stream, " and %zu more", elements.count - 1);
}

void display_summary(FILE *stream, const weft_binding *binding) {
    Elements elements = elements_of(binding->tensor);
    write_escaped(stream, binding->name);
    fputs(": ", stream);
    write_tensor_type(stream, binding->tensor);
    if (elements.count == 0)
        fputs("  empty", stream);
    else if (elements.type == WEFT_STRING)
        write_first_string(stream, elements);
    else if (elements.count == 1)
        write_element(stream, "  ", elements, 0);
    else
        write_statistics(stream, binding->tensor);
    fputc('\n', stream);
}

/* ---- The table ---- */

static Span span_of(size_t count, bool all, size_t most, size_t edge) {
    return all || count <= most ? (Span){count, count, count} : (Span){count, edge, count - edge};
}

static size_t next_in(Span span, size_t position) {
    return position + 1 == span.gap ? span.resume : position + 1;
}

/* "[2,0,:]"; the caller frees it. */
static char *row_label(const Table *table, size_t row) {
    size_t leading = weft_tensor_rank(table->tensor) - 1;
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    fputc('[', stream);
    write_coordinates(stream, weft_tensor_dims(table->tensor), leading, row);
    fputs(leading ? ",:]" : ":]", stream);
    return builder_finish(&builder);
}

static void measure(Table *table) {
    char *longest = row_label(table, table->rows.count - 1);
    table->label_width = (int)strlen(longest);
    free(longest);
    table->widths = allocate(table->columns.count, sizeof *table->widths);
    for (size_t row = 0; row < table->rows.count; row = next_in(table->rows, row))
        for (size_t x = 0; x < table->columns.count; x = next_in(table->columns, x)) {
            char text[ELEMENT_TEXT_SIZE];
            int width = element_format(table->elements, row * table->columns.count + x, text);
            if (width > table->widths[x])
                table->widths[x] = (unsigned char)width;
        }
}

static void write_row(FILE *stream, const Table *table, size_t row) {
    char *label = row_label(table, row);
    fprintf(stream, "  %-*s", table->label_width, label);
    free(label);
    for (size_t x = 0; x < table->columns.count; x = next_in(table->columns, x)) {
        char text[ELEMENT_TEXT_SIZE];
        size_t index = row * table->columns.count + x;
        fputs(x == table->columns.resume ? "  ...  " : "  ", stream);
        if (table->elements.type == WEFT_STRING) {
            write_string(stream, ((const weft_string *)table->elements.data)[index],
                         table->most_string_bytes);
            continue;
        }
        element_format(table->elements, index, text);
        fprintf(stream, "%*s", table->widths[x], text);
    }
    fputc('\n', stream);
}

void display_values(FILE *stream, const weft_tensor *tensor, bool all) {
    Table table = {tensor, elements_of(tensor),
                   .most_string_bytes = all ? SIZE_MAX : MOST_STRING_BYTES};
    if (table.elements.count <= 1)
        return; /* the summary has said it all */
    size_t columns = weft_tensor_dims(tensor)[weft_tensor_rank(tensor) - 1];
    table.rows = span_of(table.elements.count / columns, all, MOST_ROWS, EDGE_ROWS);
    table.columns = span_of(columns, all, MOST_COLUMNS, EDGE_COLUMNS);
    measure(&table);
    for (size_t row = 0; row < table.rows.count; row = next_in(table.rows, row)) {
        if (row == table.rows.resume)
            fputs("  ...\n", stream);
        write_row(stream, &table, row);
    }
    if (table.rows.gap < table.rows.count || table.columns.gap < columns)
        fprintf(stream, "  (abridged; --all prints all %zu values)\n", table.elements.count);
    free(table.widths);
}

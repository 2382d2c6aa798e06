#include "tools/weft/profile.h"

#include "tools/weft/json_output.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_LISTED_NODES = 30, MOST_LISTED_FUSED = 4 };

/* Of the two columns that only the table of nodes has. */
typedef struct {
    int types, kernel;
} Widths;

static const struct {
    const char *key, *heading;
} TABLES[] = {
    [WEFT_BY_NODE] = {"nodes", "node"},
    [WEFT_BY_OP_TYPE] = {"op_types", "operator type"},
    [WEFT_BY_DEVICE] = {"devices", "device"},
};

static double gigaflops_per_second(const weft_timing *timing) {
    return timing->ms > 0 ? timing->flops / timing->ms * 1e-6 : 0;
}

/* ---- Tables ---- */

static void print_figures(const weft_timing *timing) {
    printf("%10.3f %6.1f%% ", timing->ms, 100 * timing->share);
    if (gigaflops_per_second(timing) > 0)
        printf("%9.1f", gigaflops_per_second(timing));
    else
        printf("%9s", "-");
    printf(" %6" PRId64 "  ", timing->steps);
}

static bool repeats_type(const weft_timing *timing, size_t index) {
    for (size_t i = 0; i < index; i++)
        if (!strcmp(timing->fused_types[i], timing->fused_types[index]))
            return true;
    return false;
}

/* Such as "Conv+Add+Relu", escaped. The caller frees it. */
static char *joined_types(const weft_timing *timing) {
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    write_escaped(stream, timing->is_added ? "-" : timing->op_type);
    for (size_t i = 0, listed = 0; i < timing->fused_count && listed <= MOST_LISTED_FUSED; i++) {
        if (repeats_type(timing, i))
            continue;
        fputc('+', stream);
        write_escaped(stream, listed++ < MOST_LISTED_FUSED ? timing->fused_types[i] : "...");
    }
    return builder_finish(&builder);
}

static Widths measure_columns(const weft_report *profile, size_t listed) {
    Widths widths = {(int)strlen("operators"), (int)strlen("kernel")};
    for (size_t i = 0; i < listed; i++) {
        const weft_timing *timing = weft_report_timing(profile, WEFT_BY_NODE, i);
        char *types = joined_types(timing);
        int type_width = (int)strlen(types), kernel_width = (int)strlen(timing->kernel);
        widths.types = type_width > widths.types ? type_width : widths.types;
        widths.kernel = kernel_width > widths.kernel ? kernel_width : widths.kernel;
        free(types);
    }
    return widths;
}

static void print_row(const weft_timing *timing, weft_grouping by, Widths widths) {
    print_figures(timing);
    if (by == WEFT_BY_NODE) {
        char *types = joined_types(timing);
        printf("%-*s  %-*s  ", widths.types, types, widths.kernel, timing->kernel);
        free(types);
    }
    fputs(timing->is_added ? "(" : "", stdout);
    write_escaped(stdout, timing->name);
    puts(timing->is_added ? ")" : "");
}

static void print_table(const weft_report *profile, weft_grouping by, size_t most) {
    size_t count = weft_report_timing_count(profile, by), listed = count > most ? most : count;
    Widths widths = measure_columns(profile, by == WEFT_BY_NODE ? listed : 0);
    printf("\n%10s %7s %9s %6s  ", "ms", "share", "GFLOP/s", "steps");
    if (by == WEFT_BY_NODE)
        printf("%-*s  %-*s  ", widths.types, "operators", widths.kernel, "kernel");
    puts(TABLES[by].heading);
    weft_timing rest = {0};
    for (size_t i = 0; i < count; i++) {
        const weft_timing *timing = weft_report_timing(profile, by, i);
        if (i < listed) {
            print_row(timing, by, widths);
            continue;
        }
        rest.ms += timing->ms;
        rest.share += timing->share;
        rest.flops += timing->flops;
        rest.steps += timing->steps;
    }
    if (rest.steps > 0) {
        print_figures(&rest);
        printf("%zu more, which --all lists\n", count - listed);
    }
}

void print_profile(const weft_report *profile, bool all) {
    print_table(profile, WEFT_BY_NODE, all ? SIZE_MAX : MOST_LISTED_NODES);
    print_table(profile, WEFT_BY_OP_TYPE, SIZE_MAX);
    print_table(profile, WEFT_BY_DEVICE, SIZE_MAX);
}

/* ---- JSON ---- */

static json_t *named_object(const char *name, const char *op_type) {
    json_t *object = json_object();
    json_put(object, "name", json_name(name));
    if (op_type)
        json_put(object, "op_type", json_name(op_type));
    return object;
}

static json_t *row_as_json(const weft_timing *timing, weft_grouping by) {
    json_t *row = named_object(timing->name, by == WEFT_BY_NODE ? timing->op_type : NULL);
    if (by != WEFT_BY_DEVICE)
        json_put(row, "is_added", json_boolean(timing->is_added));
    json_put(row, "median_ms", json_real(timing->ms));
    json_put(row, "share", json_real(timing->share));
    json_put(row, "flops", json_integer((json_int_t)timing->flops));
    json_put(row, "gflops_per_second", json_real(gigaflops_per_second(timing)));
    json_put(row, "steps", json_integer(timing->steps));
    if (by != WEFT_BY_NODE)
        return row;
    json_put(row, "kernel", json_name(timing->kernel));
    json_t *fused = json_array();
    for (size_t i = 0; i < timing->fused_count; i++)
        json_add(fused, named_object(timing->fused_names[i], timing->fused_types[i]));
    json_put(row, "fused", fused);
    return row;
}

json_t *profile_as_json(const weft_report *profile) {
    json_t *object = json_object();
    for (weft_grouping by = WEFT_BY_NODE; by < COUNT_OF(TABLES); by++) {
        json_t *rows = json_array();
        for (size_t i = 0; i < weft_report_timing_count(profile, by); i++)
            json_add(rows, row_as_json(weft_report_timing(profile, by, i), by));
        json_put(object, TABLES[by].key, rows);
    }
    return object;
}

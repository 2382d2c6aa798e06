/* The tables of a profile: by node, by operator type and by device. */
#include "api/profile.h"

#include "graph/descriptor.h"

#include <stdlib.h>
#include <string.h>

/* It remembers if memory has run out. */
typedef struct {
    weft_report *report;
    bool failed;
} Tabler;

static const char *own(Tabler *tabler, const char *string) {
    const char *copy = arena_string(&tabler->report->arena, string);
    tabler->failed |= !copy;
    return copy ? copy : "";
}

static void add_figures(weft_timing *timing, Figures figures) {
    timing->ms += figures.ms;
    timing->flops += figures.flops;
    timing->steps += (int64_t)figures.steps;
}

static weft_timing *add_timing(Tabler *tabler, weft_grouping by, const char *name) {
    Timings *table = &tabler->report->timings[by];
    weft_timing *timing = &table->rows[table->count++];
    *timing = (weft_timing){own(tabler, name), .op_type = "", .kernel = ""};
    return timing;
}

static void list_fused(Tabler *tabler, const ProfileRow *row, weft_timing *timing) {
    const char **names = ARENA_NEW(&tabler->report->arena, const char *, row->fused.count);
    const char **types = ARENA_NEW(&tabler->report->arena, const char *, row->fused.count);
    timing->fused_names = names;
    timing->fused_types = types;
    tabler->failed |= !names || !types;
    for (int i = 0; names && types && i < row->fused.count; i++) {
        const SourceNode *source = row->fused.nodes[i];
        if (source == row->source)
            continue;
        names[timing->fused_count] = own(tabler, source->name);
        types[timing->fused_count++] = own(tabler, source->op_type);
    }
}

static void add_to_type(Tabler *tabler, const weft_timing *node, Figures figures) {
    const Timings *types = &tabler->report->timings[WEFT_BY_OP_TYPE];
    weft_timing *type = types->rows, *end = types->rows + types->count;
    while (type < end &&
           (strcmp(type->name, node->op_type) != 0 || type->is_added != node->is_added))
        type++;
    if (type == end) {
        add_timing(tabler, WEFT_BY_OP_TYPE, node->op_type);
        type->op_type = type->name;
        type->is_added = node->is_added;
    }
    add_figures(type, figures);
}

static void add_row(Tabler *tabler, const ProfileRow *row, Figures figures) {
    const SourceNode *source = row->source;
    weft_timing *timing =
        add_timing(tabler, WEFT_BY_NODE, source ? source->name : op_name(row->op));
    timing->op_type = source ? own(tabler, source->op_type) : timing->name;
    timing->kernel = own(tabler, row->kernel ? row->kernel : op_name(row->op));
    timing->is_added = source == NULL;
    list_fused(tabler, row, timing);
    add_figures(timing, figures);
    add_to_type(tabler, timing, figures);
}

static int slowest_first(const void *left, const void *right) {
    const weft_timing *a = left, *b = right;
    return a->ms != b->ms ? (a->ms < b->ms) - (a->ms > b->ms) : strcmp(a->name, b->name);
}

static void finish_table(Timings *table, bool sorts) {
    double total = 0;
    for (int i = 0; i < table->count; i++)
        total += table->rows[i].ms;
    for (int i = 0; i < table->count; i++)
        table->rows[i].share = total > 0 ? table->rows[i].ms / total : 0;
    if (sorts)
        qsort(table->rows, (size_t)table->count, sizeof *table->rows, slowest_first);
}

bool report_profile(weft_report *report, const Profile *profile) {
    Tabler tabler = {report};
    int device_count = profile->devices->count;
    for (int by = 0; by < GROUPING_END; by++) {
        report->timings[by].rows = ARENA_NEW(
            &report->arena, weft_timing, by == WEFT_BY_DEVICE ? device_count : profile->row_count);
        if (!report->timings[by].rows)
            return false;
    }
    for (int i = 0; i < profile->row_count; i++)
        if (profile->figures[i].steps > 0)
            add_row(&tabler, &profile->rows[i], profile->figures[i]);
    for (int i = 0; i < device_count; i++)
        add_figures(add_timing(&tabler, WEFT_BY_DEVICE, profile->devices->devices[i]->name),
                    profile->figures[profile->row_count + i]);
    for (int by = 0; by < GROUPING_END; by++)
        finish_table(&report->timings[by], by != WEFT_BY_DEVICE);
    return !tabler.failed;
}

size_t weft_report_timing_count(const weft_report *report, weft_grouping by) {
    return report && (unsigned)by < GROUPING_END ? (size_t)report->timings[by].count : 0;
}

const weft_timing *weft_report_timing(const weft_report *report, weft_grouping by, size_t index) {
    return index < weft_report_timing_count(report, by) ? &report->timings[by].rows[index] : NULL;
}

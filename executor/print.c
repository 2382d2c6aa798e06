/* A plan as text. */
#include "executor/plan.h"

enum { INDENT = 4 };

static void print_block(const Plan *plan, const Block *block, int indent, Text *text);

static const char *device_name(const Plan *plan, int device) {
    return plan->executor->devices[device]->name;
}

/* Such as "arena+4096", or "arena+64 (pitch 512)". */
static void print_view(const Plan *plan, const Step *step, View view, Text *text) {
    static const char *const names[] = {
        [STORAGE_ARENA] = "arena",       [STORAGE_SLOT] = "slot",     [STORAGE_WEIGHT] = "weight",
        [STORAGE_INPUT] = "input",       [STORAGE_OUTPUT] = "output", [STORAGE_CELL] = "host",
        [STORAGE_VARIABLE] = "variable",
    };
    const Storage *storage = view.storage;
    if (!storage || storage->bytes == 0 || region_bytes(view.region) == 0) {
        text_append(text, storage ? "empty" : "_");
        return;
    }
    if (storage->device != HOST && storage->device != step->device)
        text_format(text, "%s/", device_name(plan, storage->device));
    text_append(text, names[storage->kind]);
    if (storage->kind == STORAGE_SLOT)
        text_format(text, "%d", storage->slot->number);
    if (storage->kind == STORAGE_INPUT || storage->kind == STORAGE_OUTPUT)
        text_format(text, "%d", storage->index);
    if (storage->kind == STORAGE_ARENA || view.region.offset > 0)
        text_format(text, "+%zu", storage->offset + view.region.offset);
    if (!region_is_dense(view.region))
        text_format(text, " (pitch %zu)", view.region.pitch);
}

static void print_views(const Plan *plan, const Step *step, const View *views, int count,
                        Text *text) {
    while (count > 0 && !views[count - 1].storage)
        count--;
    for (int i = 0; i < count; i++) {
        text_append(text, i > 0 ? ", " : " ");
        print_view(plan, step, views[i], text);
    }
}

static void print_action(const Plan *plan, const Step *step, Text *text) {
    if (step->kind == STEP_JOIN) {
        text_append(text, step->has_sizes ? "check sizes" : "join parts");
        return;
    }
    if (step->kind == STEP_BRANCH)
        text_append(text, step->loop ? "loop" : "branch");
    else if (step->kind == STEP_HOST_CALL)
        text_append(text, "call on the host");
    else if (step->kind == STEP_LAUNCH)
        text_append(text, step->has_sizes ? "launch" : step->kernel->name);
    else if (step->kind == STEP_COLLECTIVE)
        text_append(text, collective_name(step->collective));
    else if (step_is_message(step))
        text_format(text, step->kind == STEP_SEND ? "send to rank %d" : "receive from rank %d",
                    step->peer);
    else if (step->has_sizes)
        text_append(text, "copy");
    else
        text_format(text, "copy %zu bytes", region_bytes(step->reads[0].region));
    text_append(text, ":");
    int outputs = step->write_count - step_has_workspace(step);
    print_views(plan, step, step->reads, step->read_count, text);
    text_append(text, " ->");
    print_views(plan, step, step->writes, outputs, text);
    if (step_has_workspace(step)) {
        text_append(text, "; workspace");
        print_views(plan, step, step->writes + outputs, 1, text);
    }
}

static void print_step(const Plan *plan, const Step *step, int indent, Text *text) {
    text_format(text, "%*s%4d  ", indent, "", step->index);
    node_print(step->node, text);
    text_format(text, "\n%*s        %s stream %d", indent, "", device_name(plan, step->device),
                step->stream);
    for (int i = 0; i < step->wait_count; i++)
        text_format(text, i == 0 ? ", waits for %d" : " and %d", step->waits[i]->index);
    text_append(text, ", ");
    print_action(plan, step, text);
    text_append(text, "\n");
    for (int which = 0; which < 2 && step->branches[which]; which++) {
        text_format(text, "%*s%s\n", indent + 2 * INDENT, "",
                    op_descriptor(step->node->op)->fields[which].name);
        print_block(plan, step->branches[which], indent + 3 * INDENT, text);
    }
}

static void print_block(const Plan *plan, const Block *block, int indent, Text *text) {
    if (block->failure) {
        text_format(text, "%*sfails: ", indent, "");
        text_quote(text, block->failure);
        text_append(text, "\n");
    }
    for (int s = 0; s < block->segment_count; s++) {
        text_format(text, "%*ssegment %d\n", indent, "", s);
        for (int i = block->segments[s].first; i < block->segments[s].end; i++)
            print_step(plan, block->steps[i], indent, text);
    }
}

typedef struct {
    int launches, copies, waits;
    uint32_t streams;
    size_t weight_bytes;
} Totals;

static void add_totals(const Block *block, int device, Totals *totals) {
    for (int i = 0; i < block->weight_count; i++)
        if (block->weights[i]->device == device)
            totals->weight_bytes += block->weights[i]->bytes;
    for (int i = 0; i < block->step_count; i++) {
        const Step *step = block->steps[i];
        if (step->device != device)
            continue;
        totals->launches += step->kind == STEP_LAUNCH;
        totals->copies += step->kind == STEP_COPY;
        totals->waits += step->wait_count;
        totals->streams |= 1U << step->stream;
        for (int which = 0; which < 2 && step->branches[which]; which++)
            add_totals(step->branches[which], device, totals);
    }
}

void plan_print(const Plan *plan, Text *text) {
    print_block(plan, &plan->root, 0, text);
    for (int device = 0; device < plan->executor->device_count; device++) {
        if (!is_local(plan, device))
            continue;
        Totals totals = {0};
        add_totals(&plan->root, device, &totals);
        text_format(text,
                    "%s: launches %d, copies %d, streams %d, waits %d, arena %zu bytes, "
                    "weights %zu bytes\n",
                    device_name(plan, device), totals.launches, totals.copies,
                    __builtin_popcount(totals.streams), totals.waits,
                    plan->root.arena_bytes[device], totals.weight_bytes);
    }
}

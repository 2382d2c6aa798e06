/* Tells people which layout was taken, or why none fits. */
#include "api/fitting.h"

#include "api/notes.h"

#include <inttypes.h>
#include <math.h>

static const char *plural(int64_t count) {
    return count == 1 ? "" : "s";
}

static const char *device_name(const Strategy *strategy, int device) {
    return strategy->devices->devices[device]->name;
}

/* ---- The layout that was taken ---- */

static void describe_strategy(const Layout *layout, const Compiled *compiled, Text *text) {
    const Assignment *assignment = &layout->assignment;
    int64_t pieces = layout->repeats ? count_pieces(compiled->rounds) : layout->pieces;
    if (assignment->stage_count == 1 && pieces <= assignment->replica_count) {
        text_append(text, "strategy split, on one stream for each device");
        return;
    }
    if (assignment->stage_count == 1)
        text_append(text, "strategy pieces: ");
    else if (assignment->replica_count == 1)
        text_format(text, "strategy pipeline: %d stages, ", assignment->stage_count);
    else
        text_format(text, "strategy pipeline: %d pipelines of %d stages, ",
                    assignment->replica_count, assignment->stage_count);
    text_format(text, "%" PRId64 " piece%s of up to %" PRId64 " sample%s", pieces, plural(pieces),
                layout->piece_samples, plural(layout->piece_samples));
    if (pieces > layout->pieces)
        text_format(text, ", in %" PRId64 " rounds", divide_up(pieces, layout->pieces));
}

static bool note_stage(const Strategy *strategy, const Assignment *assignment, int index,
                       const MemoryNeeds *needs, Compiled *compiled) {
    const Stage *stage = &assignment->stages[index];
    if (stage->share == 0)
        return true;
    Text text = {0};
    text_format(&text, "stage %d on ", index + 1);
    for (int device = index; device < strategy->devices->count; device += assignment->stage_count)
        text_format(&text, "%s%s", device > index ? "," : "", device_name(strategy, device));
    if (stage->begins_with)
        text_format(&text, ", from node \"%s\"", stage->begins_with->name);
    bool noted =
        !text.failed &&
        compiled_note(compiled, "%s: %ld%% of the work, %s of weights, %s of activations",
                      text_view(&text), lround(100 * stage->share),
                      byte_text(needs[index].weights).text, byte_text(needs[index].arena).text);
    text_release(&text);
    return noted;
}

static bool note_recomputation(const Strategy *strategy, const Layout *layout,
                               const MemoryNeeds *needs, Compiled *compiled) {
    int fullest = 0;
    for (int device = 1; device < strategy->devices->count; device++)
        fullest = needs[device].arena > needs[fullest].arena ? device : fullest;
    return compiled_note(compiled,
                         "activations are computed again in the backward pass, for about %.0f%% "
                         "more work; on %s they take %s, beside %s of weights and their state",
                         ceil(100 * layout->recomputation.added_work),
                         device_name(strategy, fullest), byte_text(needs[fullest].arena).text,
                         byte_text(needs[fullest].weights).text);
}

bool note_layout(const Strategy *strategy, const Layout *layout, const MemoryNeeds *needs,
                 const Shortfall *first, Compiled *compiled) {
    if (!layout->in_order)
        return true;
    Text text = {0};
    describe_strategy(layout, compiled, &text);
    if (first->excess > 0)
        text_format(&text, ", because %s would otherwise need %s and its limit is %s",
                    device_name(strategy, first->device),
                    byte_text(needed_bytes(&first->needs)).text,
                    byte_text(strategy->limits[first->device]).text);
    bool noted = !text.failed && compiled_note(compiled, "%s", text_view(&text));
    text_release(&text);
    noted = noted && (!layout->recomputes || note_recomputation(strategy, layout, needs, compiled));
    const Assignment *assignment = &layout->assignment;
    for (int i = 0; noted && assignment->stage_count > 1 && i < assignment->stage_count; i++)
        noted = note_stage(strategy, assignment, i, needs, compiled);
    return noted;
}

/* ---- Refusal ---- */

static void describe_needs(const Shortfall *closest, Text *text) {
    const Layout *layout = &closest->layout;
    const MemoryNeeds *needs = &closest->needs;
    if (layout->assignment.stage_count > 1)
        text_format(text, "even in %d stages, ", layout->assignment.stage_count);
    if (layout->piece_samples > 0)
        text_format(text, "with %" PRId64 " sample%s at a time, ", layout->piece_samples,
                    plural(layout->piece_samples));
    if (layout->recomputes)
        text_append(text, "with activations computed again, ");
    text_format(text, "it takes %s for weights and %s for activations and workspace",
                byte_text(needs->weights).text, byte_text(needs->arena).text);
    if (needs->largest_node_bytes == 0)
        return;
    const SourceNode *source = closest->largest_source;
    text_append(text, "; the largest node");
    if (source)
        text_format(text, ", \"%s\" (%s),", source->name, source->op_type);
    else if (closest->largest_op != OP_SOURCE)
        text_format(text, " (%s)", op_name(closest->largest_op));
    text_format(text, " alone takes %s", byte_text(needs->largest_node_bytes).text);
}

static void suggest_remedies(const Strategy *strategy, const Shortfall *closest, size_t all_weights,
                             Text *text) {
    size_t needed = needed_bytes(&closest->needs), limit = strategy->limits[closest->device];
    bool is_large = needed > 16 << 20;
    text_format(text, "a memory-limit of %" PRId64 "%s",
                divide_up((int64_t)needed, is_large ? 1 << 20 : 1 << 10), is_large ? "M" : "K");
    if (strategy->kind != STRATEGY_AUTO || strategy->micro_batch > 0 || strategy->pin_count > 0)
        text_append(text, ", leaving strategy, micro-batch and pin to weft");
    if (strategy->given)
        text_append(text, ", the configuration none in place of the model's stages");
    if (closest->needs.largest_node_bytes <= limit) {
        text_append(text, ", more devices");
        int64_t fewest = divide_up((int64_t)all_weights, (int64_t)limit);
        if (fewest > strategy->devices->count)
            text_format(text, " (the weights alone fill %" PRId64 ")", fewest);
    }
    if (closest->needs.weights < limit)
        text_append(text,
                    closest->layout.piece_samples == 1 ? ", smaller samples" : ", a smaller batch");
}

bool refuse_layouts(const Strategy *strategy, const Shortfall *closest, size_t all_weights,
                    bool has_sizes, Error *error) {
    Text text = {0};
    describe_needs(closest, &text);
    if (has_sizes)
        text_append(&text, "; tensors whose size depends on the data come on top");
    text_append(&text, ". What would help: ");
    suggest_remedies(strategy, closest, all_weights, &text);
    error_set(error, STATUS_NO_MEMORY,
              "the model does not fit: %s needs %s, but its memory limit is %s; %s",
              device_name(strategy, closest->device), byte_text(needed_bytes(&closest->needs)).text,
              byte_text(strategy->limits[closest->device]).text, text_view(&text));
    text_release(&text);
    return false;
}

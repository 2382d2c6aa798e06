/* Says where a NaN is, and what the node that made it was given. */
#include "api/nan_search.h"

#include <inttypes.h>
#include <math.h>

/* An If or a Concat can have any number. */
enum { MOST_OPERANDS = 16 };

typedef struct {
    NanSearch *search;
    const Node *node;
    Site sites[1 + MOST_OPERANDS]; /* the node's result, then its operands */
    Tensor tensors[1 + MOST_OPERANDS];
    int count;
    weft_nan *nan;
    Text text;
} Explainer;

/* ---- Following the graph ---- */

/* What a branch has captured is a value of a graph around it. */
static Site operand_of(const Scope *scope, const Value *value) {
    while (value && value->node->op == OP_INPUT && scope->outer) {
        int index = 0;
        while (scope->graph->inputs[index] != value)
            index++;
        value = scope->owner->inputs[scope->owner->input_count - scope->graph->input_count + index];
        scope = scope->outer;
    }
    return (Site){scope, value};
}

static Site first_infinite_ancestor(Site site) {
    for (int i = 0; i < site.value->node->input_count; i++) {
        Site operand = operand_of(site.scope, site.value->node->inputs[i]);
        if (operand.value && flaw_at(operand) != FLAW_NONE) {
            site = operand;
            i = -1;
        }
    }
    return site;
}

static bool is_listed(const Explainer *explainer, const Value *value) {
    for (int i = 0; i < explainer->count; i++)
        if (explainer->sites[i].value == value)
            return true;
    return false;
}

/* Those with flaws come first, in case there are too many. */
static void list_operands(Explainer *explainer) {
    const Node *node = explainer->node;
    for (int round = node->input_count > MOST_OPERANDS ? 0 : 1; round < 2; round++)
        for (int i = 0; i < node->input_count && explainer->count <= MOST_OPERANDS; i++) {
            Site site = operand_of(explainer->sites[0].scope, node->inputs[i]);
            if (site.value && is_tappable(site.value) && !is_listed(explainer, site.value) &&
                (round == 1 || flaw_at(site) != FLAW_NONE))
                explainer->sites[explainer->count++] = site;
        }
}

/* ---- Looking at tensors ---- */

typedef struct {
    int64_t count, first;
} Tally;

static Tally tally(const Tensor *tensor, Flaw flaw) {
    Tally found = {0};
    int64_t count = dtype_is(tensor->dtype, FAMILY_FLOAT) ? shape_elements(&tensor->shape) : 0;
    for (int64_t i = 0; i < count; i++) {
        double x = element_real(tensor->dtype, tensor->data, i);
        if ((flaw == FLAW_NAN ? isnan(x) : isinf(x)) && found.count++ == 0)
            found.first = i;
    }
    return found;
}

static void write_tally(Text *text, const Tensor *tensor, Tally found, Flaw flaw) {
    static const char *const nouns[][2] = {
        [FLAW_INFINITE] = {"infinity", "infinities"}, [FLAW_NAN] = {"NaN", "NaNs"}};
    Shape position = shape_position(&tensor->shape, found.first);
    text_format(text, "%" PRId64 " %s%s at %s", found.count, nouns[flaw][found.count > 1],
                found.count > 1 ? ", the first" : "", shape_text(&position).text);
}

/* The element that broadcasting brings to this position. */
static double element_at(const Tensor *tensor, const Shape *position) {
    int64_t index = 0;
    for (int axis = 0, skipped = position->rank - tensor->shape.rank; axis < tensor->shape.rank;
         axis++) {
        Dim length = tensor->shape.dim[axis];
        index = index * length + position->dim[skipped + axis] % length;
    }
    return element_real(tensor->dtype, tensor->data, index);
}

/* ---- The message ---- */

static void write_source(Text *text, Site site) {
    const Node *node = site.value->node;
    if (node->op == OP_SOURCE)
        text_format(text, ", from node \"%s\" (%s)", node->attrs.source->name,
                    node->attrs.source->op_type);
    else
        text_format(text, ", from the model's %s \"%s\"", node->op == OP_INPUT ? "input" : "weight",
                    site.value->name);
}

static void explain_operand(Explainer *explainer, int index) {
    Site site = explainer->sites[index];
    const Tensor *tensor = &explainer->tensors[index];
    Tally nans = tally(tensor, FLAW_NAN), infinities = tally(tensor, FLAW_INFINITE);
    explainer->nan->inputs_have_nan |= nans.count > 0;
    explainer->nan->inputs_have_infinity |= infinities.count > 0;
    if (nans.count == 0 && infinities.count == 0)
        return;
    Text *text = &explainer->text;
    text_format(text, "; its input \"%s\" already has ", site.value->name);
    if (nans.count > 0)
        write_tally(text, tensor, nans, FLAW_NAN);
    else
        write_tally(text, tensor, infinities, FLAW_INFINITE);
    write_source(text, nans.count > 0 ? site : first_infinite_ancestor(site));
}

static void write_elements(Explainer *explainer, const Shape *position) {
    static const char *const elementwise[] = {"Acos", "Acosh", "Add", "Asin", "Atanh", "Cos",
                                              "Div",  "Log",   "Mod", "Mul",  "Pow",   "Sin",
                                              "Sqrt", "Sub",   "Sum", "Tan",  NULL};
    /* The old attribute axis aligns an operand in another way. */
    if (!source_is_among(explainer->node, elementwise) ||
        source_int(explainer->node, "axis", -1) >= 0)
        return;
    for (int i = 1; i < explainer->count; i++)
        if (explainer->tensors[i].shape.rank <= position->rank)
            text_format(&explainer->text, "%s \"%s\" is %g", i == 1 ? "; there" : " and",
                        explainer->sites[i].value->name,
                        element_at(&explainer->tensors[i], position));
}

static bool write_details(Explainer *explainer, Arena *arena) {
    const Tensor *result = &explainer->tensors[0];
    weft_nan *nan = explainer->nan;
    Tally nans = tally(result, FLAW_NAN);
    if (nans.count == 0)
        return true;
    Shape position = shape_position(&result->shape, nans.first);
    text_format(&explainer->text, ", %s %s, has ", dtype_name(result->dtype),
                shape_text(&result->shape).text);
    write_tally(&explainer->text, result, nans, FLAW_NAN);
    for (int i = 1; i < explainer->count; i++)
        explain_operand(explainer, i);
    if (!nan->inputs_have_nan && !nan->inputs_have_infinity)
        text_append(&explainer->text, "; its inputs are finite");
    write_elements(explainer, &position);
    nan->count = nans.count;
    nan->rank = (size_t)position.rank;
    nan->position = arena_copy(arena, position.dim, sizeof position.dim);
    return nan->position != NULL;
}

static bool fill_report(Explainer *explainer, bool has_tensors, weft_report *report) {
    Arena *arena = &report->arena;
    const SourceNode *source = explainer->node->attrs.source;
    const char *tensor = explainer->sites[0].value->name;
    weft_nan *nan = report->nan = explainer->nan = ARENA_NEW(arena, weft_nan, 1);
    text_format(&explainer->text, "the first NaN comes from node \"%s\" (%s): its result \"%s\"",
                source->name, source->op_type, tensor);
    if (!nan || (has_tensors && !write_details(explainer, arena)))
        return false;
    if (nan->count == 0)
        text_append(&explainer->text, " has one, at a position that a second run could not tell");
    Error escaped;
    error_set(&escaped, STATUS_NOT_FINITE, "%s", text_view(&explainer->text));
    nan->message = arena_string(arena, escaped.message);
    nan->node = arena_string(arena, source->name);
    nan->op_type = arena_string(arena, source->op_type);
    nan->tensor = arena_string(arena, tensor);
    return nan->message && nan->node && nan->op_type && nan->tensor && !explainer->text.failed;
}

/* The earlier probes stay, so that the same nodes are fused and the numbers are the same. The run
 * fails if the samples of a rebatched model take different branches. */
bool explain_nan(NanSearch *search, int probe, Error *error) {
    Site site = search->probes[probe];
    Explainer explainer = {search, site.value->node, {site}, .count = 1};
    list_operands(&explainer);
    bool ran =
        run_probes(search, probe + 1, explainer.sites, explainer.count, explainer.tensors, error);
    if (!ran && error->status != STATUS_BAD_INPUT && error->status != STATUS_NO_MEMORY)
        return false;
    bool filled = fill_report(&explainer, ran, search->job.report);
    text_release(&explainer.text);
    return filled || FAIL_MEMORY(error);
}

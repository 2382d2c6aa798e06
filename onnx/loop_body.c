/* Makes a core loop. The body is lowered for the first trip's shapes, and again with run-time sizes
 * wherever a state comes out unlike it went in, until it holds for every trip. */
#include "onnx/formulas.h"
#include "onnx/repetition.h"

#include <string.h>

typedef enum {
    STATE_CARRIED,
    STATE_KEPT,     /* the body only passes it on */
    STATE_APPENDED, /* the body only adds items at the end of this sequence */
    STATE_GROWN,    /* the body only joins a tensor to the end of this one */
} StateUse;

/* What the trips add to, without reading it. It is never copied from trip to trip. */
typedef struct {
    Type item;
    int items_per_trip; /* 0 if nothing is collected */
    bool has_shapes;    /* they vary, and so are collected after the elements */
} Collection;

typedef struct {
    StateUse use;
    int64_t axis; /* along which it grows */
    Form form;
} LoopState;

typedef struct {
    Lowering *l;
    Repetition *r;
    Subgraph *body;
    LoopState *states;
    Collection *collections; /* by state, then by result */
    bool is_counted;         /* the body never clears the condition */
} CoreLoop;

/* Packing is a copy, but indexing a list by the trip would make it in every trip. */
enum { LONGEST_IMPORTED_LIST = 32 };

/* A limit beyond this rather stands for none, and shapes no result. */
enum { MAX_COUNTED_TRIPS = 1 << 24 };

/* ---- What the body does with a state ---- */

static bool is_operator(const Node *node, const char *op_type) {
    return node->op == OP_SOURCE && !*node->attrs.source->domain && node->input_count > 0 &&
           node->inputs[0] && strcmp(node->attrs.source->op_type, op_type) == 0;
}

static bool read_concat_axis(const Node *node, int64_t *axis) {
    const SourceNode *source = node->attrs.source;
    bool is_stated = source->attribute_count == 1 && source->attributes->kind == ATTRIBUTE_INT;
    *axis = is_stated ? source->attributes->ints[0] : 0;
    return is_stated;
}

static StateUse find_use(const Repetition *r, int index, int64_t *axis) {
    const Value *in = r->body->inputs[first_state_input(r) + index];
    const Value *value = r->body->outputs[first_state_output(r) + index];
    const Operand *first = &r->states[index];
    StateUse use = STATE_KEPT;
    bool is_unread = in->uses == 1 && !first->present;
    for (; value != in; value = value->node->inputs[0]) {
        const Node *node = value->node;
        is_unread = is_unread && value->uses == 1;
        if (is_operator(node, "SequenceInsert") && first->sequence &&
            (node->input_count == 2 || (node->input_count == 3 && !node->inputs[2])))
            use = STATE_APPENDED;
        else if (is_operator(node, "Concat") && first->tensor && use == STATE_KEPT &&
                 read_concat_axis(node, axis) && *axis >= -rank_of(first->tensor) &&
                 *axis < rank_of(first->tensor))
            use = STATE_GROWN;
        else if (!is_operator(node, "Identity"))
            return STATE_CARRIED;
    }
    return use == STATE_KEPT || is_unread ? use : STATE_CARRIED;
}

/* ---- The body ---- */

static Operand carry_state(CoreLoop *loop, int index) {
    const Form *form = &loop->states[index].form;
    Lowering *inner = &loop->body->l;
    ValueList first = {0}, parts = {0};
    form_split(loop->l, form, &loop->r->states[index], &first);
    if (loop->l->b->failed)
        b_fail(inner->b, loop->l->b->error->status, "%s", loop->l->b->error->message);
    for (int part = 0; part < first.count && !inner->b->failed; part++) {
        Shape shape = form_part_type(form, part).shape;
        for (int axis = 0; axis < shape.rank; axis++)
            if (shape.dim[axis] == VARIES)
                shape.dim[axis] = dim_leaf(inner->sizes, true);
        value_list_add(inner, &parts, subgraph_carry(loop->body, first.at[part], shape));
    }
    return form_assemble(inner, form, &parts, &(int){0});
}

/* The body adds to nothing, and so gives just what it adds. */
static Operand empty_state(CoreLoop *loop, int index) {
    Lowering *inner = &loop->body->l;
    const Value *first = loop->r->states[index].tensor;
    if (loop->states[index].use == STATE_APPENDED)
        return (Operand){.sequence = sequence_of(inner, NULL, 0)};
    Shape shape = shape_of(first);
    shape.dim[b_axis(inner->b, loop->states[index].axis, shape.rank)] = 0;
    return (Operand){.tensor = b_filled(inner->b, dtype_of(first), shape, 0)};
}

static Operand import_operand(CoreLoop *loop, Operand outer) {
    const Sequence *list = outer.sequence;
    if (list && list->length > LONGEST_IMPORTED_LIST && sequence_can_pack(list))
        outer.sequence = sequence_pack(loop->l, list, sequence_item_type(loop->l, list));
    return subgraph_import(loop->body, &outer);
}

static Operand *enter_body(CoreLoop *loop, Value **trip) {
    const Repetition *r = loop->r;
    subgraph_start(loop->body, loop->l);
    *trip = subgraph_carry(loop->body, b_index(loop->l->b, r->trips_unrolled), (Shape){0});
    Operand *inputs = trip_inputs(&loop->body->l, r);
    if (!inputs)
        return NULL;
    Operand *states = inputs + first_state_input(r);
    for (int i = 0; i < r->state_count; i++)
        if (loop->states[i].use == STATE_CARRIED)
            states[i] = carry_state(loop, i);
    for (int i = 0; i < r->body->input_count - first_state_input(r); i++) {
        StateUse use = i < r->state_count ? loop->states[i].use : STATE_KEPT;
        if (use != STATE_CARRIED)
            states[i] = use == STATE_KEPT ? import_operand(loop, states[i]) : empty_state(loop, i);
    }
    subgraph_import_key(loop->body);
    return inputs;
}

/* True if the body must be lowered again. */
static bool widen_states(CoreLoop *loop, Operand *states) {
    Lowering *inner = &loop->body->l;
    bool changed = false;
    for (int i = 0; i < loop->r->state_count && !inner->b->failed; i++) {
        if (loop->states[i].use != STATE_CARRIED)
            continue;
        Form next = form_of(inner, &states[i], loop->body);
        changed |= widen_form(inner, &loop->states[i].form, &next);
        if (inner->b->failed)
            error_prefix(inner->b->error, "state %d before and after a trip", i);
    }
    return changed;
}

static void collect(CoreLoop *loop, int index, Operand *operand) {
    Lowering *inner = &loop->body->l;
    Sequence single = {1, &operand->tensor};
    const Sequence *list = operand->tensor ? &single : operand->sequence;
    if (!REQUIRE(inner, list && list->length > 0, "state %d of the body is empty", index))
        return;
    Collection *collection = &loop->collections[index];
    *collection = (Collection){sequence_item_type(inner, list), list->length};
    Shape *shape = &collection->item.shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!subgraph_inherits(loop->body, shape->dim[axis]))
            shape->dim[axis] = VARIES;
        collection->has_shapes |= shape->dim[axis] == VARIES;
    }
    b_output(inner->b, list_elements(inner, list, collection->item.dtype));
    if (collection->has_shapes)
        b_output(inner->b, list_shapes(inner, list));
}

static void leave_body(CoreLoop *loop, Operand *outputs, Value *trip) {
    const Repetition *r = loop->r;
    Lowering *inner = &loop->body->l;
    Builder *b = inner->b;
    Value *next = b_with(b, FN_ADD, trip, 1);
    Value *goes_on = r->is_loop ? outputs++->tensor : b_scalar(b, DTYPE_BOOL, 1);
    Dim holds = 0;
    loop->is_counted = b_traces(b, goes_on, &holds, 1) && holds == 1;
    Value *has_room = b_binary(b, FN_LESS, next, b_dim_value(b, r->limit));
    b_output(b, loop->is_counted ? has_room : b_binary(b, FN_AND, goes_on, has_room));
    b_output(b, next);
    ValueList parts = {0};
    for (int i = 0; i < r->state_count; i++)
        if (loop->states[i].use == STATE_CARRIED)
            form_split(inner, &loop->states[i].form, &outputs[i], &parts);
    for (int i = 0; i < parts.count; i++)
        b_output(b, parts.at[i]);
    for (int i = 0; i < r->state_count + r->result_count; i++)
        if (i < r->state_count ? loop->states[i].use >= STATE_APPENDED
                               : r->results[i - r->state_count] != NULL)
            collect(loop, i, &outputs[i]);
}

static Graph *lower_body(CoreLoop *loop) {
    for (;;) {
        Value *trip;
        Operand *inputs = enter_body(loop, &trip);
        Operand *outputs = lower_trip(&loop->body->l, loop->r, inputs, trip);
        bool again = outputs && widen_states(loop, outputs + first_state_output(loop->r));
        if (outputs && !again && !loop->body->b.failed)
            leave_body(loop, outputs, trip);
        if (!again && builder_finish(&loop->body->b))
            return loop->body->b.graph;
        graph_free(loop->body->b.graph);
        if (loop->body->b.failed)
            return NULL;
    }
}

/* ---- The results ---- */

static Dim count_trips(const CoreLoop *loop, Value *last) {
    const Repetition *r = loop->r;
    Builder *b = loop->l->b;
    Dim holds = 0;
    if (loop->is_counted && b_traces(b, r->condition, &holds, 1) && holds == 1 &&
        r->limit <= MAX_COUNTED_TRIPS)
        return dim_max(b->sizes, dim_add(b->sizes, r->limit, -r->trips_unrolled), 0);
    return b_read_size(b, b_with(b, FN_SUB, last, (double)r->trips_unrolled), true);
}

static void take_collection(CoreLoop *loop, int index, Dim trips, Value **parts) {
    Lowering *l = loop->l;
    Repetition *r = loop->r;
    const Collection *collection = &loop->collections[index];
    const Sequence *added = sequence_packed(
        l, parts[0], collection->has_shapes ? parts[1] : NULL,
        dim_multiply(l->sizes, trips, collection->items_per_trip), collection->item.shape);
    if (index >= r->state_count) {
        const Sequence **result = &r->results[index - r->state_count];
        *result = sequence_append(l, *result, added);
    } else if (loop->states[index].use == STATE_APPENDED) {
        r->states[index].sequence = sequence_append(l, r->states[index].sequence, added);
    } else {
        int axis = (int)loop->states[index].axis;
        Value *rest = sequence_join(l, added, axis, false);
        r->states[index] =
            (Operand){.tensor = b_concat(l->b, VALUES(r->states[index].tensor, rest), axis)};
    }
}

static void take_results(CoreLoop *loop, Node *node) {
    Lowering *l = loop->l;
    Repetition *r = loop->r;
    ValueList parts = outputs_of(l, node);
    Dim trips = count_trips(loop, node->outputs);
    int next = 1;
    for (int i = 0; i < r->state_count; i++)
        if (loop->states[i].use == STATE_CARRIED)
            r->states[i] = form_assemble(l, &loop->states[i].form, &parts, &next);
    for (int i = 0; i < r->state_count + r->result_count && !l->b->failed; i++) {
        if (loop->collections[i].items_per_trip == 0)
            continue;
        take_collection(loop, i, trips, parts.at + next);
        next += 1 + loop->collections[i].has_shapes;
    }
}

static bool start_loop(CoreLoop *loop) {
    Lowering *l = loop->l;
    const Repetition *r = loop->r;
    loop->states = b_allocate(l->b, (size_t)r->state_count, sizeof(LoopState));
    loop->collections =
        b_allocate(l->b, (size_t)r->state_count + (size_t)r->result_count, sizeof(Collection));
    for (int i = 0; loop->states && i < r->state_count; i++) {
        loop->states[i].form = form_of(l, &r->states[i], NULL);
        loop->states[i].use = find_use(r, i, &loop->states[i].axis);
    }
    return loop->states && loop->collections && !l->b->failed;
}

bool lower_remaining_trips(Lowering *l, Repetition *r, Value *enters, Subgraph *body) {
    CoreLoop loop = {l, r, body};
    Attrs attrs = {.branch = {start_loop(&loop) ? lower_body(&loop) : NULL}};
    if (!attrs.branch[0])
        return false;
    attrs.carried = body->frame.carried;
    take_results(&loop, add_control_node(l, OP_LOOP, &attrs, enters, body));
    return true;
}

void lower_no_trips(Lowering *l, Repetition *r) {
    Subgraph body;
    CoreLoop loop = {l, r, &body};
    if (!start_loop(&loop))
        return;
    Value *trip;
    Operand *inputs = enter_body(&loop, &trip);
    const Operand *outputs = lower_trip(&body.l, r, inputs, trip);
    if (!outputs)
        subgraph_fail(&body, l);
    for (int i = 0; outputs && i < r->result_count; i++) {
        Type item = outputs[first_state_output(r) + r->state_count + i].tensor->type;
        for (int axis = 0; axis < item.shape.rank; axis++)
            if (!subgraph_inherits(&body, item.shape.dim[axis]))
                item.shape.dim[axis] = 0;
        if (r->results[i])
            r->results[i] = sequence_pack(l, r->results[i], item);
    }
    graph_free(body.b.graph);
}

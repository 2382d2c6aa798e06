/* Placement sums each gradient over the pieces with an AllReduce of its own. Here each device
 * instead adds up its pieces' terms as they come, so that it holds one and not all, and small
 * totals travel together, since an exchange has a fixed cost. */
#include "passes/pieces.h"
#include "passes/rewrite.h"
#include "passes/step_roles.h"

#include <string.h>

enum {
    /* A link between GPUs moves about this much in the time that a collective takes to start. */
    BUCKET_BYTES = 4 << 20,
    /* Parts whose sizes are multiples of this come first, and so stay aligned for their kernels. */
    ALIGNMENT = 256,
};

/* The AllReduce nodes that have the same inputs. */
typedef struct Sum {
    const Node *first;
    DeviceSet senders, receivers;
    Value **subtotals; /* by device */
    Value **totals;    /* likewise, once its bucket has gone */
    bool is_queued;
    struct Sum *next; /* in its bucket */
} Sum;

/* Sums of one type between the same devices. */
typedef struct Bucket {
    Sum *sums, **end;
    int count;
    size_t bytes;
    struct Bucket *next;
} Bucket;

typedef struct {
    Rewriter rw;
    Sum **sums;   /* by value: the one of which it is a term or the total; else null */
    Bucket *open; /* a list */
    int *waiting; /* nodes that need a total which is still in a bucket, in their order */
    int waiting_count;
} Summer;

static int first_device(DeviceSet devices) {
    return __builtin_ctzll(devices);
}

static bool has_same_inputs(const Node *a, const Node *b) {
    return a->input_count == b->input_count &&
           memcmp((const void *)a->inputs, (const void *)b->inputs,
                  (size_t)a->input_count * sizeof(Value *)) == 0;
}

/* Its terms must be distinct, and belong to no other sum. */
static Sum *start_sum(Summer *s, const Node *node) {
    for (int i = 0; i < node->input_count; i++) {
        for (int earlier = 0; earlier < i; earlier++)
            if (node->inputs[earlier] == node->inputs[i])
                return NULL;
        if (s->sums[node->inputs[i]->id])
            return NULL;
    }
    Sum *sum = REWRITER_NEW(&s->rw, Sum, 1);
    Value **values = REWRITER_NEW(&s->rw, Value *, 2 * s->rw.options->device_count);
    if (!sum || !values)
        return NULL;
    *sum = (Sum){node, .subtotals = values, .totals = values + s->rw.options->device_count};
    for (int i = 0; i < node->input_count; i++) {
        s->sums[node->inputs[i]->id] = sum;
        sum->senders |= only_device(node->inputs[i]->node->device);
    }
    return sum;
}

static void find_sums(Summer *s, const StepRole *roles) {
    const Graph *graph = s->rw.old;
    for (int n = 0; n < graph->node_count && !s->rw.b.failed; n++) {
        const Node *node = graph->nodes[n];
        if (node->op != OP_DEVICE_ALL_REDUCE || !roles[n].is_closing || !roles[n].is_backward ||
            node->attrs.combine != COMBINE_SUM || node_has_sizes(node))
            continue;
        Sum *sum = s->sums[node->inputs[0]->id];
        if (!sum || !has_same_inputs(node, sum->first))
            sum = start_sum(s, node);
        if (sum)
            sum->receivers |= only_device(node->device);
        s->sums[node->outputs->id] = sum;
    }
}

static void serve(Builder *b, int device, StateKind state) {
    b->device = device;
    b->state = state;
    b->origins = (Origins){.backward = true};
}

static void add_terms(Summer *s, const Node *node) {
    Builder *b = &s->rw.b;
    for (const Value *term = node->outputs; term < node->outputs + node->output_count; term++) {
        if (!s->sums[term->id])
            continue;
        Value **subtotal = &s->sums[term->id]->subtotals[node->device];
        Value *value = new_value(&s->rw, term);
        serve(b, node->device, STATE_PARTIAL);
        b->origins = node->origins;
        *subtotal = *subtotal ? b_binary(b, FN_ADD, *subtotal, value) : value;
    }
}

/* ---- Buckets ---- */

static const Value *total_of(const Sum *sum) {
    return sum->first->outputs;
}

static Dim length_of(const Sum *sum) {
    return shape_elements(&total_of(sum)->type.shape);
}

static Value *join_subtotals(Summer *s, Sum *const *sums, int count, int device) {
    Builder *b = &s->rw.b;
    if (count == 1)
        return sums[0]->subtotals[device];
    Value **parts = REWRITER_NEW(&s->rw, Value *, count);
    serve(b, device, STATE_PARTIAL);
    for (int i = 0; parts && i < count; i++)
        parts[i] = b_reshape(b, sums[i]->subtotals[device], SHAPE(length_of(sums[i])));
    return parts ? b_concat(b, parts, count, 0) : NULL;
}

static void hand_out(Builder *b, Value *whole, Sum *const *sums, int count) {
    Dim start = 0;
    for (int i = 0; i < count; start += length_of(sums[i++])) {
        Value *part = count > 1 ? b_slice_axis(b, whole, 0, start, length_of(sums[i])) : whole;
        sums[i]->totals[b->device] = b_reshape(b, part, shape_of(total_of(sums[i])));
    }
}

static void exchange(Summer *s, Sum *const *sums, int count) {
    Builder *b = &s->rw.b;
    Value *terms[MAX_DEVICES];
    int term_count = 0;
    DeviceSet senders = sums[0]->senders; /* never empty */
    do
        terms[term_count++] = join_subtotals(s, sums, count, first_device(senders));
    while (senders &= senders - 1);
    for (DeviceSet rest = sums[0]->receivers; rest && !b->failed; rest &= rest - 1) {
        serve(b, first_device(rest), STATE_REPLICATED);
        Value *whole = terms[0];
        if (term_count > 1)
            whole = b_op(b, OP_DEVICE_ALL_REDUCE, &sums[0]->first->attrs, terms, term_count);
        else if (whole->node->device != b->device)
            whole = b_op(b, OP_DEVICE_TRANSFER, NULL, VALUES(whole));
        if (count > 1)
            whole->node->note = arena_format(&b->unit->arena, "a bucket of %d gradients", count);
        hand_out(b, whole, sums, count);
    }
}

static void send_bucket(Summer *s, Bucket *bucket) {
    Sum **sums = REWRITER_NEW(&s->rw, Sum *, bucket->count);
    int count = 0;
    for (int odd = 0; sums && odd < 2; odd++)
        for (Sum *sum = bucket->sums; sum; sum = sum->next)
            if ((type_bytes(&total_of(sum)->type) % ALIGNMENT != 0) == odd)
                sums[count++] = sum;
    if (count > 0)
        exchange(s, sums, count);
    Bucket **link = &s->open;
    while (*link != bucket)
        link = &(*link)->next;
    *link = bucket->next;
}

static Bucket *bucket_for(Summer *s, const Sum *sum) {
    for (Bucket *bucket = s->open; bucket; bucket = bucket->next) {
        const Sum *other = bucket->sums;
        if (other->senders == sum->senders && other->receivers == sum->receivers &&
            dtype_of(total_of(other)) == dtype_of(total_of(sum)))
            return bucket;
    }
    Bucket *bucket = REWRITER_NEW(&s->rw, Bucket, 1);
    if (bucket) {
        *bucket = (Bucket){.end = &bucket->sums, .next = s->open};
        s->open = bucket;
    }
    return bucket;
}

/* A large total goes alone, straight into its variable. Gives whether any totals have come. */
static bool queue_sum(Summer *s, Sum *sum) {
    size_t bytes = type_bytes(&total_of(sum)->type);
    sum->is_queued = true;
    if (bytes >= BUCKET_BYTES / 2 || sum->senders == only_device(first_device(sum->senders))) {
        exchange(s, &sum, 1);
        return true;
    }
    Bucket *bucket = bucket_for(s, sum);
    if (!bucket)
        return false;
    *bucket->end = sum;
    bucket->end = &sum->next;
    bucket->count++;
    bucket->bytes += bytes;
    if (bucket->bytes >= BUCKET_BYTES)
        send_bucket(s, bucket);
    return bucket->bytes >= BUCKET_BYTES;
}

/* ---- The walk ---- */

static Sum *sum_made_by(const Summer *s, const Node *node) {
    return node->op == OP_DEVICE_ALL_REDUCE ? s->sums[node->outputs->id] : NULL;
}

/* False if the node has to wait. */
static bool try_to_copy(Summer *s, const Node *node) {
    const Sum *sum = sum_made_by(s, node);
    if (sum) {
        s->rw.values[node->outputs->id] = sum->totals[node->device];
        return sum->totals[node->device] != NULL;
    }
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !new_input(&s->rw, node, i))
            return false;
    rewrite_node(&s->rw, node, NULL);
    if (!s->rw.b.failed)
        add_terms(s, node);
    return true;
}

static void copy_waiting(Summer *s) {
    int left = 0;
    for (int i = 0; i < s->waiting_count && !s->rw.b.failed; i++)
        if (!try_to_copy(s, s->rw.old->nodes[s->waiting[i]]))
            s->waiting[left++] = s->waiting[i];
    s->waiting_count = left;
}

Graph *sum_gradients(const Graph *graph, const PassOptions *options, Error *error) {
    Summer s = {0};
    Rewriter *rw = &s.rw;
    rewriter_start(rw, graph, options, copy_graph, error);
    s.sums = REWRITER_NEW(rw, Sum *, graph->value_count);
    s.waiting = REWRITER_NEW(rw, int, graph->node_count);
    const StepRole *roles = find_step_roles(graph, &rw->scratch);
    if (roles)
        find_sums(&s, roles);
    else
        b_fail_memory(&rw->b);
    for (int n = 0; n < graph->node_count && !rw->b.failed; n++) {
        Sum *sum = sum_made_by(&s, graph->nodes[n]);
        if (sum && !sum->is_queued && queue_sum(&s, sum))
            copy_waiting(&s);
        if (!rw->b.failed && !try_to_copy(&s, graph->nodes[n]))
            s.waiting[s.waiting_count++] = n;
    }
    while (s.open && !rw->b.failed)
        send_bucket(&s, s.open);
    copy_waiting(&s);
    rewriter_add_outputs(rw);
    return rewriter_finish(rw);
}

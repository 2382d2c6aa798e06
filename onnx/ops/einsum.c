/* Einsum, as a chain of matrix products from left to right. */
#include "onnx/formulas.h"
#include "onnx/operators.h"

#include <string.h>

/* Labels are the letters in ASCII's order, then the axes of an ellipsis, aligned at their ends. */
enum { LETTERS = 52, LABELS = LETTERS + MAX_RANK };
typedef uint64_t LabelSet;

typedef struct {
    Value *value;
    int rank;
    int label[MAX_RANK];
} Term;

static LabelSet only(int label) {
    return (LabelSet)1 << label;
}

static LabelSet labels_of(const Term *term) {
    LabelSet set = 0;
    for (int axis = 0; axis < term->rank; axis++)
        set |= only(term->label[axis]);
    return set;
}

/* The first axis with the label, or -1. */
static int axis_of(const Term *term, int label) {
    for (int axis = 0; axis < term->rank; axis++)
        if (term->label[axis] == label)
            return axis;
    return -1;
}

static void append_label(Lowering *l, Term *term, int label) {
    if (REQUIRE_SUPPORT(l, term->rank < MAX_RANK, "a term has more than %d axes", MAX_RANK))
        term->label[term->rank++] = label;
}

/* Appends the labels of `from` that are in the set. */
static void append_labels(Lowering *l, Term *term, const Term *from, LabelSet set) {
    for (int axis = 0; axis < from->rank; axis++)
        if (set & only(from->label[axis]))
            append_label(l, term, from->label[axis]);
}

/* ---- The equation ---- */

static int letter_label(char c) {
    if (c >= 'A' && c <= 'Z')
        return c - 'A';
    return c >= 'a' && c <= 'z' ? LETTERS / 2 + c - 'a' : -1;
}

static int count_letters(const char *text, size_t length) {
    int count = 0;
    for (size_t i = 0; i < length; i++)
        count += letter_label(text[i]) >= 0;
    return count;
}

static void parse_term(Lowering *l, const char *text, size_t length, int ellipsis_rank,
                       Term *term) {
    for (size_t i = 0; i < length && !l->b->failed; i++) {
        if (strncmp(text + i, "...", 3) == 0) {
            for (int back = ellipsis_rank; back > 0; back--)
                append_label(l, term, LABELS - back);
            i += 2;
        } else if (text[i] != ' ' &&
                   REQUIRE(l, letter_label(text[i]) >= 0,
                           "expected a letter in the equation at \"%s\"", text + i)) {
            append_label(l, term, letter_label(text[i]));
        }
    }
}

/* Gives the rest of the equation. */
static const char *parse_inputs(Lowering *l, const char *text, Term *terms) {
    for (int i = 0; i < l->input_count && !l->b->failed; i++) {
        size_t length = strcspn(text, ",-");
        Value *value = terms[i].value = input(l, i);
        parse_term(l, text, length, rank_of(value) - count_letters(text, length), &terms[i]);
        REQUIRE_SHAPE(l, terms[i].rank == rank_of(value), "the term \"%.*s\" does not fit %s",
                      (int)length, text, SHAPE_OF(value));
        text += length;
        REQUIRE(l, (*text == ',') == (i + 1 < l->input_count),
                "the equation does not have one term for each of the %d inputs", l->input_count);
        text += *text == ',';
    }
    return text;
}

static Term parse_output(Lowering *l, const char *text, const Term *terms) {
    int uses[LABELS] = {0}, ellipsis_rank = 0;
    for (int i = 0; i < l->input_count; i++)
        for (int axis = 0; axis < terms[i].rank; axis++)
            uses[terms[i].label[axis]]++;
    for (int label = LETTERS; label < LABELS; label++)
        ellipsis_rank += uses[label] > 0;

    Term output = {0};
    if (!*text) {
        parse_term(l, "...", 3, ellipsis_rank, &output);
        for (int label = 0; label < LETTERS; label++)
            if (uses[label] == 1)
                append_label(l, &output, label);
    } else if (REQUIRE(l, strncmp(text, "->", 2) == 0, "expected \"->\" in the equation at \"%s\"",
                       text)) {
        parse_term(l, text + 2, strlen(text + 2), ellipsis_rank, &output);
    }
    for (int axis = 0; axis < output.rank; axis++)
        REQUIRE(l, uses[output.label[axis]] > 0 && axis_of(&output, output.label[axis]) == axis,
                "the output in the equation repeats a label, or has one that no input has");
    return output;
}

/* ---- The computation ---- */

static void remove_labels(Term *term, uint32_t axes) {
    int rank = 0;
    for (int axis = 0; axis < term->rank; axis++)
        if (!(axes >> axis & 1))
            term->label[rank++] = term->label[axis];
    term->rank = rank;
}

static void take_diagonals(Lowering *l, Term *term) {
    Builder *b = l->b;
    for (int axis = MAX_RANK - 1; axis > 0 && !b->failed; axis--) {
        int first = axis_of(term, term->label[axis]);
        if (axis >= term->rank || first == axis)
            continue;
        Dim length = dim_of(term->value, axis);
        REQUIRE_SHAPE(l, dim_may_equal(length, dim_of(term->value, first)),
                      "axes %d and %d of %s have one label but differ", first, axis,
                      SHAPE_OF(term->value));
        Value *square =
            b_merge_axes(b, b_move_axis(b, term->value, axis, first + 1), first, first + 2);
        Value *stride = b_dim_value(b, dim_add(l->sizes, length, 1));
        term->value = b_take(b, square, b_multiply(b, b_iota(b, SHAPE(length), 0), stride), first);
        remove_labels(term, 1U << axis);
    }
}

static void sum_out(Builder *b, Term *term, LabelSet kept) {
    uint32_t axes = 0;
    for (int axis = 0; axis < term->rank; axis++)
        if (!(kept & only(term->label[axis])))
            axes |= 1U << axis;
    term->value = b_remove_axes(b, b_reduce(b, COMBINE_SUM, term->value, axes), axes);
    remove_labels(term, axes);
}

/* The labels that the other term has too, where this one has length 1 and only broadcasts. */
static LabelSet broadcasting_labels(const Term *term, const Term *other) {
    LabelSet set = 0;
    for (int axis = 0; axis < term->rank; axis++) {
        int twin = axis_of(other, term->label[axis]);
        if (twin >= 0 && dim_of(term->value, axis) == 1 && dim_of(other->value, twin) != 1)
            set |= only(term->label[axis]);
    }
    return set;
}

static Value *arrange(Builder *b, const Term *term, const Term *order) {
    int perm[MAX_RANK] = {0};
    for (int axis = 0; axis < order->rank; axis++)
        perm[axis] = axis_of(term, order->label[axis]);
    return b_transpose(b, term->value, perm);
}

/* The term as [batch..., rows, columns]. Labels that it shares stand in the order of `lead`. */
static Value *as_matrices(Lowering *l, const Term *term, const Term *lead,
                          const LabelSet groups[3]) {
    Term order = {0};
    int ends[3];
    for (int i = 0; i < 3; i++) {
        append_labels(l, &order, groups[i] & labels_of(lead) ? lead : term, groups[i]);
        ends[i] = order.rank;
    }
    Value *x = b_merge_axes(l->b, arrange(l->b, term, &order), ends[1], ends[2]);
    return b_merge_axes(l->b, x, ends[0], ends[1]);
}

static Term multiply_terms(Lowering *l, Term left, Term right, LabelSet needed) {
    Builder *b = l->b;
    sum_out(b, &left, ~broadcasting_labels(&left, &right));
    sum_out(b, &right, (needed | labels_of(&left)) & ~broadcasting_labels(&right, &left));
    sum_out(b, &left, needed | labels_of(&right));
    LabelSet shared = labels_of(&left) & labels_of(&right);
    LabelSet batch = shared & needed, summed = shared & ~needed;
    LabelSet rows = labels_of(&left) & ~shared, columns = labels_of(&right) & ~shared;
    for (int axis = 0; axis < left.rank; axis++) {
        int twin = axis_of(&right, left.label[axis]);
        REQUIRE_SHAPE(
            l, twin < 0 || dim_may_equal(dim_of(left.value, axis), dim_of(right.value, twin)),
            "axis %d of %s and axis %d of %s have one label but differ", axis, SHAPE_OF(left.value),
            twin, SHAPE_OF(right.value));
    }

    Term product = {0};
    append_labels(l, &product, &left, batch);
    append_labels(l, &product, &left, rows);
    append_labels(l, &product, &right, columns);
    Shape shape = {.rank = product.rank};
    for (int axis = 0; axis < product.rank; axis++) {
        const Term *owner = columns & only(product.label[axis]) ? &right : &left;
        shape.dim[axis] = dim_of(owner->value, axis_of(owner, product.label[axis]));
    }
    Value *x = as_matrices(l, &left, &left, (LabelSet[]){batch, rows, summed});
    Value *y = as_matrices(l, &right, &left, (LabelSet[]){batch, summed, columns});
    product.value = b_reshape(b, summed ? b_matmul(b, x, y) : b_multiply(b, x, y), shape);
    return product;
}

static Value *lower_einsum(Lowering *l) {
    const Attribute *equation = required_attribute(l, "equation", ATTRIBUTE_STRING);
    input(l, 0);
    Term *terms = b_allocate(l->b, (size_t)l->input_count, sizeof *terms);
    if (!equation || !terms)
        return NULL;
    Term output = parse_output(l, parse_inputs(l, equation->strings[0], terms), terms);
    for (int i = 0; i < l->input_count; i++)
        take_diagonals(l, &terms[i]);
    Term result = terms[0];
    for (int i = 1; i < l->input_count && !l->b->failed; i++) {
        LabelSet needed = labels_of(&output);
        for (int later = i + 1; later < l->input_count; later++)
            needed |= labels_of(&terms[later]);
        result = multiply_terms(l, result, terms[i], needed);
    }
    if (l->b->failed)
        return NULL;
    sum_out(l->b, &result, labels_of(&output));
    return arrange(l->b, &result, &output);
}

const Operator einsum_operators[] = {
    {"Einsum", 12, VARIADIC, lower_einsum},
    {0},
};

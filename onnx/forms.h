/* How a value of any kind passes out of a branch or from trip to trip: as a fixed list of tensors,
 * its parts. A form says which, and can be widened until it fits every value that may pass. */
#ifndef WEFT_ONNX_FORMS_H
#define WEFT_ONNX_FORMS_H

#include "onnx/sequences.h"

typedef enum {
    FORM_NOTHING, /* an empty optional, which has no parts */
    FORM_TENSOR,
    FORM_LIST,   /* a part for each item */
    FORM_PACKED, /* the elements and the shapes */
} FormKind;

typedef struct {
    FormKind kind;
    bool may_be_absent; /* the last part is a bool that tells; if not, the others are zeros */
    int count;
    Type *types; /* of the tensor, of each item of a list, or of all in a packed sequence */
} Form;

/* For an operand of the subgraph `within`, or with null of the graph that `l` builds. */
Form form_of(Lowering *l, Operand *operand, const Subgraph *within);

/* True if it has changed. */
bool widen_form(Lowering *l, Form *form, const Form *other);

int form_part_count(const Form *form);
Type form_part_type(const Form *form, int part); /* a dimension may be VARIES */

/* Appends the parts of an operand that fits the form. */
void form_split(Lowering *l, const Form *form, Operand *operand, ValueList *parts);

/* The operand whose parts begin at `*first`, which is advanced past them. */
Operand form_assemble(Lowering *l, const Form *form, const ValueList *parts, int *first);

ValueList outputs_of(Lowering *l, Node *node);

#endif

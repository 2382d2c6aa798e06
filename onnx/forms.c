#include "onnx/forms.h"

#include "onnx/formulas.h"

Form form_of(Lowering *l, Operand *operand, const Subgraph *within) {
    Value *tensor = operand_tensor(l->b, operand);
    const Sequence *sequence = operand->sequence;
    if (!tensor && !sequence)
        return (Form){FORM_NOTHING};
    FormKind kind = tensor ? FORM_TENSOR : sequence->shapes ? FORM_PACKED : FORM_LIST;
    Form form = {kind, operand->present != NULL, kind == FORM_LIST ? sequence->length : 1};
    form.types = b_allocate(l->b, (size_t)form.count, sizeof(Type));
    if (!form.types)
        return (Form){FORM_NOTHING};
    for (int i = 0; i < form.count; i++) {
        Type *type = &form.types[i];
        *type = tensor                ? tensor->type
                : kind == FORM_PACKED ? sequence_item_type(l, sequence)
                                      : sequence->items[i]->type;
        for (int axis = 0; within && axis < type->shape.rank; axis++)
            if (!subgraph_inherits(within, type->shape.dim[axis]))
                type->shape.dim[axis] = VARIES;
    }
    return form;
}

static bool pack_form(Lowering *l, Form *form, const Form *other) {
    Type *item = b_allocate(l->b, 1, sizeof *item);
    if (!item)
        return false;
    for (int i = 0; i < form->count; i++)
        widen_type(l, item, &form->types[i]);
    bool changed = form->kind != FORM_PACKED;
    for (int i = 0; i < other->count; i++)
        changed |= widen_type(l, item, &other->types[i]);
    *form = (Form){FORM_PACKED, form->may_be_absent, 1, item};
    return changed;
}

bool widen_form(Lowering *l, Form *form, const Form *other) {
    if (form->kind == FORM_NOTHING) {
        *form = *other;
        form->may_be_absent = other->kind != FORM_NOTHING;
        return form->may_be_absent;
    }
    bool changed = !form->may_be_absent && (other->may_be_absent || other->kind == FORM_NOTHING);
    form->may_be_absent |= changed;
    if (other->kind == FORM_NOTHING ||
        !REQUIRE(l, (form->kind == FORM_TENSOR) == (other->kind == FORM_TENSOR),
                 "found a tensor and a sequence"))
        return changed;
    if (form->kind == FORM_PACKED || other->kind == FORM_PACKED || form->count != other->count)
        return pack_form(l, form, other) || changed;
    for (int i = 0; i < form->count; i++)
        changed |= widen_type(l, &form->types[i], &other->types[i]);
    return changed;
}

int form_part_count(const Form *form) {
    return form->count + (form->kind == FORM_PACKED) + form->may_be_absent;
}

Type form_part_type(const Form *form, int part) {
    if (form->may_be_absent && part == form_part_count(form) - 1)
        return (Type){.dtype = DTYPE_BOOL};
    if (form->kind != FORM_PACKED)
        return form->types[part];
    return part == 0
               ? (Type){.dtype = form->types->dtype, .shape = SHAPE(VARIES)}
               : (Type){.dtype = DTYPE_I64, .shape = SHAPE(VARIES, 1 + form->types->shape.rank)};
}

static void split_absent(Lowering *l, const Form *form, ValueList *parts) {
    for (int part = 0; part < form_part_count(form); part++) {
        Type type = form_part_type(form, part);
        for (int axis = 0; axis < type.shape.rank; axis++)
            type.shape.dim[axis] = type.shape.dim[axis] == VARIES ? 0 : type.shape.dim[axis];
        value_list_add(l, parts, b_filled(l->b, type.dtype, type.shape, 0));
    }
}

void form_split(Lowering *l, const Form *form, Operand *operand, ValueList *parts) {
    Value *tensor = operand_tensor(l->b, operand);
    const Sequence *sequence = operand->sequence;
    if (l->b->failed)
        return;
    if (!tensor && !sequence) {
        split_absent(l, form, parts);
        return;
    }
    if (tensor) {
        value_list_add(l, parts, tensor);
    } else if (form->kind == FORM_PACKED) {
        sequence = sequence_pack(l, sequence, *form->types);
        value_list_add(l, parts, sequence->elements);
        value_list_add(l, parts, sequence->shapes);
    } else {
        for (int i = 0; i < sequence->length; i++)
            value_list_add(l, parts, sequence->items[i]);
    }
    if (form->may_be_absent)
        value_list_add(l, parts,
                       operand->present ? operand->present : b_scalar(l->b, DTYPE_BOOL, 1));
}

Operand form_assemble(Lowering *l, const Form *form, const ValueList *parts, int *first) {
    if (l->b->failed || form->kind == FORM_NOTHING)
        return (Operand){0};
    if (form_part_count(form) == 0)
        return (Operand){.sequence = sequence_of(l, NULL, 0)};
    Value **own = parts->at + *first;
    *first += form_part_count(form);
    Operand operand = {.present = form->may_be_absent ? parts->at[*first - 1] : NULL};
    if (form->kind == FORM_TENSOR)
        operand.tensor = own[0];
    else if (form->kind == FORM_LIST)
        operand.sequence = sequence_of(l, own, form->count);
    else
        operand.sequence =
            sequence_packed(l, own[0], own[1], dim_of(own[1], 0), form->types->shape);
    return operand;
}

ValueList outputs_of(Lowering *l, Node *node) {
    ValueList outputs = {0};
    for (int i = 0; i < node->output_count; i++)
        value_list_add(l, &outputs, &node->outputs[i]);
    return outputs;
}

/* Mutations of single fields, by way of the schema's descriptors. */
#include "tests/fuzz/mutate.h"

#include <string.h>

typedef struct {
    const ProtobufCFieldDescriptor *type;
    char *member, *quantifier;
    size_t size; /* of one element */
} Field;

static Field field_of(ProtobufCMessage *message, size_t index) {
    const ProtobufCFieldDescriptor *type = &message->descriptor->fields[index];
    bool is_narrow = type->type == PROTOBUF_C_TYPE_INT32 || type->type == PROTOBUF_C_TYPE_ENUM ||
                     type->type == PROTOBUF_C_TYPE_FLOAT;
    size_t size = type->type == PROTOBUF_C_TYPE_BYTES ? sizeof(ProtobufCBinaryData)
                  : is_narrow                         ? sizeof(int32_t)
                                                      : sizeof(int64_t);
    char *start = (char *)message;
    return (Field){type, start + type->offset,
                   type->quantifier_offset ? start + type->quantifier_offset : NULL, size};
}

static bool is_list(Field field) {
    return field.type->label == PROTOBUF_C_LABEL_REPEATED;
}

static uint32_t presence(Field field) {
    return field.type->flags & PROTOBUF_C_FIELD_FLAG_ONEOF ? field.type->id : 1;
}

static size_t element_count(Field field) {
    if (!field.quantifier)
        return *(void **)field.member != NULL;
    return is_list(field) ? *(size_t *)field.quantifier
                          : *(uint32_t *)field.quantifier == presence(field);
}

static char *draw_element(Mutator *m, Field field) {
    return is_list(field) ? *(char **)field.member + draw(m, element_count(field)) * field.size
                          : field.member;
}

/* Of those that are set. False if there is none. */
static bool draw_field(Mutator *m, ProtobufCMessage *message, size_t *index) {
    size_t seen = 0;
    for (size_t i = 0; i < message->descriptor->n_fields; i++)
        if (element_count(field_of(message, i)) > 0 && draw(m, ++seen) == 0)
            *index = i;
    return seen > 0;
}

static bool change_number(Mutator *m, ProtobufCType type, void *number) {
    if (type == PROTOBUF_C_TYPE_INT64 || type == PROTOBUF_C_TYPE_UINT64)
        *(int64_t *)number = draw_integer(m, *(int64_t *)number);
    else if (type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_ENUM)
        *(int32_t *)number = (int32_t)draw_integer(m, *(int32_t *)number);
    else if (type == PROTOBUF_C_TYPE_FLOAT)
        *(float *)number = (float)draw_real(m, *(float *)number);
    else
        return false;
    return true;
}

static void change(Mutator *m, Field field) {
    char *element = draw_element(m, field);
    size_t count = element_count(field);
    if (draw(m, 6) && change_number(m, field.type->type, element))
        return;
    if (!is_list(field))
        memset(field.quantifier ? field.quantifier : field.member, 0,
               field.quantifier ? sizeof(uint32_t) : sizeof(void *));
    else if (draw(m, 2))
        list_insert(m, field.member, (size_t *)field.quantifier, field.size, draw(m, count + 1),
                    element);
    else
        list_remove(m, field.member, (size_t *)field.quantifier, field.size, draw(m, count));
}

static ProtobufCMessage *draw_any(Mutator *m, const Specimen *from) {
    return from->messages[draw(m, (size_t)from->count)];
}

void change_field(Mutator *m) {
    ProtobufCMessage *message = draw_any(m, &m->own);
    size_t index = 0;
    if (draw_field(m, message, &index))
        change(m, field_of(message, index));
}

void borrow_field(Mutator *m) {
    ProtobufCMessage *source = draw_any(m, &m->donor);
    ProtobufCMessage *target = draw_message(m, &m->own, source->descriptor);
    size_t index = 0;
    if (!target || !draw_field(m, source, &index))
        return;
    Field to = field_of(target, index);
    const char *element = draw_element(m, field_of(source, index));
    if (is_list(to)) {
        list_insert(m, to.member, (size_t *)to.quantifier, to.size, draw(m, element_count(to) + 1),
                    element);
        return;
    }
    memcpy(to.member, element, to.size);
    if (to.quantifier)
        *(uint32_t *)to.quantifier = presence(to);
}

void change_attribute(Mutator *m) {
    Onnx__AttributeProto *attribute = DRAW_MESSAGE(m, &m->own, attribute_proto);
    static const char *const values[] = {"i", "f", "ints", "floats", "strings"};
    for (int i = 0; attribute && i < COUNT_OF(values); i++) {
        const ProtobufCMessageDescriptor *type = attribute->base.descriptor;
        const ProtobufCFieldDescriptor *named =
            protobuf_c_message_descriptor_get_field_by_name(type, values[i]);
        Field field = field_of(&attribute->base, (size_t)(named - type->fields));
        if (element_count(field) > 0)
            change(m, field);
    }
}

static bool are_same(const char *a, const char *b) {
    return a && b && strcmp(a, b) == 0;
}

/* It goes to a node of the same operator if there is one. */
void borrow_attribute(Mutator *m) {
    const Onnx__NodeProto *source = DRAW_MESSAGE(m, &m->donor, node_proto);
    Onnx__NodeProto *target = DRAW_MESSAGE(m, &m->own, node_proto);
    if (!source || !target || source->n_attribute == 0)
        return;
    for (int tries = 0; tries < 8 && !are_same(source->op_type, target->op_type); tries++)
        target = DRAW_MESSAGE(m, &m->own, node_proto);
    Onnx__AttributeProto *attribute = source->attribute[draw(m, source->n_attribute)];
    for (size_t i = 0; i < target->n_attribute; i++) {
        if (are_same(target->attribute[i]->name, attribute->name)) {
            target->attribute[i] = attribute;
            return;
        }
    }
    APPEND(m, target, attribute, attribute);
}

void change_opset(Mutator *m) {
    Onnx__OperatorSetIdProto *opset = DRAW_MESSAGE(m, &m->own, operator_set_id_proto);
    if (opset)
        opset->version = 1 + (int64_t)draw(m, 28);
}

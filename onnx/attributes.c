/* A node's attributes, checked as its lowering reads them. */
#include "onnx/lowering.h"
#include "onnx/model.h"

#include <string.h>

static const char *const kind_names[] = {
    [ATTRIBUTE_INT] = "an integer",          [ATTRIBUTE_FLOAT] = "a float",
    [ATTRIBUTE_STRING] = "a string",         [ATTRIBUTE_INTS] = "a list of integers",
    [ATTRIBUTE_FLOATS] = "a list of floats", [ATTRIBUTE_STRINGS] = "a list of strings",
    [ATTRIBUTE_TENSOR] = "a tensor",         [ATTRIBUTE_GRAPH] = "a graph",
    [ATTRIBUTE_OTHER] = "another kind",
};

static const Attribute *find_any(const Lowering *l, const char *name) {
    const SourceNode *source = l->node->attrs.source;
    for (int i = 0; i < source->attribute_count; i++)
        if (strcmp(source->attributes[i].name, name) == 0)
            return &source->attributes[i];
    return NULL;
}

bool has_attribute(const Lowering *l, const char *name) {
    return find_any(l, name) != NULL;
}

const Attribute *find_attribute(Lowering *l, const char *name, AttributeKind kind) {
    const Attribute *attribute = find_any(l, name);
    if (attribute &&
        REQUIRE(l, attribute->kind == kind, "expected %s as the attribute \"%s\", found %s",
                kind_names[kind], name, kind_names[attribute->kind]))
        return attribute;
    return NULL;
}

const Attribute *required_attribute(Lowering *l, const char *name, AttributeKind kind) {
    const Attribute *attribute = find_attribute(l, name, kind);
    return REQUIRE(l, attribute, "the required attribute \"%s\" is missing", name) ? attribute
                                                                                   : NULL;
}

int64_t int_attribute(Lowering *l, const char *name, int64_t fallback) {
    const Attribute *attribute = find_attribute(l, name, ATTRIBUTE_INT);
    return attribute ? dim_clamp(attribute->ints[0]) : fallback;
}

int64_t required_int(Lowering *l, const char *name) {
    const Attribute *attribute = required_attribute(l, name, ATTRIBUTE_INT);
    return attribute ? dim_clamp(attribute->ints[0]) : 1;
}

float float_attribute(Lowering *l, const char *name, float fallback) {
    const Attribute *attribute = find_attribute(l, name, ATTRIBUTE_FLOAT);
    return attribute ? attribute->floats[0] : fallback;
}

List list_attribute(Lowering *l, const char *name) {
    const Attribute *attribute = find_attribute(l, name, ATTRIBUTE_INTS);
    List list = {0};
    if (attribute &&
        REQUIRE(l, attribute->count <= MAX_LIST, "the attribute \"%s\" has too many entries: %d",
                name, attribute->count))
        for (; list.count < attribute->count; list.count++)
            list.at[list.count] = dim_clamp(attribute->ints[list.count]);
    return list;
}

DType dtype_attribute(Lowering *l, const char *name, DType fallback) {
    int64_t number = int_attribute(l, name, DTYPE_NONE);
    if (number != DTYPE_NONE &&
        REQUIRE_SUPPORT(l, onnx_type_is_supported(number), "weft does not support tensors of %s",
                        onnx_type_name(number)))
        return (DType)number;
    return fallback;
}

int axis_attribute(Lowering *l, int64_t fallback, int rank) {
    return b_axis(l->b, int_attribute(l, "axis", fallback), rank);
}

int choice_attribute(Lowering *l, const char *name, const Choice *choices) {
    const Attribute *attribute = find_attribute(l, name, ATTRIBUTE_STRING);
    if (!attribute || !*attribute->strings[0])
        return choices->meaning;
    for (const Choice *choice = choices; choice->word; choice++)
        if (strcmp(choice->word, attribute->strings[0]) == 0)
            return choice->meaning;

    Text words = {0};
    for (const Choice *choice = choices; choice->word; choice++)
        text_format(&words, "%s%s", choice == choices ? "" : ", ", choice->word);
    b_fail(l->b, STATUS_BAD_MODEL, "expected one of %s as the attribute \"%s\", found \"%s\"",
           text_view(&words), name, attribute->strings[0]);
    text_release(&words);
    return choices->meaning;
}

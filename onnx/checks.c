#include "onnx/checks.h"

#include <string.h>

Value *shaped_input(Lowering *l, int index, const char *name, const Dim *dims, int rank) {
    Value *value = optional_input(l, index);
    if (!value)
        return NULL;
    Shape shape = {.rank = rank};
    bool fits = rank_of(value) == rank;
    for (int axis = 0; axis < rank; axis++) {
        shape.dim[axis] = dims[axis];
        fits = fits && dim_may_equal(dim_of(value, axis), dims[axis]);
    }
    REQUIRE_SHAPE(l, fits, "expected %s to be %s, found %s", name, shape_text(&shape).text,
                  SHAPE_OF(value));
    return value;
}

Value *ranked_input(Lowering *l, int index, const char *name, int rank) {
    Value *value = input(l, index);
    require_rank(l, value, rank, rank, name);
    return value;
}

static const char *next_name(const char *names) {
    names += strcspn(names, " ");
    return *names ? names + 1 : names;
}

static bool is_listed(const char *name, const char *names) {
    for (size_t length = strlen(name); *names; names = next_name(names))
        if (strcspn(names, " ") == length && strncmp(names, name, length) == 0)
            return true;
    return false;
}

void refuse_inputs(Lowering *l, int first, const char *names) {
    for (int index = first; *names; index++, names = next_name(names))
        REQUIRE_SUPPORT(l, !has_input(l, index), "weft does not support the input %.*s",
                        (int)strcspn(names, " "), names);
}

void refuse_flags(Lowering *l, const char *names) {
    const SourceNode *node = l->node->attrs.source;
    for (int i = 0; i < node->attribute_count; i++) {
        const char *name = node->attributes[i].name;
        int64_t value = is_listed(name, names) ? int_attribute(l, name, 0) : 0;
        REQUIRE_SUPPORT(l, value == 0, "weft does not support %s=%" PRId64, name, value);
    }
}

void refuse_other_attributes(Lowering *l, const char *names) {
    const SourceNode *node = l->node->attrs.source;
    for (int i = 0; i < node->attribute_count; i++)
        REQUIRE_SUPPORT(l, is_listed(node->attributes[i].name, names),
                        "weft does not support the attribute \"%s\"", node->attributes[i].name);
}

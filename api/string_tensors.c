#include "api/string_tensors.h"

#include <string.h>

_Static_assert(sizeof(weft_string) == sizeof(String) &&
                   offsetof(weft_string, size) == offsetof(String, size),
               "a weft_string is a String");

static bool learn_all(Strings *strings, const String *views, int64_t count, Error *error) {
    StringId id;
    for (int64_t i = 0; views && i < count; i++)
        if (!strings_add(strings, views[i], &id, error))
            return false;
    return true;
}

static bool learn_parameter(Strings *strings, const Parameter *parameter, Error *error) {
    return learn_all(strings, parameter->strings, shape_elements(&parameter->tensor.shape), error);
}

static bool learn_attribute(Strings *strings, const Attribute *attribute, Error *error) {
    if (attribute->kind == ATTRIBUTE_GRAPH)
        return learn_constants(strings, attribute->graph, error);
    if (attribute->kind == ATTRIBUTE_TENSOR)
        return learn_parameter(strings, attribute->tensor, error);
    return learn_all(strings, attribute->views, attribute->count, error);
}

bool learn_constants(Strings *strings, const Graph *graph, Error *error) {
    bool ok = learn_all(strings, &UNUSED_LABEL, 1, error);
    for (int n = 0; ok && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node->op == OP_PARAMETER)
            ok = learn_parameter(strings, node->attrs.parameter, error);
        for (int i = 0; ok && node->op == OP_SOURCE && i < node->attrs.source->attribute_count; i++)
            ok = learn_attribute(strings, &node->attrs.source->attributes[i], error);
    }
    return ok;
}

static bool learn_input(Strings *strings, const Tensor *views, const void **data, Error *error) {
    int64_t count = shape_elements(&views->shape);
    StringId *ids = ARENA_NEW(&strings->arena, StringId, count);
    *data = ids;
    for (int64_t i = 0; ids && i < count; i++)
        if (!strings_add(strings, ((const String *)views->data)[i], &ids[i], error))
            return false;
    return ids || FAIL_MEMORY(error);
}

bool learn_inputs(Strings *strings, const Model *model, const weft_binding *bindings, size_t count,
                  Feed *feed, Error *error) {
    for (const weft_binding *binding = bindings; binding < bindings + count; binding++) {
        const Tensor *tensor = &binding->tensor->tensor;
        if (tensor->dtype != DTYPE_STRING_VIEW || !tensor->data)
            continue;
        int index = 0;
        while (strcmp(model->inputs[index].name, binding->name) != 0)
            index++;
        if (!learn_input(strings, tensor, &feed->data[index], error))
            return FAIL_IN(error, "input \"%s\"", binding->name);
    }
    return true;
}

bool view_strings(const Strings *strings, const Tensor *ids, Arena *arena, Tensor *views,
                  Error *error) {
    int64_t count = shape_elements(&ids->shape);
    String *found = ARENA_NEW(arena, String, count);
    for (int64_t i = 0; found && i < count; i++)
        if (!strings_find(strings, ((const StringId *)ids->data)[i], &found[i], error))
            return false;
    *views = (Tensor){DTYPE_STRING_VIEW, ids->shape, found};
    return found || FAIL_MEMORY(error);
}

bool spell_result(const Strings *strings, Tensor *result, Error *error) {
    if (result->dtype != DTYPE_STRING || !result->data)
        return true;
    Arena scratch = {0};
    Tensor views;
    void *ids = result->data;
    bool spelt = view_strings(strings, result, &scratch, &views, error) &&
                 strings_pack(views.data, result, error);
    if (spelt)
        buffer_free(ids);
    arena_release(&scratch);
    return spelt;
}

weft_status weft_tensor_set_string(weft_tensor *tensor, size_t index, const char *data,
                                   size_t size) {
    Error *error = thread_error();
    if (!GIVEN(tensor) || (size > 0 && !GIVEN(data)))
        return WEFT_BAD_ARGUMENT;
    const Tensor *own = &tensor->tensor;
    if (own->dtype != DTYPE_STRING_VIEW || !own->data ||
        index >= (size_t)shape_elements(&own->shape))
        return status_of(FAIL(error, STATUS_BAD_ARGUMENT, "a tensor of %s %s has no string %zu",
                              dtype_name(own->dtype), shape_text(&own->shape).text, index));
    char *copy = size < SIZE_MAX ? arena_array(&tensor->characters, 1, size + 1) : NULL;
    if (!copy)
        return status_of(FAIL_MEMORY(error));
    ((String *)own->data)[index] = (String){size > 0 ? memcpy(copy, data, size) : copy, size};
    return WEFT_OK;
}

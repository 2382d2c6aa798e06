/* Writes the text form, which docs/graph.md describes. */
#include "graph/descriptor.h"
#include "graph/host_call.h"
#include "graph/source.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Longer lists are cut short. */
enum { MAX_PRINTED_ELEMENTS = 16 };

/* With the fewest digits that read back as the same number. */
static void print_real(Text *text, double real, bool is_double) {
    char digits[32];
    for (int precision = 6; precision <= 17; precision++) {
        (void)snprintf(digits, sizeof digits, "%.*g", precision, real);
        double back = strtod(digits, NULL);
        if (is_double ? back == real : (float)back == (float)real)
            break;
    }
    text_append(text, digits);
}

static void print_number(Text *text, DType dtype, Number number) {
    if (dtype_is(dtype, FAMILY_FLOAT))
        print_real(text, number.real, dtype == DTYPE_F64);
    else if (dtype == DTYPE_U64 || dtype == DTYPE_STRING)
        text_format(text, "%" PRIu64, (uint64_t)number.integer);
    else
        text_format(text, "%" PRId64, number.integer);
}

static void print_elements(Text *text, DType dtype, const void *data, int64_t count) {
    text_append(text, "[");
    for (int64_t i = 0; i < min_int(count, MAX_PRINTED_ELEMENTS); i++) {
        text_append(text, i ? "," : "");
        print_number(text, dtype, element_get(dtype, data, i));
    }
    text_append(text, count > MAX_PRINTED_ELEMENTS ? ",...]" : "]");
}

static void print_dim(Text *text, Dim dim) {
    if (dim_is_static(dim))
        text_format(text, "%" PRId64, dim);
    else
        text_format(text, "s%d", size_index(dim));
}

static void print_type(Text *text, DType dtype, const Shape *shape) {
    text_format(text, "%s%s", dtype_short_name(dtype), shape_text(shape).text);
}

static void print_function(Text *text, const Instruction *instruction) {
    const FnInfo *info = fn_info(instruction->fn);
    text_append(text, info->name);
    if (info->typing == TYPING_CONVERT)
        text_format(text, ".%s", dtype_short_name(instruction->dtype));
}

/* Whether the program is one function of the inputs in their order. */
static bool is_plain(const Node *node) {
    const Instruction *first = node->attrs.program.code;
    bool plain = node->attrs.program.length == 1;
    plain = plain && fn_info(first->fn)->arguments == node->input_count;
    for (int i = 0; plain && i < node->input_count; i++)
        plain = first->argument[i] == i;
    return plain;
}

static void print_program(Text *text, const Node *node) {
    const Program *program = &node->attrs.program;
    if (is_plain(node)) {
        print_function(text, program->code);
        return;
    }
    for (int i = 0; i < program->length; i++) {
        const Instruction *instruction = &program->code[i];
        text_format(text, "%s$%d=", i ? " " : "{", node->input_count + i);
        print_function(text, instruction);
        text_append(text, "(");
        if (instruction->fn == FN_CONSTANT)
            print_number(text, instruction->dtype, instruction->constant);
        for (int a = 0; a < fn_info(instruction->fn)->arguments; a++)
            text_format(text, "%s$%d", a ? "," : "", instruction->argument[a]);
        text_append(text, ")");
    }
    text_append(text, "}");
}

static void print_axes(Text *text, uint32_t axes) {
    text_append(text, "[");
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (axes >> axis & 1)
            text_format(text, "%d%s", axis, axes >> (axis + 1) ? "," : "");
    text_append(text, "]");
}

static void print_entry(Text *text, const Node *node, const Field *field, const void *entry) {
    const Attrs *attrs = &node->attrs;
    switch (field->kind) {
    case FIELD_BOOL:
        text_append(text, *(const bool *)entry ? "true" : "false");
        break;
    case FIELD_INT:
        text_format(text, "%d", *(const int *)entry);
        break;
    case FIELD_INT64:
    case FIELD_DIM:
        print_dim(text, *(const Dim *)entry);
        break;
    case FIELD_FLOAT:
        print_real(text, *(const float *)entry, false);
        break;
    case FIELD_ENUM:
        text_append(text, field->choices[*(const int *)entry]);
        break;
    case FIELD_AXES:
        print_axes(text, *(const uint32_t *)entry);
        break;
    case FIELD_FN:
        text_append(text, fn_info(*(const Fn *)entry)->name);
        break;
    case FIELD_DATA:
        print_elements(text, attrs->dtype, attrs->data, shape_elements(&attrs->shape));
        break;
    case FIELD_PARAMETER:
        text_quote(text, attrs->parameter->name);
        break;
    case FIELD_PROGRAM:
        print_program(text, node);
        break;
    case FIELD_HOST_FUNCTION:
        text_quote(text, attrs->host->name);
        break;
    case FIELD_GRAPH:
        break;
    }
}

/* An attribute that is all zeros is left out, unless a reader would miss it. */
static bool is_shown(const Field *field, const char *bytes, size_t count) {
    if (field->kind == FIELD_GRAPH)
        return false;
    bool shown = field->kind == FIELD_ENUM || field->offset == offsetof(Attrs, axis);
    for (size_t i = 0; !shown && i < count; i++)
        shown = bytes[i] != 0;
    return shown;
}

static size_t entry_count(const Node *node, const Field *field) {
    int rank = node->output_count ? node->outputs[0].type.shape.rank : 0;
    return (size_t)field_length(field, &node->attrs, rank);
}

bool field_is_shown(const Node *node, const Field *field) {
    return is_shown(field, (const char *)&node->attrs + field->offset,
                    entry_count(node, field) * field_entry_size(field));
}

void field_print(const Node *node, const Field *field, Text *text) {
    const char *entries = (const char *)&node->attrs + field->offset;
    bool is_list = field->length != LENGTH_SINGLE;
    text_append(text, is_list ? "[" : "");
    for (size_t i = 0; i < entry_count(node, field); i++) {
        text_append(text, i ? "," : "");
        print_entry(text, node, field, entries + i * field_entry_size(field));
    }
    text_append(text, is_list ? "]" : "");
}

static void print_fields(Text *text, const Node *node) {
    for (const Field *field = op_descriptor(node->op)->fields; field && field->name; field++) {
        if (!field_is_shown(node, field))
            continue;
        text_format(text, " %s=", field->name);
        field_print(node, field, text);
    }
}

/* A word from a model stands bare only if it cannot be mistaken for anything else. */
static void print_word(Text *text, const char *word) {
    const char *plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
    if (*word && !word[strspn(word, plain)])
        text_append(text, word);
    else
        text_quote(text, word);
}

static void print_attribute(Text *text, const Attribute *attribute) {
    text_append(text, " ");
    print_word(text, attribute->name);
    text_append(text, "=");
    switch (attribute->kind) {
    case ATTRIBUTE_INT:
        text_format(text, "%" PRId64, attribute->ints[0]);
        break;
    case ATTRIBUTE_FLOAT:
        print_real(text, attribute->floats[0], false);
        break;
    case ATTRIBUTE_INTS:
        print_elements(text, DTYPE_I64, attribute->ints, attribute->count);
        break;
    case ATTRIBUTE_FLOATS:
        print_elements(text, DTYPE_F32, attribute->floats, attribute->count);
        break;
    case ATTRIBUTE_STRING:
    case ATTRIBUTE_STRINGS:
        for (int i = 0; i < min_int(attribute->count, MAX_PRINTED_ELEMENTS); i++) {
            text_append(text, i ? "," : "");
            text_quote(text, attribute->strings[i]);
        }
        text_append(text, attribute->count > MAX_PRINTED_ELEMENTS ? ",..." : "");
        break;
    case ATTRIBUTE_TENSOR: {
        const Tensor *tensor = &attribute->tensor->tensor;
        print_type(text, tensor->dtype, &tensor->shape);
        if (dtype_size(tensor->dtype) > 0 && tensor->data)
            print_elements(text, tensor->dtype, tensor->data, shape_elements(&tensor->shape));
        break;
    }
    default:
        text_append(text, "...");
    }
}

static void print_values(Text *text, Value *const *values, int count) {
    while (count > 0 && !values[count - 1])
        count--;
    for (int i = 0; i < count; i++) {
        text_append(text, i ? ", " : " ");
        if (values[i])
            text_format(text, "%%%d", values[i]->id);
        else
            text_append(text, "_");
    }
}

/* Up to the types. */
static void print_head(const Node *node, Text *text) {
    for (int i = 0; i < node->output_count; i++)
        text_format(text, "%%%d%s", node->outputs[i].id, i + 1 < node->output_count ? ", " : " = ");
    const SourceNode *source = node->op == OP_SOURCE ? node->attrs.source : NULL;
    if (source && *source->domain) {
        print_word(text, source->domain);
        text_append(text, "::");
    }
    print_word(text, source ? source->op_type : op_name(node->op));
    print_values(text, node->inputs, node->input_count);
    print_fields(text, node);
    for (int i = 0; source && i < source->attribute_count; i++)
        if (source->attributes[i].kind != ATTRIBUTE_GRAPH)
            print_attribute(text, &source->attributes[i]);
}

static void print_comment(const Node *node, Text *text) {
    const char *name = node->output_count ? node->outputs[0].name : NULL;
    if (node->op == OP_SOURCE)
        name = node->attrs.source->name;
    else if (node->op == OP_CONSTANT || node->op == OP_PARAMETER || node->op == OP_VARIABLE)
        return;
    else if (node->origins.count)
        name = node->origins.nodes[0]->name;
    if (name || node->note)
        text_append(text, "  #");
    if (name) {
        text_append(text, " ");
        text_quote(text, name);
    }
    for (int i = 0; name && i < node->origins.count; i++) {
        text_append(text, i ? "+" : " ");
        print_word(text, node->origins.nodes[i]->op_type);
    }
    if (node->note)
        text_format(text, "%s %s", name ? ":" : "", node->note);
}

static void print_tail(const Node *node, Text *text) {
    for (int i = 0; i < node->output_count && node->outputs[i].type.dtype != DTYPE_NONE; i++) {
        text_append(text, i ? ", " : " : ");
        print_type(text, node->outputs[i].type.dtype, &node->outputs[i].type.shape);
    }
    if (node->device != HOST)
        text_format(text, " @%d", node->device);
    if (node->state != STATE_REPLICATED)
        text_format(text, " %s", state_name(node->state));
    print_comment(node, text);
}

void node_print(const Node *node, Text *text) {
    print_head(node, text);
    print_tail(node, text);
}

static void print_block(const Graph *graph, int indent, Text *text);

static void print_subgraph(const char *name, const Graph *graph, int indent, Text *text) {
    text_append(text, " ");
    print_word(text, name);
    text_append(text, "=");
    print_block(graph, indent, text);
}

static void print_subgraphs(const Node *node, int indent, Text *text) {
    for (int i = 0; i < node_graph_count(node); i++)
        print_subgraph(op_descriptor(node->op)->fields[i].name, node->attrs.branch[i], indent,
                       text);
    const SourceNode *source = node->op == OP_SOURCE ? node->attrs.source : NULL;
    for (int i = 0; source && i < source->attribute_count; i++)
        if (source->attributes[i].kind == ATTRIBUTE_GRAPH)
            print_subgraph(source->attributes[i].name, source->attributes[i].graph, indent, text);
}

static void print_block(const Graph *graph, int indent, Text *text) {
    text_append(text, "{\n");
    for (int i = 0; i < graph->node_count; i++) {
        text_format(text, "%*s", indent + 2, "");
        print_head(graph->nodes[i], text);
        print_subgraphs(graph->nodes[i], indent + 2, text);
        print_tail(graph->nodes[i], text);
        text_append(text, "\n");
    }
    text_format(text, "%*s%s", indent + 2, "", graph->failure ? "fail " : "return");
    if (graph->failure)
        text_quote(text, graph->failure);
    print_values(text, graph->outputs, graph->output_count);
    text_format(text, "\n%*s}", indent, "");
}

void graph_print(const Graph *graph, Text *text) {
    const Sizes *sizes = &graph->unit->sizes;
    for (int i = 0; i < sizes->count; i++) {
        const Size *size = &sizes->items[i];
        text_format(text, "s%d = %s", i, size_kind_name(size->kind));
        if (size->kind != SIZE_LEAF) {
            text_append(text, " ");
            print_dim(text, size->a);
            text_append(text, ", ");
            print_dim(text, size->b);
        }
        text_append(text, size->natural ? " natural\n" : "\n");
    }
    text_append(text, "graph ");
    print_block(graph, 0, text);
    text_append(text, "\n");
}

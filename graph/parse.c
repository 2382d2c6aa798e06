/* Reads the text form of a core graph, which docs/graph.md describes. */
#include "graph/builder.h"
#include "graph/descriptor.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NESTING = 32, MAX_OPERANDS = 64, MAX_LABEL = 1 << 20 };

typedef struct {
    const char *start, *next;
    Unit *unit;
    Error *error;
    bool failed;
    int nesting;
} Reader;

/* One graph, and the values that its labels stand for. */
typedef struct {
    Reader *reader;
    Builder b;
    Value **labels;
    int label_count, label_capacity;
} Block;

static bool expected(Reader *r, const char *what) {
    if (!r->failed)
        error_set(r->error, STATUS_BAD_MODEL, "expected %s, but found \"%.*s\"", what,
                  (int)min_int((int64_t)strcspn(r->next, "\n"), 20), r->next);
    r->failed = true;
    return false;
}

static void *allocate(Reader *r, size_t count, size_t size) {
    void *memory = r->failed ? NULL : arena_array(&r->unit->arena, count, size);
    if (!memory && !r->failed)
        r->failed = !FAIL_MEMORY(r->error);
    return memory;
}

/* The next character of the line that is not blank or in a comment; 0 after a failure. */
static char peek(Reader *r) {
    r->next += strspn(r->next, " \t");
    if (*r->next == '#')
        r->next += strcspn(r->next, "\n");
    return (char)(r->failed ? '\0' : *r->next);
}

static bool is_word_character(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

static bool take(Reader *r, const char *token) {
    size_t length = strlen(token);
    if (!peek(r) || strncmp(r->next, token, length) != 0 ||
        (is_word_character(token[length - 1]) && is_word_character(r->next[length])))
        return false;
    r->next += length;
    return true;
}

static bool expect(Reader *r, const char *token) {
    return take(r, token) || expected(r, *token == '\n' ? "the end of the line" : token);
}

static void skip_lines(Reader *r) {
    while (take(r, "\n"))
        continue;
}

static int64_t read_integer(Reader *r) {
    char *end = NULL;
    int64_t number = peek(r) == '-' ? strtoll(r->next, &end, 10) : 0;
    if (isdigit((unsigned char)peek(r)))
        number = (int64_t)strtoull(r->next, &end, 10);
    if (!end || end == r->next)
        return expected(r, "an integer");
    r->next = end;
    return number;
}

static int read_index(Reader *r, int limit, const char *what) {
    int64_t number = read_integer(r);
    return number >= 0 && number < limit ? (int)number : expected(r, what);
}

static double read_real(Reader *r) {
    char *end = NULL;
    double number = peek(r) ? strtod(r->next, &end) : 0;
    if (!end || end == r->next)
        return expected(r, "a number");
    r->next = end;
    return number;
}

static Number read_number(Reader *r, DType dtype) {
    Number number = {0};
    if (dtype_is(dtype, FAMILY_FLOAT))
        number.real = read_real(r);
    else
        number.integer = read_integer(r);
    Number stored = {0};
    element_set(dtype, &stored, 0, number);
    return element_get(dtype, &stored, 0);
}

static Dim read_dim(Reader *r) {
    if (peek(r) != 's')
        return dim_clamp(read_integer(r));
    r->next++;
    int index = read_index(r, r->unit->sizes.count, "a declared size");
    return r->failed ? 0 : size_dim(index);
}

static const char *read_string(Reader *r) {
    char *string = expect(r, "\"") ? allocate(r, strcspn(r->next, "\n") + 1, 1) : NULL;
    for (char *out = string; out && *r->next && !strchr("\"\n", *r->next); out++) {
        if (strncmp(r->next, "\\u00", 4) == 0 && isxdigit((unsigned char)r->next[4]) &&
            isxdigit((unsigned char)r->next[5])) {
            *out = (char)strtol((char[]){r->next[4], r->next[5], '\0'}, NULL, 16);
            r->next += 6;
            continue;
        }
        r->next += r->next[0] == '\\' && r->next[1];
        *out = *r->next++;
    }
    return expect(r, "\"") ? string : "";
}

/* Steps through a list: `for (int i = 0; more(r, i, limit); i++)`. */
static bool more(Reader *r, int64_t index, int64_t limit) {
    if ((index == 0 && !expect(r, "[")) || take(r, "]"))
        return false;
    return index < limit ? index == 0 || expect(r, ",") : expected(r, "]");
}

static DType read_dtype(Reader *r) {
    for (DType dtype = DTYPE_F32; dtype < DTYPE_END; dtype++)
        if (dtype_size(dtype) > 0 && take(r, dtype_short_name(dtype)))
            return dtype;
    return (DType)expected(r, "an element type");
}

static Type read_type(Reader *r) {
    Type type = {.dtype = read_dtype(r)};
    while (more(r, type.shape.rank, MAX_RANK))
        type.shape.dim[type.shape.rank++] = read_dim(r);
    return type;
}

static Fn read_function(Reader *r) {
    for (Fn fn = FN_NONE; fn < FN_END; fn++)
        if (take(r, fn_info(fn)->name))
            return fn;
    return (Fn)expected(r, "a scalar function");
}

/* A node as it is read. */
typedef struct {
    Op op;
    Attrs attrs;
    Value *inputs[MAX_OPERANDS];
    int input_count;
    int labels[MAX_OPERANDS];
    Type types[MAX_OPERANDS];
    int label_count, type_count;
    const char *data; /* where a constant's elements stand, to be read once the type is known */
    const char *name; /* of a parameter */
} Line;

static void read_instruction(Reader *r, Instruction *instruction, const DType *registers, int count,
                             bool plain) {
    instruction->fn = read_function(r);
    const FnInfo *info = fn_info(instruction->fn);
    if (info->typing == TYPING_CONVERT && expect(r, "."))
        instruction->dtype = read_dtype(r);
    if (!plain && expect(r, "(") && instruction->fn == FN_CONSTANT)
        instruction->constant = read_number(r, instruction->dtype);
    DType arguments[MAX_FN_ARGUMENTS] = {DTYPE_NONE};
    for (int a = 0; a < info->arguments; a++) {
        instruction->argument[a] = a;
        if (!plain && (a == 0 || expect(r, ",")) && expect(r, "$"))
            instruction->argument[a] = read_index(r, count, "a register that is set");
        arguments[a] = registers[instruction->argument[a]];
    }
    if ((plain || expect(r, ")")) && !r->failed)
        r->failed = !fn_result_type(instruction->fn, arguments, &instruction->dtype, r->error);
}

static Program read_program(Reader *r, const Line *line) {
    DType registers[MAX_OPERANDS + MAX_INSTRUCTIONS] = {DTYPE_NONE};
    for (int i = 0; i < line->input_count; i++)
        registers[i] = line->inputs[i] ? dtype_of(line->inputs[i]) : DTYPE_NONE;
    Instruction *code = allocate(r, MAX_INSTRUCTIONS, sizeof *code);
    bool plain = !take(r, "{");
    int length = 0;
    while (code && !r->failed && (plain ? length == 0 : !take(r, "}"))) {
        int count = line->input_count + length;
        if (length == MAX_INSTRUCTIONS ||
            (!plain && !(expect(r, "$") && read_integer(r) == count && expect(r, "=")))) {
            expected(r, "the next register");
            break;
        }
        read_instruction(r, &code[length], registers, count, plain);
        registers[count] = code[length++].dtype;
    }
    return (Program){length, code};
}

static int read_choice(Reader *r, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (take(r, choices[i]))
            return i;
    return expected(r, choices[0]);
}

static Graph *read_block(Reader *r);

static void read_entry(Reader *r, Line *line, const Field *field, void *entry) {
    switch (field->kind) {
    case FIELD_BOOL:
        *(bool *)entry = read_choice(r, (const char *const[]){"false", "true", NULL});
        break;
    case FIELD_INT:
        *(int *)entry = (int)read_integer(r);
        break;
    case FIELD_INT64:
        *(int64_t *)entry = read_integer(r);
        break;
    case FIELD_DIM:
        *(Dim *)entry = read_dim(r);
        break;
    case FIELD_FLOAT:
        *(float *)entry = (float)read_real(r);
        break;
    case FIELD_ENUM:
        *(int *)entry = read_choice(r, field->choices);
        break;
    case FIELD_AXES:
        for (int i = 0; more(r, i, MAX_RANK); i++)
            *(uint32_t *)entry |= 1U << read_index(r, MAX_RANK, "an axis");
        break;
    case FIELD_FN:
        *(Fn *)entry = read_function(r);
        break;
    case FIELD_DATA:
        line->data = r->next;
        r->next += strcspn(r->next, "]\n");
        expect(r, "]");
        break;
    case FIELD_PARAMETER:
        line->name = read_string(r);
        break;
    case FIELD_PROGRAM:
        line->attrs.program = read_program(r, line);
        break;
    case FIELD_HOST_FUNCTION:
        expected(r, "an operator that has no function on the host");
        break;
    case FIELD_GRAPH:
        *(Graph **)entry = read_block(r);
        break;
    }
}

static bool read_field(Reader *r, Line *line) {
    static const int capacities[] = {[LENGTH_PAIR] = 2,
                                     [LENGTH_RANK] = MAX_RANK,
                                     [LENGTH_WINDOW] = MAX_SPATIAL_RANK,
                                     [LENGTH_ELEMENTS] = MAX_RANK};
    const Field *field = op_descriptor(line->op)->fields;
    while (field && field->name && !take(r, field->name))
        field++;
    if (!field || !field->name || !expect(r, "="))
        return false;
    char *entries = (char *)&line->attrs + field->offset;
    if (field->length == LENGTH_SINGLE)
        read_entry(r, line, field, entries);
    for (int i = 0; field->length != LENGTH_SINGLE && more(r, i, capacities[field->length]); i++)
        read_entry(r, line, field, entries + (size_t)i * field_entry_size(field));
    return true;
}

static int read_values(Block *block, Value **values) {
    Reader *r = block->reader;
    int count = 0;
    for (bool again = peek(r) == '%'; again && count < MAX_OPERANDS; again = take(r, ",")) {
        Value *value = NULL;
        if (!take(r, "_") && expect(r, "%")) {
            int label = read_index(r, block->label_count, "a value that is defined");
            value = r->failed ? NULL : block->labels[label];
            if (!value)
                expected(r, "a value that is defined");
        }
        values[count++] = value;
    }
    return count;
}

/* The text form holds no weights: a parameter is all zeros. */
static void complete_source(Reader *r, Line *line) {
    const Type *type = &line->types[0];
    if (r->failed || !shape_check(&type->shape, r->error) || !shape_is_static(&type->shape)) {
        expected(r, "a static shape");
        return;
    }
    int64_t count = shape_elements(&type->shape);
    void *data = allocate(r, (size_t)count, dtype_size(type->dtype));
    Parameter *parameter = allocate(r, 1, sizeof *parameter);
    if (!data || !parameter)
        return;
    if (line->op == OP_PARAMETER) {
        *parameter = (Parameter){line->name ? line->name : "", {type->dtype, type->shape, data}};
        line->attrs.parameter = parameter;
        return;
    }
    line->attrs.data = data;
    const char *resume = r->next;
    r->next = line->data ? line->data : "[]";
    int64_t found = 0;
    for (; more(r, found, count); found++)
        element_set(type->dtype, data, found, read_number(r, type->dtype));
    if (found < count)
        expected(r, "all of the constant's elements");
    r->next = resume;
}

static void complete_attrs(Reader *r, Line *line) {
    if (op_descriptor(line->op)->flags & OP_IS_SHAPED)
        line->attrs.shape = line->types[0].shape;
    if (line->op == OP_INPUT || line->op == OP_CONSTANT || is_integer_contraction(line->op))
        line->attrs.dtype = line->types[0].dtype;
    if (line->op == OP_CONSTANT || line->op == OP_PARAMETER)
        complete_source(r, line);
    if (is_control(line->op) && line->type_count > 0) {
        Shape *results = allocate(r, MAX_OPERANDS, sizeof *results);
        for (int i = 0; results && i < line->type_count; i++)
            results[i] = line->types[i].shape;
        line->attrs.results = results;
    }
}

static void define_label(Block *block, int label, Value *value) {
    while (block->label_count <= label) {
        if (!arena_grow(&block->reader->unit->arena, &block->labels, block->label_count,
                        &block->label_capacity, sizeof(Value *))) {
            b_fail_memory(&block->b);
            return;
        }
        block->labels[block->label_count++] = NULL;
    }
    block->labels[label] = value;
}

static void add_node(Block *block, const Line *line) {
    Builder *b = &block->b;
    Node *node = b_node(b, line->op, &line->attrs, line->inputs, line->input_count);
    if (line->label_count != node->output_count || line->type_count > node->output_count)
        b_fail(b, STATUS_BAD_MODEL, "the node has %d outputs", node->output_count);
    for (int i = 0; i < node->output_count && !b->failed; i++) {
        const Type *type = &node->outputs[i].type;
        if (i < line->type_count && (type->dtype != line->types[i].dtype ||
                                     !shape_equal(&type->shape, &line->types[i].shape)))
            b_fail(b, STATUS_BAD_MODEL, "output %d is %s%s", i, dtype_short_name(type->dtype),
                   shape_text(&type->shape).text);
        define_label(block, line->labels[i], &node->outputs[i]);
    }
    block->reader->failed = b->failed;
}

static void read_node(Block *block) {
    Reader *r = block->reader;
    Line line = {.op = OP_INPUT};
    while (line.label_count < MAX_OPERANDS && take(r, "%")) {
        line.labels[line.label_count++] = read_index(r, MAX_LABEL, "a smaller label");
        if (!take(r, ","))
            expect(r, "=");
    }
    while (line.op < OP_END && !take(r, op_name(line.op)))
        line.op++;
    if (line.op == OP_END) {
        expected(r, "a core operator");
        return;
    }
    line.input_count = read_values(block, line.inputs);
    while (read_field(r, &line))
        continue;
    for (bool again = take(r, ":"); again && line.type_count < MAX_OPERANDS; again = take(r, ","))
        line.types[line.type_count++] = read_type(r);
    block->b.device = take(r, "@") ? read_index(r, MAX_DEVICES, "a device") : HOST;
    block->b.state = STATE_LOCAL;
    while (block->b.state > STATE_REPLICATED && !take(r, state_name(block->b.state)))
        block->b.state--;
    complete_attrs(r, &line);
    if (peek(r) == '\n')
        add_node(block, &line);
    expect(r, "\n");
}

static Graph *read_block(Reader *r) {
    Block block = {.reader = r};
    if (++r->nesting > MAX_NESTING)
        expected(r, "fewer nested graphs");
    if (!expect(r, "{"))
        return NULL;
    builder_start(&block.b, r->unit, r->error);
    r->failed = block.b.failed;
    for (skip_lines(r); !r->failed && !take(r, "return"); skip_lines(r)) {
        if (take(r, "fail")) {
            block.b.graph->failure = read_string(r);
            break;
        }
        read_node(&block);
    }
    Value *outputs[MAX_OPERANDS];
    int count = read_values(&block, outputs);
    for (int i = 0; i < count && (outputs[i] || expected(r, "a value")); i++)
        b_output(&block.b, outputs[i]);
    skip_lines(r);
    r->nesting--;
    Graph *graph = expect(r, "}") ? builder_finish(&block.b) : NULL;
    r->failed = !graph;
    return graph;
}

static void read_size(Reader *r) {
    Sizes *sizes = &r->unit->sizes;
    r->next++;
    if (read_integer(r) != sizes->count || !expect(r, "="))
        expected(r, "the next size");
    Size size = {SIZE_LEAF};
    while (size.kind < SIZE_BROADCAST && !take(r, size_kind_name(size.kind)))
        size.kind++;
    if (size.kind == SIZE_BROADCAST)
        expect(r, size_kind_name(size.kind));
    if (size.kind != SIZE_LEAF) {
        size.a = read_dim(r);
        size.b = expect(r, ",") ? read_dim(r) : 0;
    }
    size.natural = take(r, "natural");
    Dim dim = dim_leaf(sizes, false);
    if (!sizes->failed)
        sizes->items[size_index(dim)] = size;
}

Graph *graph_parse(Unit *unit, const char *text, Error *error) {
    Reader r = {text, text, unit, error};
    for (skip_lines(&r); peek(&r) == 's'; skip_lines(&r))
        read_size(&r);
    Graph *graph = expect(&r, "graph") ? read_block(&r) : NULL;
    skip_lines(&r);
    if (peek(&r))
        expected(&r, "the end");
    if (!r.failed)
        return graph;
    int line = 1;
    for (const char *c = r.start; c < r.next; c++)
        line += *c == '\n';
    error_prefix(error, "line %d", line);
    return NULL;
}

/* Maps of one shape whose results are read only by each other become one program, so that their
 * elements pass through memory once. Groups grow backwards from their last map. */
#include "passes/given_stages.h"
#include "passes/match.h"
#include "passes/rewrite.h"

typedef struct {
    const Node *members[MAX_INSTRUCTIONS]; /* the last map first */
    int member_count;
    int instruction_count; /* an upper bound */
    const Value *inputs[MAX_MAP_INPUTS];
    int input_count;
} Group;

typedef struct {
    Rewriter rw;
    Group **groups;  /* by node: the group that it belongs to */
    Group **readers; /* by value: the group that reads it */
    int *reads;      /* by value: how often that group does */
} Fuser;

static int find_input(const Group *group, const Value *value) {
    for (int i = 0; i < group->input_count; i++)
        if (group->inputs[i] == value)
            return i;
    return -1;
}

/* Single constants become instructions, unless the map would be left without an input. */
static bool is_immediate(const Node *map, int input) {
    bool has_other = false;
    for (int i = 0; i < map->input_count; i++)
        has_other = has_other || !is_single_constant(map->inputs[i]);
    return has_other && is_single_constant(map->inputs[input]);
}

/* Leaves the group as it is if the map does not fit. */
static bool add_member(Group *group, const Node *map) {
    Group grown = *group;
    int own = find_input(&grown, map->outputs);
    if (own >= 0)
        grown.inputs[own] = grown.inputs[--grown.input_count];
    grown.instruction_count += map->attrs.program.length;
    for (int i = 0; i < map->input_count; i++) {
        if (is_immediate(map, i))
            grown.instruction_count++;
        else if (find_input(&grown, map->inputs[i]) >= 0)
            continue;
        else if (grown.input_count < MAX_MAP_INPUTS)
            grown.inputs[grown.input_count++] = map->inputs[i];
        else
            return false;
    }
    if (grown.instruction_count > MAX_INSTRUCTIONS)
        return false;
    grown.members[grown.member_count++] = map;
    *group = grown;
    return true;
}

static bool belongs_elsewhere(const Fuser *fuser, const Group *group, const Node *map) {
    for (int i = 0; i < group->member_count; i++)
        if (stages_part(fuser->rw.options->given, group->members[i], map))
            return true;
    return false;
}

static Group *choose_group(Fuser *fuser, const Node *map) {
    const Value *result = map->outputs;
    Group *group = fuser->readers[result->id];
    if (group && fuser->reads[result->id] == result->uses &&
        same_shape(result, group->members[0]->outputs) && !belongs_elsewhere(fuser, group, map) &&
        add_member(group, map))
        return group;
    group = REWRITER_NEW(&fuser->rw, Group, 1);
    return group && add_member(group, map) ? group : NULL;
}

/* Formulas for a run-time size depend on the order in which shapes are broadcast, and later nodes
 * rely on the result's. So only maps whose inputs agree along each axis are joined. */
static bool has_plain_broadcast(const Node *map) {
    for (int i = 0; i < map->input_count; i++)
        for (int axis = 0; axis < rank_of(map->outputs); axis++)
            if (dim_of(map->inputs[i], axis) != 1 &&
                dim_of(map->inputs[i], axis) != dim_of(map->outputs, axis))
                return false;
    return true;
}

static void form_groups(Fuser *fuser) {
    const Graph *graph = fuser->rw.old;
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const Node *node = graph->nodes[i];
        bool joins = node->op == OP_MAP && !node->outputs->frozen && has_plain_broadcast(node);
        Group *group = joins ? choose_group(fuser, node) : NULL;
        fuser->groups[i] = group;
        for (int j = 0; group && j < node->input_count; j++) {
            int id = node->inputs[j]->id;
            fuser->reads[id] = fuser->readers[id] == group ? fuser->reads[id] + 1 : 1;
            fuser->readers[id] = group;
        }
    }
}

typedef struct {
    const Group *group;
    Instruction *code;
    int length;
    int results[MAX_INSTRUCTIONS]; /* by member: the register that holds it */
} Assembly;

static int emit(Assembly *assembly, Instruction instruction) {
    assembly->code[assembly->length] = instruction;
    return assembly->group->input_count + assembly->length++;
}

static int register_of(Assembly *assembly, const Node *map, int input) {
    const Value *value = map->inputs[input];
    DType dtype = dtype_of(value);
    if (is_immediate(map, input))
        return emit(assembly, (Instruction){FN_CONSTANT, dtype,
                                            .constant = element_get(dtype, value->data, 0)});
    for (int i = 0; i < assembly->group->member_count; i++)
        if (assembly->group->members[i]->outputs == value)
            return assembly->results[i];
    return find_input(assembly->group, value);
}

static void emit_member(Assembly *assembly, int member) {
    const Node *map = assembly->group->members[member];
    int registers[MAX_MAP_INPUTS + MAX_INSTRUCTIONS] = {0};
    int count = 0;
    for (; count < map->input_count; count++)
        registers[count] = register_of(assembly, map, count);
    for (int i = 0; i < map->attrs.program.length; i++) {
        Instruction instruction = map->attrs.program.code[i];
        for (int a = 0; a < fn_info(instruction.fn)->arguments; a++)
            instruction.argument[a] = registers[instruction.argument[a]];
        assembly->results[member] = registers[count++] = emit(assembly, instruction);
    }
}

static void emit_group(Rewriter *rw, const Group *group) {
    Builder *b = &rw->b;
    Assembly assembly = {group,
                         b_allocate(b, (size_t)group->instruction_count, sizeof(Instruction))};
    if (!assembly.code)
        return;
    rewriter_enter(rw, group->members[0]);
    b->origins = (Origins){0};
    for (int member = group->member_count - 1; member >= 0; member--) {
        emit_member(&assembly, member);
        credit_last(rw, group->members[member]);
    }
    Value *inputs[MAX_MAP_INPUTS];
    for (int i = 0; i < group->input_count; i++)
        inputs[i] = new_value(rw, group->inputs[i]);
    const Value *result = group->members[0]->outputs;
    Attrs attrs = {.program = {assembly.length, assembly.code}};
    rw->values[result->id] = b_op(b, OP_MAP, &attrs, inputs, group->input_count);
    rw->values[result->id]->name = result->name;
}

Graph *fuse_maps(const Graph *graph, const PassOptions *options, Error *error) {
    Fuser fuser;
    Rewriter *rw = &fuser.rw;
    rewriter_start(rw, graph, options, fuse_maps, error);
    fuser.groups = REWRITER_NEW(rw, Group *, graph->node_count);
    fuser.readers = REWRITER_NEW(rw, Group *, graph->value_count);
    fuser.reads = REWRITER_NEW(rw, int, graph->value_count);
    if (!rw->b.failed)
        form_groups(&fuser);
    for (int i = 0; i < graph->node_count && !rw->b.failed; i++) {
        const Group *group = fuser.groups[i];
        if (!group)
            rewrite_node(rw, graph->nodes[i], NULL);
        else if (group->members[0] == graph->nodes[i])
            emit_group(rw, group);
    }
    rewriter_add_outputs(rw);
    return rewriter_finish(rw);
}

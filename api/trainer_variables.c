/* Which initializers training changes, and the variables for them. */
#include "api/trainer.h"
#include "api/weight_grid.h"

#include <math.h>

enum { NORM_MEAN = 3, NORM_VARIANCE = 4 };

static Variable *new_variable(weft_trainer *trainer, const char *name, Tensor initial,
                              Variable *leader) {
    Variable *variable = name ? ARENA_NEW(&trainer->arena, Variable, 1) : NULL;
    if (!variable)
        return NULL;
    *variable = (Variable){{name, initial}, .leader = leader ? leader : variable};
    variable->leader->group_bytes +=
        (size_t)round_up((int64_t)tensor_bytes(&initial) + 1, BUFFER_ALIGNMENT);
    return variable;
}

/* Zeros like the leader. */
static Variable *new_follower(weft_trainer *trainer, Variable *leader, const char *suffix) {
    Tensor zeros = {leader->initial.tensor.dtype, leader->initial.tensor.shape};
    const char *name = arena_format(&trainer->arena, "%s:%s", leader->initial.name, suffix);
    return new_variable(trainer, name, zeros, leader);
}

/* It takes `own_initial`. */
static bool publish(weft_trainer *trainer, Variable *variable, weft_role role, void *own_initial) {
    if (!variable || !arena_grow(&trainer->arena, &trainer->tensors, trainer->tensor_count,
                                 &trainer->tensor_capacity, sizeof(TrainerTensor))) {
        buffer_free(own_initial);
        return false;
    }
    trainer->tensors[trainer->tensor_count++] = (TrainerTensor){variable, role, own_initial};
    return true;
}

/* ---- Initial values ---- */

/* Calibration takes every channel's largest weight to the largest integer, so a symmetric weight
 * that stays within ±7 was meant to. */
static int find_highest(const Tensor *real, const WeightGrid *grid) {
    if (!grid->zeros || grid->zeros->dtype != DTYPE_I8)
        return 0;
    double largest = 0;
    for (int64_t i = 0, count = shape_elements(&real->shape); i < count; i++) {
        if (grid_zero(grid, i) != 0)
            return 0;
        largest =
            fmax(largest, fabs(element_real(real->dtype, real->data, i) / grid_scale(grid, i)));
    }
    for (int highest = 1; highest < INT8_MAX; highest = 2 * highest + 1)
        if (nearbyint(largest) == highest)
            return highest;
    return 0;
}

/* Floats of 16 bits are too coarse for small updates, and integers are trained as what they stand
 * for. */
static Variable *add_leader(weft_trainer *trainer, const Value *value, weft_role role) {
    Trainee *trainee = &trainer->training.trainees[value->id];
    const Tensor *stored = source_constant(value);
    trainee->quantizer = find_weight_quantizer(trainer->training.graph, value);
    WeightGrid grid = trainee->quantizer ? weight_grid(trainee->quantizer) : (WeightGrid){0};
    bool is_integer = !dtype_is(stored->dtype, FAMILY_FLOAT) && trainee->quantizer;
    Tensor initial = *stored;
    void *widened = NULL;
    if (stored->dtype != DTYPE_F32 && stored->dtype != DTYPE_F64) {
        initial.dtype = DTYPE_F32;
        initial.data = widened = buffer_allocate(tensor_bytes(&initial) + 1);
        if (!widened)
            return NULL;
    }
    for (int64_t i = 0, count = shape_elements(&stored->shape); widened && i < count; i++) {
        double x = element_real(stored->dtype, stored->data, i);
        element_set_real(DTYPE_F32, widened, i,
                         is_integer ? (x - grid_zero(&grid, i)) * grid_scale(&grid, i) : x);
    }
    trainee->highest = trainee->quantizer ? find_highest(&initial, &grid) : 0;
    trainee->variable = new_variable(trainer, value->name, initial, NULL);
    return publish(trainer, trainee->variable, role, widened) ? trainee->variable : NULL;
}

static bool add_weight(weft_trainer *trainer, const Value *value, bool is_scale) {
    Variable *weight = add_leader(trainer, value, WEFT_ROLE_WEIGHT);
    if (!weight)
        return false;
    const Optimizer *optimizer = &trainer->optimizer;
    bool accumulates = trainer->schedule.accumulate > 1;
    TrainedWeight trained = {weight, new_follower(trainer, weight, "gradient"),
                             .is_scale = is_scale};
    weight->gradient = accumulates ? new_follower(trainer, weight, "latest") : trained.sum;
    bool ok = weight->gradient && publish(trainer, trained.sum, WEFT_ROLE_GRADIENT, NULL);
    if (ok && (optimizer->kind != OPTIMIZER_SGD || optimizer->momentum > 0)) {
        trained.momentum = new_follower(trainer, weight, "momentum");
        ok = publish(trainer, trained.momentum, WEFT_ROLE_STATE, NULL);
    }
    if (ok && optimizer->kind != OPTIMIZER_SGD) {
        trained.variance = new_follower(trainer, weight, "variance");
        ok = publish(trainer, trained.variance, WEFT_ROLE_STATE, NULL);
    }
    trainer->trained[trainer->weight_count] = weight;
    trainer->weights[trainer->weight_count++] = trained;
    return ok;
}

/* The last of its readers, provided that each normalizes by the batch and has it as this input. */
static const Node *find_last_norm(const Training *training, const Value *statistic, int input) {
    int left = source_constant(statistic) ? statistic->uses : 0;
    for (int n = 0; left > 0 && n < training->graph->node_count; n++) {
        const Node *node = training->graph->nodes[n];
        if (source_input(node, input) == statistic &&
            normalizes_by_batch(node, training->norm_mode) && --left == 0)
            return node;
    }
    return NULL;
}

/* One that has other readers too would be torn between them, and stays as it is. */
static bool add_statistics(weft_trainer *trainer, const Node *norm) {
    for (int i = NORM_MEAN; i <= NORM_VARIANCE; i++) {
        const Value *value = norm->inputs[i];
        if (find_last_norm(&trainer->training, value, i) != norm)
            continue;
        Trainee *trainee = &trainer->training.trainees[value->id];
        Variable *statistic = add_leader(trainer, value, WEFT_ROLE_STATISTIC);
        trainee->next = statistic ? new_follower(trainer, statistic, "next") : NULL;
        trainee->last_norm = norm;
        if (!trainee->next)
            return false;
    }
    return true;
}

/* ---- The choice ---- */

static bool can_be_trained(const Graph *graph, const Value *value) {
    const Tensor *tensor = source_constant(value);
    return tensor && value->uses > 0 &&
           (dtype_is(tensor->dtype, FAMILY_FLOAT) || find_weight_quantizer(graph, value));
}

static bool check_patterns(const Graph *graph, const char *key, Patterns patterns, Error *error) {
    for (int i = 0; i < patterns.count; i++) {
        const char *example = "";
        bool found = false;
        for (int n = graph->node_count - 1; n >= 0 && !found; n--) {
            const Value *value = graph->nodes[n]->outputs;
            if (graph->nodes[n]->op != OP_PARAMETER || !can_be_trained(graph, value))
                continue;
            found = patterns_match((Patterns){patterns.items + i, 1}, value->name);
            example = value->name;
        }
        if (!found)
            return FAIL(
                error, STATUS_BAD_ARGUMENT,
                "%s: the pattern \"%s\" matches the whole name of no initializer that can be "
                "trained; the first is \"%s\"",
                key, patterns.items[i], example);
    }
    return true;
}

static bool is_chosen(const weft_trainer *trainer, const Value *value, ParameterUse use) {
    bool by_default = use == USE_WEIGHT || (use == USE_SCALE && trainer->learns_scales);
    return (by_default ||
            (use != USE_STATISTIC && patterns_match(trainer->trained_names, value->name))) &&
           !patterns_match(trainer->frozen_names, value->name) &&
           can_be_trained(trainer->training.graph, value);
}

static bool add_variables(weft_trainer *trainer, const ParameterUse *uses) {
    const Graph *graph = trainer->training.graph;
    bool ok = true;
    for (int n = 0; ok && n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        if (node->op == OP_PARAMETER && is_chosen(trainer, node->outputs, uses[node->outputs->id]))
            ok = add_weight(trainer, node->outputs, uses[node->outputs->id] == USE_SCALE);
        else if (normalizes_by_batch(node, trainer->training.norm_mode))
            ok = add_statistics(trainer, node);
    }
    trainer->tensors_by_name.arena = &trainer->arena;
    for (int i = 0; ok && i < trainer->tensor_count; i++)
        ok = name_set(&trainer->tensors_by_name, trainer->tensors[i].variable->initial.name,
                      &trainer->tensors[i]);
    Tensor key = {DTYPE_I64, SHAPE(COUNT_OF(trainer->random_key)), trainer->random_key};
    trainer->training.random_key = new_variable(trainer, "the random key", key, NULL);
    for (int i = 0; ok && i < trainer->weight_count; i++)
        trainer->trained[i]->gradient->adds_parts = trainer->training.loss.kind == LOSS_EXTERNAL;
    if (trainer->training.random_key)
        trainer->training.random_key->is_random_key = true;
    return ok && trainer->training.random_key;
}

bool create_variables(weft_trainer *trainer, Error *error) {
    const Graph *graph = trainer->training.graph;
    Arena *arena = &trainer->arena;
    ParameterUse *uses = ARENA_NEW(arena, ParameterUse, graph->value_count);
    trainer->training.trainees = ARENA_NEW(arena, Trainee, graph->value_count);
    trainer->weights = ARENA_NEW(arena, TrainedWeight, graph->node_count);
    trainer->trained = ARENA_NEW(arena, Variable *, graph->node_count);
    trainer->squares = ARENA_NEW(arena, Tensor, graph->node_count);
    if (!uses || !trainer->squares || !trainer->training.trainees || !trainer->weights ||
        !trainer->trained)
        return FAIL_MEMORY(error);
    return check_patterns(graph, "train", trainer->trained_names, error) &&
           check_patterns(graph, "freeze", trainer->frozen_names, error) &&
           find_parameter_uses(graph, uses, error) &&
           (add_variables(trainer, uses) || FAIL_MEMORY(error)) &&
           (trainer->weight_count > 0 || FAIL(error, STATUS_BAD_MODEL,
                                              "%s: there is nothing to train: no initializer that "
                                              "is not frozen serves as a weight; "
                                              "the option train names others",
                                              trainer->model->model->path));
}

/* ---- What the user may not expect ---- */

static bool loses_statistics(const Training *training, const Node *node) {
    bool loses = false;
    for (int i = NORM_MEAN; i <= NORM_VARIANCE && normalizes_by_batch(node, training->norm_mode);
         i++)
        loses |= node->inputs[i] && !training->trainees[node->inputs[i]->id].next;
    return loses;
}

static bool renames_shared_weight(const Training *training, const Node *node) {
    const Value *weight = source_is(node, "Identity") ? source_input(node, 0) : NULL;
    return weight && weight->uses > 1 && training->trainees[weight->id].variable;
}

/* Gives the first, and counts them. */
static const Node *find_nodes(const Training *training,
                              bool (*matches)(const Training *, const Node *), int *count) {
    const Node *first = NULL;
    *count = 0;
    for (int n = training->graph->node_count - 1; n >= 0; n--) {
        if (matches(training, training->graph->nodes[n])) {
            first = training->graph->nodes[n];
            ++*count;
        }
    }
    return first;
}

void write_variable_notes(const weft_trainer *trainer, Text *text) {
    int count = 0;
    const Node *node = find_nodes(&trainer->training, renames_shared_weight, &count);
    if (node)
        text_format(text,
                    "%d Identity node%s a trained tensor a second name, as exporters do with equal "
                    "ones: \"%s\" is trained as one with \"%s\"\n",
                    count, count == 1 ? " gives" : "s give", node->outputs->name,
                    node->inputs[0]->name);
    node = find_nodes(&trainer->training, loses_statistics, &count);
    if (node)
        text_format(
            text,
            "the stored statistics of %d batch norm node%s stay as they are, since they are "
            "computed or have other readers; the first is \"%s\"\n",
            count, count == 1 ? "" : "s", node->attrs.source->name);
}

TrainerTensor *find_trainer_tensor(const weft_trainer *trainer, const char *name, Error *error) {
    TrainerTensor *tensor =
        name ? (TrainerTensor *)name_find(&trainer->tensors_by_name, name) : NULL;
    if (!tensor)
        error_set(error, STATUS_BAD_ARGUMENT,
                  "training changes no tensor \"%s\"; the first is \"%s\"", name ? name : "",
                  trainer->tensors->variable->initial.name);
    return tensor;
}

const char *weft_trainer_tensor_name(const weft_trainer *trainer, size_t index, weft_role *role) {
    if (!trainer || index >= (size_t)trainer->tensor_count)
        return NULL;
    if (role)
        *role = trainer->tensors[index].role;
    return trainer->tensors[index].variable->initial.name;
}

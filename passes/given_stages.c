#include "passes/given_stages.h"

#include "graph/source.h"

#include <math.h>
#include <stdlib.h>

static int compare_numbers(const void *left, const void *right) {
    int a = *(const int *)left, b = *(const int *)right;
    return (a > b) - (a < b);
}

bool find_given_stages(const Graph *graph, GivenStages *given, Arena *arena) {
    int *numbers = given->numbers = ARENA_NEW(arena, int, graph->node_count);
    if (!numbers)
        return false;
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        numbers[n] = node->op == OP_SOURCE
                         ? annotated_stage(node->attrs.source, given->configuration)
                         : NO_STAGE;
    }
    qsort(numbers, (size_t)graph->node_count, sizeof *numbers, compare_numbers);
    int count = 0;
    for (int n = 0; n < graph->node_count; n++)
        if (numbers[n] != NO_STAGE && (count == 0 || numbers[n] != numbers[count - 1]))
            numbers[count++] = numbers[n];
    given->number_count = count;
    given->stage_count = (int)min_int(count, given->device_count);
    return true;
}

/* A number that only a node in a branch has counts as none. */
static int stage_of_source(const GivenStages *given, const SourceNode *source) {
    int number = annotated_stage(source, given->configuration);
    const int *found = bsearch(&number, given->numbers, (size_t)given->number_count, sizeof number,
                               compare_numbers);
    return found ? (int)((found - given->numbers) * given->stage_count / given->number_count)
                 : NO_STAGE;
}

/* What was folded into a layer follows the layer. */
static int given_stage(const GivenStages *given, const Node *node) {
    const SourceNode *principal = principal_origin(node->origins);
    int stage = principal ? stage_of_source(given, principal) : NO_STAGE;
    for (int i = 0; stage == NO_STAGE && i < node->origins.count; i++)
        stage = stage_of_source(given, node->origins.nodes[i]);
    return stage;
}

bool stages_part(const GivenStages *given, const Node *a, const Node *b) {
    if (!given)
        return false;
    int first = given_stage(given, a), second = given_stage(given, b);
    return first != NO_STAGE && second != NO_STAGE && first != second;
}

/* While a node waits for its readers, its entry holds their first stage so far in this form, which
 * is its own inverse and lies below NO_STAGE. */
static int tentative(int stage) {
    return NO_STAGE - 1 - stage;
}

void infer_stages(const Graph *graph, int *stages) {
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        int last = NO_STAGE;
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i])
                last = (int)max_int(last, stages[node->inputs[i]->node->id]);
        stages[n] = stages[n] == NO_STAGE ? last : stages[n];
    }
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const Node *node = graph->nodes[n];
        if (stages[n] < 0)
            stages[n] = stages[n] == NO_STAGE ? 0 : tentative(stages[n]);
        for (int i = 0; i < node->input_count; i++) {
            int *maker = node->inputs[i] ? &stages[node->inputs[i]->node->id] : NULL;
            if (maker && (*maker == NO_STAGE || (*maker < 0 && stages[n] < tentative(*maker))))
                *maker = tentative(stages[n]);
        }
    }
}

static bool does_work(const Node *node) {
    return node->device != HOST && !is_frozen(node) && !is_move(node);
}

static void describe_stages(const Graph *graph, const int *by_node, Assignment *assignment) {
    Stage *stages = assignment->stages;
    double all_work = 0;
    for (int stage = 0; stage < assignment->stage_count; stage++)
        stages[stage] = (Stage){0};
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        Stage *stage = &stages[by_node[n]];
        if (!does_work(node))
            continue;
        stage->begins_with =
            stage->begins_with ? stage->begins_with : principal_origin(node->origins);
        stage->share += node_cost(node);
        all_work += node_cost(node);
    }
    for (int stage = 0; stage < assignment->stage_count; stage++)
        stages[stage].share /= fmax(all_work, 1);
}

void follow_given_stages(const Graph *graph, const GivenStages *given, Assignment *assignment,
                         int *homes) {
    for (int n = 0; n < graph->node_count; n++)
        homes[n] = does_work(graph->nodes[n]) ? given_stage(given, graph->nodes[n]) : NO_STAGE;
    infer_stages(graph, homes);
    describe_stages(graph, homes, assignment);
    for (int n = 0; n < graph->node_count; n++) {
        int piece = graph->nodes[n]->device, stage = homes[n];
        int copies = (int)divide_up(given->device_count - stage, given->stage_count);
        homes[n] = piece == HOST ? HOST : stage + piece % copies * given->stage_count;
    }
}

/* From a user's source graph to those that training runs (docs/training.md). */
#ifndef WEFT_PASSES_TRAINING_H
#define WEFT_PASSES_TRAINING_H

#include "graph/variable.h"
#include "passes/quantize.h"

/* ---- trainable.c ---- */

typedef enum {
    USE_OTHER, /* a constant */
    USE_WEIGHT,
    USE_SCALE,     /* of a Q/DQ pair */
    USE_STATISTIC, /* of batch norm */
} ParameterUse;

/* Fills an entry for each value; only parameters get another use than USE_OTHER. */
bool find_parameter_uses(const Graph *graph, ParameterUse *uses, Error *error);

/* The node that quantizes the parameter or, if that holds integers, dequantizes it; provided that
 * its scale and zero point are parameters too, one for the whole or for each channel. Else null. */
const Node *find_weight_quantizer(const Graph *graph, const Value *parameter);

/* ---- training_graph.c ---- */

typedef enum { LOSS_OUTPUT, LOSS_CROSS_ENTROPY, LOSS_DISTILL, LOSS_EXTERNAL } LossKind;

typedef struct {
    LossKind kind;
    const Value *value;   /* the loss itself, or the class scores */
    const char *labels;   /* the name of their input */
    const Graph *teacher; /* with the same inputs; null for the graph without its quantizers */
    const char *const *gradients; /* by output: the name of its gradient's input, or null */
} Loss;

typedef enum { NORM_AS_MODEL, NORM_BY_BATCH, NORM_FROZEN } NormMode;

/* What stands for a parameter. */
typedef struct {
    Variable *variable;    /* null if it stays as it is */
    Variable *next;        /* of a statistic: its value after this batch */
    const Node *last_norm; /* the last of the nodes that move it */
    /* Of a quantized weight: its node from find_weight_quantizer, and the largest integer if that
     * is below its type's; else 0. */
    const Node *quantizer;
    int highest;
} Trainee;

typedef struct {
    const Graph *graph;
    Trainee *trainees; /* by value */
    Variable *random_key;
    Loss loss;
    NormMode norm_mode;
} Training;

bool normalizes_by_batch(const Node *node, NormMode mode);

/* Each has the model's inputs. A loss adds those that it needs, and is the first output. */
typedef enum {
    TASK_BACKWARD, /* it stores the statistics too; differentiation adds the gradients */
    TASK_EVALUATE,
    TASK_FORWARD,  /* the model's outputs, and no loss */
    TASK_DIAGNOSE, /* after the loss, for each suspect a bool: whether it is finite */
    TASK_END
} TrainingTask;

Graph *build_training_graph(const Training *training, TrainingTask task, Unit *unit, Error *error);

/* Whether TASK_DIAGNOSE has an output for this value of the user's graph. They keep its order. */
static inline bool is_suspect(const Value *value) {
    return value->name && value->uses > 0;
}

/* ---- distillation.c ---- */

/* The editor has copied the model, and then the teacher, for each of whose values `taught` has what
 * stands for it. `teacher` is as in Loss. */
Value *distillation_loss(Editor *editor, const Graph *teacher, Value *const *taught);

/* ---- optimizers.c ---- */

typedef enum { OPTIMIZER_ADAM, OPTIMIZER_ADAMW, OPTIMIZER_SGD } OptimizerKind;

typedef struct {
    OptimizerKind kind;
    double momentum; /* Adam's beta1 */
    double beta2, epsilon, weight_decay;
} Optimizer;

/* A trained weight with all that goes with it. What is not needed is null. */
typedef struct {
    Variable *weight;
    Variable *sum; /* of the gradients of several batches; else weight->gradient itself */
    Variable *momentum, *variance;
    bool is_scale; /* it does not decay, and stays positive */
} TrainedWeight;

/* The one input of an update's graph: so many float64. */
enum { DIAL_RATE, DIAL_GRADIENT_FACTOR, DIAL_MOMENTUM_FACTOR, DIAL_VARIANCE_FACTOR, DIAL_COUNT };

/* The graphs below are placed already, each weight's nodes on its holders. */

/* Adds the latest gradients to their sums, or if its one input, a bool, is false, starts them anew.
 * It also makes each statistic's next value its own. */
Graph *build_collection(const TrainedWeight *weights, int count, const Training *training,
                        Unit *unit, Error *error);

/* An output for each weight: the sum of its gradient's squares. */
Graph *build_gradient_norms(const TrainedWeight *weights, int count, Unit *unit, Error *error);

/* Each phase is a graph of its own, which stores one variable for each weight and so needs room for
 * just one new value at a time. Those whose variables the optimizer lacks are left out. */
typedef enum { PHASE_MOMENTUM, PHASE_VARIANCE, PHASE_WEIGHT, PHASE_END } UpdatePhase;

Graph *build_update(const TrainedWeight *weights, int count, const Optimizer *optimizer,
                    UpdatePhase phase, Unit *unit, Error *error);

/* An output for each variable. */
Graph *build_readout(Variable *const *variables, int count, Unit *unit, Error *error);

#endif

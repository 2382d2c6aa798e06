/* The compiler from top to bottom: a model and its inputs' shapes in, a plan out. */
#ifndef WEFT_API_PIPELINE_H
#define WEFT_API_PIPELINE_H

#include "api/rounds.h"
#include "api/strategy.h"

typedef struct {
    const Model *model;
    Executor *executor;
    Evaluator evaluator;
    PassOptions passes;
    Strategy strategy;
    bool verify;
    bool only_drafts;          /* a plan is left without its weights, unless it is to be verified */
    bool leaves_switches_open; /* see model_lower */
    Listener listener;
    Watch *watch; /* that the progress callback may cancel; may be null */
} Compiler;

/* The model specialized for some inputs. */
typedef struct {
    Unit *unit;
    Graph *graph;    /* after the last stage that ran */
    Plan *plan;      /* null if that was not the last of all */
    Rounds *rounds;  /* null if the plan takes the whole batch at once */
    bool cuts_batch; /* placement has divided it, so kernels count rows within a piece */
    /* Unless 0, the nodes' devices are so many pieces, which a later stage will assign. */
    int unassigned_pieces;
    size_t spare_bytes; /* what the plan leaves of the fullest device */
    int pieces;         /* of the batch, in one run of the plan */
    int stage_count;    /* of its pipeline, in which device d has stage d % stage_count */
    int input_count;    /* of the model */
    /* What it was specialized on. `key.data` is set only for inputs whose elements shaped the
     * graph. */
    Feed key;
    const int64_t *shares; /* by device, as PassOptions gave them; or null */
    const char *notes;     /* lines for people, or null; see api/notes.h */
} Compiled;

/* Stages are numbered as weft_stage_name numbers them. */
int stage_count(void);

/* The passes of the stages up to the last, on a lowered graph, which they consume. */
Graph *run_passes(const Compiler *compiler, Graph *graph, int last_stage, Error *error);

/* The same in parts, for one layout. The first runs the stages that see pieces, and leaves its
 * graph as it is. The second runs those that see the real devices, and consumes its graph, or null.
 */
Graph *run_placement(const Compiler *compiler, const Graph *graph, int last_stage, Error *error);
Graph *run_assignment(const Compiler *compiler, Graph *graph, int last_stage, Error *error);

/* Placement alone, to learn how a graph divides. `axes`, by input, and `shares` may be null. */
Graph *place_along(const Compiler *compiler, const Graph *graph, const int *axes, int pieces,
                   const int64_t *shares, Error *error);

/* Null is harmless. */
void free_with_subgraphs(Graph *graph);

Compiled *compile(const Compiler *compiler, const Feed *feed, int last_stage, Error *error);
void compiled_free(Compiled *compiled);

/* Whether it can run these inputs. */
bool compiled_fits(const Compiled *compiled, const Feed *feed);

/* Like plan_run, for the model's own inputs and outputs. */
bool compiled_run(const Compiler *compiler, const Compiled *compiled, const Feed *feed,
                  Tensor *outputs, Text *trace, Error *error);

#endif

/* The compiler from top to bottom: a model and its inputs' shapes in, a plan out. */
#ifndef WEFT_API_PIPELINE_H
#define WEFT_API_PIPELINE_H

#include "api/bindings.h"
#include "executor/executor.h"

typedef struct {
    const Model *model;
    Executor *executor;
    Evaluator evaluator;
    PassOptions passes;
    bool verify;
} Compiler;

/* The model specialized for some inputs. */
typedef struct {
    Unit *unit;
    const Graph *graph; /* after the last stage that ran */
    Plan *plan;         /* null if that was not the last of all */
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

Compiled *compile(const Compiler *compiler, const Feed *feed, int last_stage, Error *error);
void compiled_free(Compiled *compiled);

/* Whether it can run these inputs. */
bool compiled_fits(const Compiled *compiled, const Feed *feed);

#endif

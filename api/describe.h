/* Models and stages as JSON. docs/inspect.md defines the format: later versions may add keys, and
 * any other change takes a new DESCRIPTION_VERSION. */
#ifndef WEFT_API_DESCRIBE_H
#define WEFT_API_DESCRIBE_H

#include "api/devices.h"
#include "api/json_writer.h"
#include "api/pipeline.h"
#include "onnx/estimate.h"

enum { DESCRIPTION_VERSION = 1 };

/* ---- describe_stage.c ---- */

bool describe_stage(const Compiled *compiled, int stage, const DeviceList *devices, Text *text,
                    Error *error);

/* ---- describe_source.c ---- */

/* The keys of a source graph. `estimates` are those of the whole model. */
void describe_source_graph(Json *json, const Graph *graph, const GraphEstimate *estimates,
                           Arena *arena);

/* Calls `visit` for each node of a source graph and of its subgraphs. */
typedef void SourceVisitor(void *context, const Graph *graph, const Node *node);
void visit_source_nodes(const Graph *graph, SourceVisitor *visit, void *context);

/* ---- describe_values.c: what both kinds of graph share ---- */

/* Whether it stands among the tensors alone, and not among the nodes. */
bool is_only_a_tensor(const Node *node);

/* "type" and "shape". A run-time size is a string, such as "s0". */
void describe_type(Json *json, DType dtype, const Shape *shape);

/* The first elements as "values", unless there are none that weft can read. */
void describe_elements(Json *json, const Tensor *tensor);

/* The keys of a tensor that the graph alone tells: id, name, kind, and what a parameter holds. */
void describe_value(Json *json, const Value *value);

/* A node's "inputs" and "outputs", and a graph's "arguments" and "results". */
void describe_operands(Json *json, const Node *node);
void describe_ends(Json *json, const Graph *graph);

/* For any of ONNX's types, packed as in a file; 0 for strings. */
double stored_bytes(DType dtype, double elements);

#endif

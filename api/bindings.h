/* Matches the caller's named tensors to the model's ports. Every message says what the model
 * expects. */
#ifndef WEFT_API_BINDINGS_H
#define WEFT_API_BINDINGS_H

#include "api/handles.h"
#include "passes/passes.h"

/* The inputs of one run, in the model's order. Where a plan is to serve many lengths of an axis,
 * the feed that it is compiled for has one of the first MAX_INPUT_LEAVES run-time sizes there. */
typedef struct {
    Type *types;
    const void **data; /* null for a tensor that is only a shape */
    bool any_batch;    /* bind_inputs lets one fixed axis of an input have another length */
} Feed;

enum { MAX_INPUT_LEAVES = 32 };

/* Adds the feed's leaves to sizes that are still empty. False if memory runs out. */
bool declare_leaves(const Feed *feed, int count, Sizes *sizes);

/* Whether the real inputs have the key's types, with one length for each of its leaves, and its
 * elements where it has any. */
bool feed_fits(const Feed *key, const Feed *feed, int count);

/* The feed's arrays have an entry for each of the model's inputs. That of a key is left as it is.
 */
bool bind_inputs(const Model *model, const weft_binding *bindings, size_t count, bool needs_data,
                 Feed *feed, Error *error);

/* The index of the model's input for this binding, or -1. */
int find_bound_input(const Model *model, const weft_binding *binding, Error *error);

/* That it is a tensor of the port's type and shape. */
bool check_input(const Port *port, const weft_tensor *given, bool any_batch, Error *error);

/* Returns false. */
bool fail_missing_input(const Model *model, const Port *port, Error *error);

/* The one fixed axis in which the shape differs from the port's, if all else fits; or NO_AXIS. */
int other_batch_axis(const Port *port, const Shape *shape);

/* The index of the model's output for this binding, or -1. "NAME:rows", the row counts of a
 * rebatched output, has that output's index plus the number of outputs. */
int find_output(const Model *model, const weft_binding *binding, Error *error);

/* Adds the inputs' shapes to an error about shapes that do not fit inside the graph. */
void explain_inputs(const Model *model, const Feed *feed, Error *error);

/* Fills `axes`, one for each input, from the model and the option batch-axis, which may be null. */
bool describe_input_axes(const Model *model, const char *batch_axes, InputAxes *axes, Error *error);

#endif

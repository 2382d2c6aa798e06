/* Sequences and optionals as inputs and outputs.
 *
 * A session runs a model that has two tensors for each of them, so nothing behind it need know. One
 * has the elements: an optional tensor as it is, or a sequence's items one after the other. The
 * other is the layout, an int64 vector: 1 unless the optional is empty, and then the rank and the
 * dimensions of each item. Layouts come after all other ports. A plan holds for its inputs'
 * layouts.
 */
#ifndef WEFT_API_COMPOUND_PORTS_H
#define WEFT_API_COMPOUND_PORTS_H

#include "api/session.h"

/* That model, or one more hold on this one if all its ports are tensors. Null on failure. */
weft_model *model_with_tensor_ports(const weft_model *model, Error *error);

/* The bindings of one call, for that model. It starts as {0}. */
typedef struct {
    const Model *declared, *flat;
    weft_binding *outputs; /* those that the caller has asked for, then the layouts */
    size_t output_count;
    Arena arena;
} FlatCall;

/* Points the request at bindings for `flat`, unless that is `declared`. */
bool flat_call_begin(FlatCall *call, const Model *declared, const Model *flat, RunRequest *request,
                     Error *error);

/* After a run that has succeeded: fills the caller's outputs, all of them or none. */
bool flat_call_deliver(FlatCall *call, weft_binding *outputs, size_t count, Error *error);

void flat_call_release(FlatCall *call);

#endif

/* A list of named tensors, and the model's ports that they answer to. */
#ifndef WEFT_TOOLS_BINDINGS_H
#define WEFT_TOOLS_BINDINGS_H

#include <stdbool.h>
#include <stdio.h>
#include <weft.h>

/* Owns the names and the tensors. Starts as {0}. */
typedef struct {
    weft_binding *items;
    size_t count;
} Bindings;

/* Copies the name and takes the tensor, which may be null. A name that is already there is an
 * error, and the tensor is then freed. */
bool bindings_add(Bindings *bindings, const char *name, weft_tensor *tensor);
weft_binding *bindings_find(const Bindings *bindings, const char *name);

/* Frees the tensors and keeps the names, ready for another run. */
void bindings_drop_tensors(Bindings *bindings);
void bindings_free(Bindings *bindings);

/* The model's outputs, without tensors. */
Bindings bindings_for_outputs(const weft_model *model);

/* The model's input of that name, or null. */
const weft_port *find_input(const weft_model *model, const char *name);
const weft_port *find_overridable(const weft_model *model, const char *name);

/* Reports "SUBJECT: PROBLEM" followed by the inputs that the model takes. Returns false. */
bool fail_with_inputs(const weft_model *model, const char *subject, const char *problem);

/* "images: float32[batch,3,?,?]", escaped. The caller frees the text. */
char *describe_port(const weft_port *port);

#endif

/* Changes to an unpacked model that mostly leave it well formed, so that it gets past the loader.
 * Nothing is freed before the arena is, so messages may share their parts. */
#ifndef WEFT_TESTS_MUTATE_H
#define WEFT_TESTS_MUTATE_H

#include "graph/error.h"
#include "graph/memory.h"

#include <onnx-ml.pb-c.h>

/* A model, and all the messages in it. */
typedef struct {
    Onnx__ModelProto *model;
    ProtobufCMessage **messages;
    int count, capacity;
} Specimen;

typedef struct {
    Arena arena;
    uint64_t state;
    Specimen own, donor; /* the donor is another input, or a second copy of this one */
} Mutator;

/* From 0 to below `count`; 0 if that is. */
size_t draw(Mutator *m, size_t count);
#define DRAW_FROM(m, array) ((array)[draw(m, COUNT_OF(array))])

/* Near the old number, small, or at the edge of some type. */
int64_t draw_integer(Mutator *m, int64_t old);
double draw_real(Mutator *m, double old);

/* A message of that type, or null: DRAW_MESSAGE(m, &m->own, node_proto). */
void *draw_message(Mutator *m, const Specimen *from, const ProtobufCMessageDescriptor *type);
#define DRAW_MESSAGE(m, from, type) draw_message(m, from, &onnx__##type##__descriptor)

void *new_message(Mutator *m, const ProtobufCMessageDescriptor *type);
#define NEW_MESSAGE(m, type) new_message(m, &onnx__##type##__descriptor)

/* Edit a repeated field, given as the addresses of its pointer and its count. */
void list_insert(Mutator *m, void *items, size_t *count, size_t size, size_t at, const void *item);
void list_remove(Mutator *m, void *items, size_t *count, size_t size, size_t at);
#define APPEND(m, owner, field, item)                                                        \
    list_insert(m, &(owner)->field, &(owner)->n_##field, sizeof(void *), (owner)->n_##field, \
                &(const void *){item})

typedef void Mutation(Mutator *m);

/* mutate_fields.c: for any message of the schema. */
Mutation change_field, borrow_field, change_attribute, borrow_attribute, change_opset;

/* mutate_graph.c */
Mutation rewire_input, change_operator, insert_node, expose_value, graft_donor, freeze_input,
    thaw_initializer, enclose_node;

/* mutate_tensors.c */
Mutation change_element, reshape_tensor, reshape_input, change_length, change_type;

/* Gives the tensor the raw data that its type and shape call for, repeating what it had. */
void refill_tensor(Mutator *m, Onnx__TensorProto *tensor);

#endif

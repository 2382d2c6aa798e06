/* What the files that turn a source graph back into an ONNX file share.
 *
 * The messages are built from the graph. What the graph does not hold, such as declared types,
 * doc strings and metadata, comes from the messages of the file that the model was loaded from. */
#ifndef WEFT_ONNX_WRITER_H
#define WEFT_ONNX_WRITER_H

#include "onnx/model.h"
#include "onnx/unpack.h"

/* After a failure, allocations give null. */
typedef struct {
    Arena arena;
    Error *error;
    bool failed;
    const Model *source;
    Onnx__ModelProto *model;
    int opset; /* the highest among the nodes of ONNX's own domain */

    Onnx__TensorProto **initializers; /* of all graphs, with raw_data that is borrowed */
    int initializer_count, initializer_capacity;
} Writer;

void *writer_allocate(Writer *writer, size_t count, size_t size);
#define WRITER_NEW(writer, type, count) \
    ((type *)writer_allocate(writer, (size_t)(count), sizeof(type)))

/* An initialized message of this type. */
void *writer_message(Writer *writer, const ProtobufCMessageDescriptor *type);

/* ---- write_graph.c ---- */

/* The main graph. It adds the domains that its nodes need to the model's imports. */
Onnx__GraphProto *write_main_graph(Writer *writer, const Model *model,
                                   const Onnx__GraphProto *original);

/* ---- write_annotations.c ---- */

void write_configurations(Writer *writer);

/* Those for the model's configurations. The message has its inputs and outputs already. */
void write_annotations(Writer *writer, const SourceNode *source, Onnx__NodeProto *proto);

#endif

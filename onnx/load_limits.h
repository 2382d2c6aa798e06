/* What a model file may ask of the loader. docs/limits.md lists these for users. */
#ifndef WEFT_ONNX_LOAD_LIMITS_H
#define WEFT_ONNX_LOAD_LIMITS_H

#include <stddef.h>

enum {
    MAX_NODES = 1000000,      /* with those of subgraphs, and those of a function for each call */
    MAX_NESTED_GRAPHS = 32,   /* subgraphs and function calls together */
    MAX_NAMED_ENTRIES = 1024, /* in a list that is searched by name: attributes, imported opsets */
};

/* The file's protobuf messages once they are unpacked, which leaves out raw tensor data. */
#define MAX_UNPACKED_BYTES ((size_t)2 << 30)

/* What the loader may build from them, since a function's calls copy what the file holds once. */
#define LOADING_BYTES ((size_t)1 << 30)
enum { LOADING_BYTES_PER_FILE_BYTE = 8 };

#endif

/* The files of a model, mapped or in memory: the model itself, and the external data beside it. */
#ifndef WEFT_ONNX_FILES_H
#define WEFT_ONNX_FILES_H

#include "graph/error.h"
#include "graph/name_table.h"

/* Part of a file. The data is never null. */
typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

/* A model that the caller has in memory. */
typedef struct MemoryFiles {
    const char *name; /* for messages */
    Bytes main;
    NameTable external; /* Bytes by location */
    const char *folder; /* for the external data that the table lacks; may be null */
    bool borrows;       /* the bytes outlive the model, and so are not copied */
} MemoryFiles;

typedef struct ModelFiles {
    Arena arena;
    const char *path;
    const MemoryFiles *memory; /* null for a model on disk, and once the model is loaded */
    Bytes main;
    struct Mapping *mappings;
    NameTable external;    /* Bytes by location */
    NameTable resolved;    /* the paths of the external files on disk */
    size_t external_bytes; /* of those read so far; a file with several locations counts once */
} ModelFiles;

/* Maps the file at `path`. The message of a failure leaves it to the caller to name the file. */
ModelFiles *files_open(const char *path, Error *error);

/* The same for bytes in memory. `memory` itself is borrowed until the last files_external. */
ModelFiles *files_take(const MemoryFiles *memory, Error *error);
void files_close(ModelFiles *files);

/* The whole file at a location relative to the model's folder, which it may not leave. */
bool files_external(ModelFiles *files, const char *location, Bytes *bytes, Error *error);

/* Shows `visit` all the bytes of all the files, a little at a time, and keeps none in memory. */
void files_visit(const ModelFiles *files, void (*visit)(void *context, Bytes bytes), void *context);

/* Whether the address lies in a mapped file. */
bool files_have_on_disk(const ModelFiles *files, const void *address);

/* Gives back the mapped pages that have been read. They are read again on demand. */
void files_drop_pages(const ModelFiles *files);

#endif

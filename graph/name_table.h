/* A hash table from names to pointers. It borrows the names, and its memory is the arena's. A table
 * that is zeroed but for `arena` is empty and ready. */
#ifndef WEFT_GRAPH_NAME_TABLE_H
#define WEFT_GRAPH_NAME_TABLE_H

#include "graph/memory.h"

typedef struct {
    Arena *arena;
    struct NameEntry *entries;
    size_t count, capacity;
} NameTable;

/* Null if the name is not there. */
const void *name_find(const NameTable *table, const char *name);

/* Adds the name, or replaces its item, which is not null. False if memory runs out. */
bool name_set(NameTable *table, const char *name, const void *item);

/* The same for a table whose keys are addresses. */
const void *address_find(const NameTable *table, const void *address);
bool address_set(NameTable *table, const void *address, const void *item);

#endif

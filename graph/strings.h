/* Strings. In a graph each is a 64-bit id, which any device can move and compare, and the host
 * keeps a table from the ids to the characters.
 *
 * An id is a hash of the characters, so it is the same in every model, run and rank. Two different
 * strings with one id cannot enter a table: that is an error, and never a wrong result. */
#ifndef WEFT_GRAPH_STRINGS_H
#define WEFT_GRAPH_STRINGS_H

#include "graph/memory.h"
#include "graph/tensor.h"

/* Like weft_string. Any bytes may occur, and `data` may be null if there are none. */
typedef struct String {
    const char *data;
    size_t size;
} String;

/* 0 is the empty string, and no other. */
typedef uint64_t StringId;

StringId string_id(String string);

typedef struct {
    StringId id;
    String string; /* a zero byte follows it */
} StringEntry;

/* A zeroed table is empty and ready. */
typedef struct Strings {
    const struct Strings *base; /* whose strings count as this one's too; may be null */
    Arena arena;
    StringEntry *entries; /* in the order of their arrival */
    int count, capacity;
    int *slots; /* a hash table of positions in `entries`, counted from 1 */
    int slot_bits;
    int shared_count;  /* of the entries: those that the other ranks have too */
    size_t made_bytes; /* by operators */
    bool is_broken;    /* a string of another rank could not be added, so none can be trusted */
} Strings;

/* Copies the characters. */
bool strings_add(Strings *strings, String string, StringId *id, Error *error);

/* Gives entries with a zero byte after them, borrowed until the table is cleared. */
bool strings_find(const Strings *strings, StringId id, String *string, Error *error);

/* It keeps its base. */
void strings_clear(Strings *strings);

/* Gives a tensor of DTYPE_STRING_VIEW new data for buffer_free: the views, and then copies of their
 * characters, each with a zero byte after it. */
bool strings_pack(const String *views, Tensor *tensor, Error *error);

#endif

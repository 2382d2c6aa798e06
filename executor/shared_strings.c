/* A string's id passes to another rank only after a meeting, so the characters go along with the
 * meetings: the size and the bytes of each string that is new since the last. */
#include "executor/plan.h"

#include "graph/strings.h"

#include <stdlib.h>
#include <string.h>

void executor_use_strings(Executor *executor, Strings *strings) {
    executor->strings = strings;
}

char *statement_with_strings(const Strings *strings, Statement *statement) {
    size_t bytes = statement->bytes;
    for (int i = strings->shared_count; i < strings->count; i++)
        bytes += sizeof(size_t) + strings->entries[i].string.size;
    char *longer = malloc(bytes);
    if (!longer)
        return NULL;
    char *next = mempcpy(longer, statement->data, statement->bytes);
    for (int i = strings->shared_count; i < strings->count; i++) {
        const String *string = &strings->entries[i].string;
        next = mempcpy(next, &string->size, sizeof string->size);
        next = mempcpy(next, string->data, string->size);
    }
    *statement = (Statement){longer, bytes};
    return longer;
}

/* The other ranks go on, so a failure here is left to whatever reads a string. */
void learn_strings(Strings *strings, Statement statement, size_t start) {
    const char *next = statement.data + start, *end = statement.data + statement.bytes;
    while (next < end && !strings->is_broken) {
        String string = {next + sizeof(size_t)};
        memcpy(&string.size, next, sizeof string.size);
        next = string.data + string.size;
        StringId id;
        Error error;
        strings->is_broken = !strings_add(strings, string, &id, &error);
    }
    strings->shared_count = strings->count;
}

#include "graph/name_table.h"

#include <string.h>

typedef struct NameEntry {
    const char *name;
    const void *item;
    uint64_t hash;
} NameEntry;

enum { FIRST_CAPACITY = 16 };

/* FNV-1a, with the high half folded in because only the low bits pick an entry. */
static uint64_t hash_name(const char *name) {
    uint64_t hash = 0xcbf29ce484222325;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 0x100000001b3;
    return hash ^ (hash >> 32);
}

/* The name's entry, or the free one where it belongs. */
static NameEntry *probe(const NameTable *table, const char *name, uint64_t hash) {
    for (size_t index = hash;; index++) {
        NameEntry *entry = &table->entries[index & (table->capacity - 1)];
        if (!entry->name || (entry->hash == hash && strcmp(entry->name, name) == 0))
            return entry;
    }
}

static bool grow(NameTable *table) {
    NameTable grown = *table;
    grown.capacity = table->capacity ? table->capacity * 4 : FIRST_CAPACITY;
    grown.entries = ARENA_NEW(table->arena, NameEntry, grown.capacity);
    if (!grown.entries)
        return false;
    for (size_t i = 0; i < table->capacity; i++) {
        const NameEntry *entry = &table->entries[i];
        if (entry->name)
            *probe(&grown, entry->name, entry->hash) = *entry;
    }
    *table = grown;
    return true;
}

const void *name_find(const NameTable *table, const char *name) {
    return table->count ? probe(table, name, hash_name(name))->item : NULL;
}

bool name_set(NameTable *table, const char *name, const void *item) {
    if (table->count * 2 >= table->capacity && !grow(table))
        return false;
    uint64_t hash = hash_name(name);
    NameEntry *entry = probe(table, name, hash);
    table->count += !entry->name;
    *entry = (NameEntry){name, item, hash};
    return true;
}

typedef struct {
    char text[2 * sizeof(uintptr_t) + 1];
} AddressName;

static AddressName name_of_address(const void *address) {
    AddressName name = {0};
    char *next = name.text;
    for (uintptr_t bits = (uintptr_t)address; bits; bits /= 16)
        *next++ = (char)('a' + bits % 16);
    return name;
}

const void *address_find(const NameTable *table, const void *address) {
    return name_find(table, name_of_address(address).text);
}

bool address_set(NameTable *table, const void *address, const void *item) {
    const char *name = arena_string(table->arena, name_of_address(address).text);
    return name && name_set(table, name, item);
}

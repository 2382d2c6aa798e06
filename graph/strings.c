#include "graph/strings.h"

#include "graph/descriptor.h"

#include <string.h>

enum { FIRST_SLOT_BITS = 6, MOST_SLOT_BITS = 30 };

_Static_assert(sizeof(String) == STRING_VIEW_BYTES, "a view is a String");

StringId string_id(String string) {
    if (string.size == 0)
        return 0;
    Hash hash = {string.size, 0};
    hash_bytes(&hash, string.data, string.size);
    return hash.high ? hash.high : 1;
}

/* Whoever chooses the strings can choose their ids, so the table's address is mixed in. */
static int *slot_of(const Strings *strings, StringId id) {
    Hash hash = {(uintptr_t)strings->slots, 0};
    hash_bytes(&hash, &id, sizeof id);
    size_t mask = ((size_t)1 << strings->slot_bits) - 1, at = hash.low & mask;
    while (strings->slots[at] && strings->entries[strings->slots[at] - 1].id != id)
        at = (at + 1) & mask;
    return &strings->slots[at];
}

static const String *look_up(const Strings *strings, StringId id) {
    static const String empty = {"", 0};
    for (; id != 0 && strings; strings = strings->base) {
        int position = strings->count > 0 ? *slot_of(strings, id) : 0;
        if (position > 0)
            return &strings->entries[position - 1].string;
    }
    return id == 0 ? &empty : NULL;
}

static bool make_room(Strings *strings) {
    if (!arena_grow(&strings->arena, &strings->entries, strings->count, &strings->capacity,
                    sizeof(StringEntry)))
        return false;
    if (strings->slots && strings->count < 1 << (strings->slot_bits - 1))
        return true;
    int bits = strings->slots ? strings->slot_bits + 2 : FIRST_SLOT_BITS;
    int *slots = bits <= MOST_SLOT_BITS ? ARENA_NEW(&strings->arena, int, (size_t)1 << bits) : NULL;
    if (!slots)
        return false;
    strings->slots = slots;
    strings->slot_bits = bits;
    for (int i = 0; i < strings->count; i++)
        *slot_of(strings, strings->entries[i].id) = i + 1;
    return true;
}

bool strings_add(Strings *strings, String string, StringId *id, Error *error) {
    if (!string.data && string.size > 0)
        return FAIL(error, STATUS_BAD_ARGUMENT, "a string has %zu bytes, but its data is null",
                    string.size);
    *id = string_id(string);
    const String *known = look_up(strings, *id);
    if (known)
        return *id == 0 ||
               (known->size == string.size && memcmp(known->data, string.data, string.size) == 0) ||
               FAIL(error, STATUS_UNSUPPORTED, "two different strings have the same 64-bit hash");
    char *copy = make_room(strings) ? arena_array(&strings->arena, 1, string.size + 1) : NULL;
    if (!copy)
        return FAIL_MEMORY(error);
    if (string.data)
        memcpy(copy, string.data, string.size);
    strings->entries[strings->count] = (StringEntry){*id, {copy, string.size}};
    *slot_of(strings, *id) = ++strings->count;
    return true;
}

bool strings_find(const Strings *strings, StringId id, String *string, Error *error) {
    if (strings->is_broken)
        return FAIL(error, STATUS_NO_MEMORY, "the strings of another rank could not be kept");
    const String *known = look_up(strings, id);
    if (known)
        *string = *known;
    return known || FAIL(error, STATUS_INTERNAL, "a tensor holds a string that is not known");
}

void strings_clear(Strings *strings) {
    arena_release(&strings->arena);
    *strings = (Strings){strings->base};
}

bool strings_pack(const String *views, Tensor *tensor, Error *error) {
    size_t count = (size_t)shape_elements(&tensor->shape), bytes = count * sizeof(String) + 1;
    bool fits = true;
    for (size_t i = 0; fits && i < count; i++)
        fits = !__builtin_add_overflow(bytes, views[i].size + 1, &bytes);
    String *packed = fits ? buffer_allocate(bytes) : NULL;
    if (!packed)
        return FAIL_MEMORY(error);
    char *next = (char *)(packed + count);
    for (size_t i = 0; i < count; i++) {
        packed[i] = (String){next, views[i].size};
        if (views[i].size > 0)
            next = mempcpy(next, views[i].data, views[i].size);
        *next++ = '\0';
    }
    tensor->dtype = DTYPE_STRING_VIEW;
    tensor->data = packed;
    return true;
}

/* libFuzzer's mutations work on bytes, and nearly always break the protobuf. These unpack it. */
#include "tests/fuzz/mutate.h"

#include "tests/fuzz/fuzzer.h"

#include <float.h>
#include <math.h>
#include <string.h>

size_t draw(Mutator *m, size_t count) {
    m->state = m->state * 6364136223846793005U + 1442695040888963407U;
    return count ? (m->state >> 33) % count : 0;
}

int64_t draw_integer(Mutator *m, int64_t old) {
    static const int powers[] = {4, 5, 6, 7, 8, 15, 16, 20, 31, 32, 40, 61, 62, 63};
    size_t way = draw(m, 8);
    if (way < 3)
        return (int64_t)draw(m, 7) - 2;
    if (way < 5)
        return (int64_t)((uint64_t)old + draw(m, 5) - 2);
    if (way < 6)
        return (int64_t)draw(m, 33);
    uint64_t edge = (UINT64_C(1) << DRAW_FROM(m, powers)) - draw(m, 2);
    return (int64_t)(draw(m, 3) ? edge : -edge);
}

double draw_real(Mutator *m, double old) {
    static const double edges[] = {0,    -0.0,  0.5, 1e-3,    1e-40,    1e9,      -1e9,
                                   1e19, -1e19, NAN, FLT_MAX, INFINITY, -INFINITY};
    size_t way = draw(m, 4);
    return way == 0 ? old * -1.5 : way == 1 ? (double)draw_integer(m, 0) : DRAW_FROM(m, edges);
}

void *draw_message(Mutator *m, const Specimen *from, const ProtobufCMessageDescriptor *type) {
    ProtobufCMessage *chosen = NULL;
    size_t seen = 0;
    for (int i = 0; i < from->count; i++)
        if (from->messages[i]->descriptor == type && draw(m, ++seen) == 0)
            chosen = from->messages[i];
    return chosen;
}

static void *allocate(void *arena, size_t size) {
    void *memory = arena_array(arena, size, 1);
    if (!memory)
        found("the mutator is out of memory", "");
    return memory;
}

static void keep(void *arena, void *memory) {
    (void)arena;
    (void)memory;
}

void *new_message(Mutator *m, const ProtobufCMessageDescriptor *type) {
    void *message = allocate(&m->arena, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

static void splice(Mutator *m, void *items, size_t *count, size_t size, size_t at,
                   const void *item) {
    char *old = *(char **)items, *made = allocate(&m->arena, (*count + 1) * size);
    size_t kept = 0;
    for (size_t i = 0; i <= *count; i++) {
        if (i == at && item)
            memcpy(made + kept++ * size, item, size);
        if (i < *count && (i != at || item))
            memcpy(made + kept++ * size, old + i * size, size);
    }
    *(char **)items = made;
    *count = kept;
}

void list_insert(Mutator *m, void *items, size_t *count, size_t size, size_t at, const void *item) {
    splice(m, items, count, size, at, item);
}

void list_remove(Mutator *m, void *items, size_t *count, size_t size, size_t at) {
    splice(m, items, count, size, at, NULL);
}

static void collect(Mutator *m, Specimen *specimen, ProtobufCMessage *message) {
    if (!message || !arena_grow(&m->arena, &specimen->messages, specimen->count,
                                &specimen->capacity, sizeof message))
        return;
    specimen->messages[specimen->count++] = message;
    for (unsigned f = 0; f < message->descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[f];
        char *member = (char *)message + field->offset;
        const char *quantifier = (char *)message + field->quantifier_offset;
        if (field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            for (size_t i = 0; i < *(const size_t *)quantifier; i++)
                collect(m, specimen, (*(ProtobufCMessage ***)member)[i]);
        else if (!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) ||
                 *(const uint32_t *)quantifier == field->id)
            collect(m, specimen, *(ProtobufCMessage **)member);
    }
}

static bool unpack(Mutator *m, Specimen *specimen, const uint8_t *data, size_t size) {
    ProtobufCAllocator allocator = {allocate, keep, &m->arena};
    *specimen = (Specimen){onnx__model_proto__unpack(&allocator, size, data)};
    if (!specimen->model || !specimen->model->graph)
        return false;
    collect(m, specimen, &specimen->model->base);
    return true;
}

/* One mutation, since a second could tie shared parts into a cycle. Gives 0 if nothing changes. */
static size_t apply(Mutation *const *mutations, int count, const uint8_t *own, size_t own_size,
                    const uint8_t *donor, size_t donor_size, uint8_t *out, size_t room,
                    unsigned seed) {
    Mutator m = {.state = seed};
    size_t size = 0;
    if (unpack(&m, &m.own, own, own_size) && unpack(&m, &m.donor, donor, donor_size)) {
        mutations[draw(&m, (size_t)count)](&m);
        size = onnx__model_proto__get_packed_size(m.own.model);
        uint8_t *packed = allocate(&m.arena, size + 1);
        onnx__model_proto__pack(m.own.model, packed);
        if (size > room || (size == own_size && memcmp(packed, own, size) == 0))
            size = 0;
        memcpy(out, packed, size);
    }
    arena_release(&m.arena);
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    static Mutation *const mutations[] = {
        change_field,   borrow_field,   change_attribute, change_attribute, change_attribute,
        change_opset,   rewire_input,   rewire_input,     change_operator,  insert_node,
        expose_value,   graft_donor,    freeze_input,     thaw_initializer, change_element,
        change_element, change_element, reshape_tensor,   reshape_input,    reshape_input,
        change_length,  change_length,  change_type,      enclose_node,
    };
    enum { TRIES = 6, ONE_IN_BYTES = 24 };
    size_t made = 0;
    for (unsigned i = 0; made == 0 && i < TRIES && seed % ONE_IN_BYTES != 0; i++)
        made =
            apply(mutations, COUNT_OF(mutations), data, size, data, size, data, max_size, seed + i);
    return made ? made : LLVMFuzzerMutate(data, size, max_size);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t max_size, unsigned seed) {
    static Mutation *const mutations[] = {graft_donor, graft_donor, borrow_attribute, borrow_field};
    /* libFuzzer does this for every other mutation, and models would soon grow slow. */
    return seed % 3 ? 0
                    : apply(mutations, COUNT_OF(mutations), first, first_size, second, second_size,
                            out, max_size, seed);
}

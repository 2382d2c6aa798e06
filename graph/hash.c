/* Structural hashes: what tells a repeated computation, in one graph or across a session's plans.
 */
#include "graph/descriptor.h"

#include <string.h>

static uint64_t scramble(uint64_t bits, uint64_t odd) {
    bits = (bits ^ bits >> 32) * odd;
    bits = (bits ^ bits >> 29) * odd;
    return bits ^ bits >> 32;
}

/* For a given word this permutes the states, so no earlier difference is ever lost. The multipliers
 * are the fractions of the golden ratio and of the square root of 3. */
static void hash_word(Hash *hash, uint64_t word) {
    hash->low = scramble(hash->low + hash->high + word + 1, 0x9e3779b97f4a7c15U);
    hash->high = scramble((hash->high ^ word) + hash->low, 0xbb67ae8584caa73bU);
}

void hash_bytes(Hash *hash, const void *bytes, size_t count) {
    const char *next = bytes;
    uint64_t word = 0;
    for (; count >= sizeof word; count -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash_word(hash, word);
    }
    if (count > 0) {
        word = (uint64_t)count << 56;
        memcpy(&word, next, count);
        hash_word(hash, word);
    }
}

static void hash_program(Hash *hash, const Program *program) {
    hash_word(hash, (uint64_t)program->length);
    for (int i = 0; i < program->length; i++) {
        const Instruction *instruction = &program->code[i];
        uint64_t word = (uint64_t)instruction->fn << 8 | instruction->dtype;
        for (int a = 0; a < MAX_FN_ARGUMENTS; a++)
            word = word << 8 | (uint8_t)instruction->argument[a];
        hash_word(hash, word);
        if (instruction->fn == FN_CONSTANT)
            hash_word(hash, (uint64_t)instruction->constant.integer);
    }
}

void hash_operator(Hash *hash, Op op, const Attrs *attrs, int output_rank) {
    const Descriptor *descriptor = op_descriptor(op);
    hash_word(hash, (uint64_t)op << 16 | (uint64_t)attrs->dtype << 8 | (uint64_t)output_rank);
    if (descriptor->flags & OP_IS_SHAPED)
        hash_bytes(hash, attrs->shape.dim, (size_t)attrs->shape.rank * sizeof(Dim));
    for (const Field *field = descriptor->fields; field && field->name; field++) {
        if (field->kind == FIELD_PROGRAM)
            hash_program(hash, &attrs->program);
        else if (field->kind == FIELD_DATA)
            hash_bytes(hash, attrs->data,
                       (size_t)shape_elements(&attrs->shape) * dtype_size(attrs->dtype));
        else
            hash_bytes(hash, (const char *)attrs + field->offset,
                       (size_t)field_length(field, attrs, output_rank) * field_entry_size(field));
    }
}

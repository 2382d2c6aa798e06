#include "onnx/unpack.h"

#include "onnx/impostors.h"
#include "onnx/load_limits.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* A subgraph takes three levels, and the rest is for the types in the innermost. */
    MAX_MESSAGE_DEPTH = 3 * MAX_NESTED_GRAPHS + 16,
    FIELD_BYTES = 32, /* what protobuf-c notes about each field that it meets */
    LENGTH_BYTES = 5, /* a length in the copy is padded, so that it can be filled in later */
    MAX_COPY_BYTES = INT32_MAX,
};

typedef enum {
    FAULT_NONE,
    FAULT_MALFORMED,
    FAULT_CUT_OFF,
    FAULT_TOO_DEEP,
    FAULT_TOO_LARGE,
    FAULT_TOO_MANY_NODES,
    FAULT_MEMORY,
} Fault;

typedef struct {
    uint8_t *data;
    size_t size, capacity;
    size_t nodes, unpacked_bytes; /* that the unpacking will make */
} Copy;

typedef struct {
    const uint8_t *at, *end;
} Cursor;

typedef struct {
    uint32_t number;
    int wire_type;
    Bytes tag, payload, whole;
} WireField;

static Fault append(Copy *copy, const void *data, size_t size) {
    if (size > MAX_COPY_BYTES - copy->size)
        return FAULT_TOO_LARGE;
    if (!copy->data || copy->size + size > copy->capacity) {
        size_t capacity = 2 * (copy->size + size) + 4096;
        uint8_t *grown = realloc(copy->data, capacity);
        if (!grown)
            return FAULT_MEMORY;
        copy->data = grown;
        copy->capacity = capacity;
    }
    memcpy(copy->data + copy->size, data, size);
    copy->size += size;
    return FAULT_NONE;
}

static Fault read_varint(Cursor *cursor, uint64_t *number) {
    *number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        if (cursor->at == cursor->end)
            return FAULT_CUT_OFF;
        uint8_t byte = *cursor->at++;
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return FAULT_NONE;
    }
    return FAULT_MALFORMED;
}

static Fault read_payload_size(Cursor *cursor, int wire_type, uint64_t *size) {
    uint64_t skipped;
    *size = 0;
    switch (wire_type) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        return read_varint(cursor, &skipped);
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        return read_varint(cursor, size);
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        *size = 4;
        return FAULT_NONE;
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        *size = 8;
        return FAULT_NONE;
    default:
        return FAULT_MALFORMED;
    }
}

static Fault read_field(Cursor *cursor, WireField *field) {
    const uint8_t *start = cursor->at;
    uint64_t tag, size;
    Fault fault = read_varint(cursor, &tag);
    if (fault)
        return fault;
    if (tag >> 3 == 0 || tag > UINT32_MAX)
        return FAULT_MALFORMED;
    field->number = (uint32_t)(tag >> 3);
    field->wire_type = (int)(tag & 7);
    field->tag = (Bytes){start, (size_t)(cursor->at - start)};

    fault = read_payload_size(cursor, field->wire_type, &size);
    if (fault)
        return fault;
    if (size > (uint64_t)(cursor->end - cursor->at))
        return FAULT_CUT_OFF;
    field->payload = (Bytes){cursor->at, size};
    cursor->at += size;
    field->whole = (Bytes){start, (size_t)(cursor->at - start)};
    return FAULT_NONE;
}

static void write_length(uint8_t *place, size_t length) {
    for (int i = 0; i < LENGTH_BYTES; i++)
        place[i] = (uint8_t)((length >> (7 * i) & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

static Fault copy_message(Copy *copy, Bytes message, const ProtobufCMessageDescriptor *type,
                          int depth);

/* A field whose payload changes: a message, or raw_data, which has no `type`. */
static Fault rewrite_field(Copy *copy, const WireField *field,
                           const ProtobufCMessageDescriptor *type, int depth) {
    if (field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        return FAULT_MALFORMED;
    Fault fault = append(copy, field->tag.data, field->tag.size);
    if (!fault)
        fault = append(copy, (uint8_t[LENGTH_BYTES]){0}, LENGTH_BYTES);
    if (fault)
        return fault;
    size_t start = copy->size;
    fault = type ? copy_message(copy, field->payload, type, depth + 1)
                 : append(copy, &field->payload, sizeof field->payload);
    write_length(copy->data + start - LENGTH_BYTES, copy->size - start);
    /* The enclosing field is whole, so the file did not end here. */
    return fault == FAULT_CUT_OFF ? FAULT_MALFORMED : fault;
}

static Fault copy_field(Copy *copy, const WireField *field, const ProtobufCMessageDescriptor *type,
                        int depth) {
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(type, field->number);
    if (!known)
        return FAULT_NONE;
    copy->unpacked_bytes += FIELD_BYTES;
    if (copy->unpacked_bytes > MAX_UNPACKED_BYTES)
        return FAULT_TOO_LARGE;
    if (known->type == PROTOBUF_C_TYPE_MESSAGE)
        return rewrite_field(copy, field, known->descriptor, depth);
    if (type == &onnx__tensor_proto__descriptor &&
        known->offset == offsetof(Onnx__TensorProto, raw_data))
        return rewrite_field(copy, field, NULL, depth);
    return append(copy, field->whole.data, field->whole.size);
}

static Fault copy_message(Copy *copy, Bytes message, const ProtobufCMessageDescriptor *type,
                          int depth) {
    if (depth > MAX_MESSAGE_DEPTH)
        return FAULT_TOO_DEEP;
    copy->unpacked_bytes += type->sizeof_message;
    if (type == &onnx__node_proto__descriptor && ++copy->nodes > MAX_NODES)
        return FAULT_TOO_MANY_NODES;
    Cursor cursor = {message.data, message.data + message.size};
    Fault fault = FAULT_NONE;
    while (!fault && cursor.at < cursor.end) {
        WireField field;
        fault = read_field(&cursor, &field);
        if (!fault)
            fault = copy_field(copy, &field, type, depth);
    }
    return fault;
}

/* Some downloaders reserve the whole file first. */
static bool ends_in_zeros(Bytes file) {
    static const uint8_t zeros[512];
    return file.size >= sizeof zeros &&
           memcmp(file.data + file.size - sizeof zeros, zeros, sizeof zeros) == 0;
}

static const char *describe_damage(Bytes file, Fault fault,
                                   const ProtobufCMessageDescriptor *type) {
    if (fault == FAULT_CUT_OFF && protobuf_c_message_descriptor_get_field(type, file.data[0] >> 3))
        return "a file that is cut off, perhaps by an unfinished download";
    if (ends_in_zeros(file))
        return "a damaged file that ends in zeros, perhaps from an unfinished download";
    return "a file that is damaged or of another format";
}

static void report_fault(Bytes file, Fault fault, const ProtobufCMessageDescriptor *type,
                         const char *what, Error *error) {
    if (fault == FAULT_TOO_DEEP)
        error_set(error, STATUS_UNSUPPORTED,
                  "its subgraphs or types are nested too deeply; weft allows %d levels",
                  MAX_NESTED_GRAPHS);
    else if (fault == FAULT_TOO_MANY_NODES)
        error_set(error, STATUS_UNSUPPORTED, "it has more than the %d nodes that weft allows",
                  MAX_NODES);
    else if (fault == FAULT_TOO_LARGE)
        error_set(error, STATUS_UNSUPPORTED,
                  "it unpacks to more than the %zu GiB that weft allows besides raw tensor data",
                  MAX_UNPACKED_BYTES >> 30);
    else
        fail_as_impostor(file, what, describe_damage(file, fault, type), error);
}

typedef struct {
    Arena *arena;
    bool failed;
} Allocations;

static void *allocate(void *context, size_t size) {
    Allocations *allocations = context;
    void *block = arena_array(allocations->arena, 1, size);
    allocations->failed |= !block;
    return block;
}

static void leave_to_arena(void *context, void *block) {
    (void)context;
    (void)block;
}

void *unpack_message(Bytes file, const ProtobufCMessageDescriptor *type, const char *what,
                     Arena *arena, Error *error) {
    Copy copy = {0};
    Allocations allocations = {.arena = arena};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &allocations};
    void *message = NULL;
    Fault fault = copy_message(&copy, file, type, 0);
    if (!fault && copy.size > 0)
        message = protobuf_c_message_unpack(type, &allocator, copy.size, copy.data);
    free(copy.data);

    if (fault == FAULT_MEMORY || allocations.failed) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    if (!message)
        report_fault(file, fault, type, what, error);
    return message;
}

Bytes unpacked_raw_data(const Onnx__TensorProto *tensor) {
    Bytes bytes;
    memcpy(&bytes, tensor->raw_data.data, sizeof bytes);
    return bytes;
}

/* Writes a model's file, and its external data if protobuf cannot hold it all. */
#include "onnx/loader.h"
#include "onnx/new_file.h"
#include "onnx/writer.h"

#include <string.h>

enum {
    PROTOBUF_LIMIT = INT32_MAX,
    /* Shape inference reads small tensors, and wants them in the model itself. */
    SMALLEST_EXTERNAL = 1024,
    /* So that a reader can map each tensor. */
    EXTERNAL_ALIGNMENT = 4096,
    IR_WITH_CONFIGURATIONS = 11,
};

/* The IR version that came with an opset, up to the latest that weft upgrades to. */
static int64_t ir_version_for(int opset) {
    return opset >= 19 ? 9 : opset >= 15 ? 8 : opset >= 12 ? 7 : 4;
}

static bool build_messages(Writer *writer, const Model *model) {
    Onnx__ModelProto *proto = writer->model =
        unpack_message(model->files->main, &onnx__model_proto__descriptor, "an ONNX model",
                       &writer->arena, writer->error);
    if (!proto)
        return false;
    proto->graph = write_main_graph(writer, model, proto->graph);
    /* The functions are inlined, and a training graph would refer to weights that are gone. */
    proto->n_functions = proto->n_training_info = 0;
    for (size_t i = 0; i < proto->n_opset_import; i++)
        if (imported_version(&proto->opset_import[i], 1, "") > 0)
            proto->opset_import[i]->version =
                max_int(proto->opset_import[i]->version, writer->opset);
    proto->has_ir_version = true;
    proto->ir_version = max_int(proto->ir_version, ir_version_for(writer->opset));
    write_configurations(writer);
    if (proto->n_configuration > 0)
        proto->ir_version = max_int(proto->ir_version, IR_WITH_CONFIGURATIONS);
    return proto->graph && !writer->failed;
}

/* ---- External data ---- */

static Onnx__StringStringEntryProto *new_entry(Writer *writer, const char *key, const char *value) {
    Onnx__StringStringEntryProto *entry =
        writer_message(writer, &onnx__string_string_entry_proto__descriptor);
    if (entry && !value)
        writer->failed = !FAIL_MEMORY(writer->error);
    if (entry) {
        entry->key = (char *)key;
        entry->value = (char *)value;
    }
    return entry;
}

static void refer_to_file(Writer *writer, Onnx__TensorProto *tensor, const char *location,
                          size_t offset) {
    Onnx__StringStringEntryProto **entries = WRITER_NEW(writer, Onnx__StringStringEntryProto *, 3);
    if (!entries)
        return;
    entries[0] = new_entry(writer, "location", location);
    entries[1] = new_entry(writer, "offset", arena_format(&writer->arena, "%zu", offset));
    entries[2] =
        new_entry(writer, "length", arena_format(&writer->arena, "%zu", tensor->raw_data.len));
    tensor->external_data = entries;
    tensor->n_external_data = 3;
    tensor->has_data_location = true;
    tensor->data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    tensor->has_raw_data = false;
}

static bool write_external_data(Writer *writer, const NewFile *model_file, NewFile *file) {
    static const char padding[EXTERNAL_ALIGNMENT];
    if (!model_file->temporary)
        return FAIL(writer->error, STATUS_FILE, "%s: external data needs a regular file beside it",
                    model_file->path);
    const char *path = arena_format(&writer->arena, "%s.data", model_file->path);
    if (!path)
        return FAIL_MEMORY(writer->error);
    if (!new_file_open(file, path, writer->error))
        return false;
    const char *slash = strrchr(path, '/');
    size_t offset = 0;
    for (int i = 0; i < writer->initializer_count && !writer->failed; i++) {
        Onnx__TensorProto *tensor = writer->initializers[i];
        if (tensor->raw_data.len < SMALLEST_EXTERNAL)
            continue;
        offset += fwrite(padding, 1, -offset % EXTERNAL_ALIGNMENT, file->stream);
        refer_to_file(writer, tensor, slash ? slash + 1 : path, offset);
        offset += fwrite(tensor->raw_data.data, 1, tensor->raw_data.len, file->stream);
    }
    return !writer->failed && new_file_close(file, writer->error);
}

/* ---- The model's file ---- */

typedef struct {
    ProtobufCBuffer base;
    FILE *stream;
} Sink;

/* The stream remembers a failure. */
static void append_to_file(ProtobufCBuffer *buffer, size_t length, const uint8_t *data) {
    if (length > 0)
        (void)fwrite(data, 1, length, ((Sink *)buffer)->stream);
}

/* protobuf-c counts the bytes of a message in 32 bits, so the large ones are added up here. */
static bool fits_protobuf(const Writer *writer) {
    size_t bytes = 0;
    for (int i = 0; i < writer->initializer_count; i++)
        bytes += writer->initializers[i]->has_raw_data ? writer->initializers[i]->raw_data.len : 0;
    return bytes < PROTOBUF_LIMIT &&
           protobuf_c_message_get_packed_size(&writer->model->base) < PROTOBUF_LIMIT;
}

static bool write_files(Writer *writer, bool external, NewFile *file, NewFile *data) {
    external = external || !fits_protobuf(writer);
    if (external && !write_external_data(writer, file, data))
        return false;
    if (!fits_protobuf(writer))
        return FAIL(writer->error, STATUS_UNSUPPORTED,
                    "%s: the model has over 2 GB besides its initializers", file->path);
    Sink sink = {{append_to_file}, file->stream};
    protobuf_c_message_pack_to_buffer(&writer->model->base, &sink.base);
    return new_file_close(file, writer->error) &&
           (!external || new_file_put_in_place(data, writer->error)) &&
           new_file_put_in_place(file, writer->error);
}

bool model_save(const Model *model, const char *path, bool external, Error *error) {
    Writer writer = {.error = error, .source = model};
    NewFile file = {0}, data = {0};
    bool saved = build_messages(&writer, model) && new_file_open(&file, path, error) &&
                 write_files(&writer, external, &file, &data);
    new_file_release(&data);
    new_file_release(&file);
    arena_release(&writer.arena);
    files_drop_pages(model->files);
    return saved;
}

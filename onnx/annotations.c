/* Reads the multi-device annotations. They are hints, so one that is not valid does not keep the
 * model from loading: it is left out, and its configuration remembers why. */
#include "onnx/loader.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    Loader *loader;
    const Onnx__NodeProto *node;
    Configuration *configuration;
    bool failed; /* memory ran out */
} Reader;

static void *reader_allocate(Reader *reader, size_t count, size_t size) {
    void *memory = arena_array(&reader->loader->unit->arena, count, size);
    reader->failed |= !memory;
    return memory;
}

#define READER_NEW(reader, type, count) ((type *)reader_allocate(reader, count, sizeof(type)))

static const char *keep(Reader *reader, const char *string) {
    const char *copy = keep_name(reader->loader, NULL, or_empty(string));
    reader->failed |= !copy;
    return copy;
}

/* Returns false. */
static bool find_fault(Reader *reader, const char *format, ...) PRINTF_LIKE(2);
static bool find_fault(Reader *reader, const char *format, ...) {
    if (reader->configuration->fault)
        return false;
    Error fault;
    va_list arguments;
    va_start(arguments, format);
    error_set_list(&fault, STATUS_BAD_MODEL, format, arguments);
    va_end(arguments);
    if (reader->node)
        error_prefix(&fault, "node \"%s\"", node_proto_name(reader->node));
    reader->configuration->fault = keep(reader, fault.message);
    return false;
}

/* ---- Configurations ---- */

static Configuration *find_configuration(const Loader *loader, const char *name) {
    return (Configuration *)name_find(&loader->configurations, or_empty(name));
}

/* It has no devices yet, as one keeps that only nodes name. */
static Configuration *add_configuration(Reader *reader, const char *name) {
    Loader *loader = reader->loader;
    Model *model = loader->result;
    Configuration *added = READER_NEW(reader, Configuration, 1);
    const char *kept = keep(reader, name);
    reader->failed = reader->failed || !name_set(&loader->configurations, kept, added) ||
                     !arena_grow(&loader->unit->arena, (void *)&model->configurations,
                                 model->configuration_count, &loader->configuration_capacity,
                                 sizeof(Configuration *));
    if (reader->failed)
        return NULL;
    added->name = kept;
    model->configurations[model->configuration_count++] = added;
    return added;
}

static bool read_configuration(Reader *reader, const Onnx__DeviceConfigurationProto *proto) {
    reader->configuration = find_configuration(reader->loader, proto->name);
    if (reader->configuration)
        return find_fault(reader, "the model declares it twice");
    Configuration *configuration = reader->configuration = add_configuration(reader, proto->name);
    if (!configuration)
        return false;
    if (proto->num_devices < 1)
        return find_fault(reader, "expected at least 1 device, found %d", proto->num_devices);
    configuration->device_count = proto->num_devices;
    if (proto->n_device == 0)
        return true;
    if (proto->n_device != (size_t)proto->num_devices)
        return find_fault(reader, "expected the names of %d devices, found %zu", proto->num_devices,
                          proto->n_device);
    const char **names = READER_NEW(reader, const char *, proto->n_device);
    for (size_t i = 0; names && i < proto->n_device; i++)
        names[i] = keep(reader, proto->device[i]);
    configuration->devices = names;
    return true;
}

bool load_configurations(Loader *loader) {
    Reader reader = {loader};
    loader->configurations.arena = &loader->scratch;
    for (size_t i = 0; i < loader->model->n_configuration && !reader.failed; i++)
        read_configuration(&reader, loader->model->configuration[i]);
    return !reader.failed || FAIL_MEMORY(loader->error);
}

/* ---- Sharding specs ---- */

static int position_among(char *const *names, size_t count, const char *name) {
    for (size_t i = 0; *name && i < count; i++)
        if (strcmp(names[i], name) == 0)
            return (int)i;
    return -1;
}

static bool read_holder(Reader *reader, const Onnx__ShardingSpecProto *proto, size_t shard,
                        DeviceGroup *holder) {
    const int64_t *devices = &proto->device[shard];
    size_t count = 1;
    for (size_t i = 0; i < proto->n_index_to_device_group_map; i++) {
        const Onnx__IntIntListEntryProto *entry = proto->index_to_device_group_map[i];
        if (entry->key == proto->device[shard]) {
            devices = entry->value;
            count = entry->n_value;
        }
    }
    int64_t *copies = READER_NEW(reader, int64_t, count);
    for (size_t i = 0; copies && i < count; i++) {
        copies[i] = devices[i];
        if (devices[i] < 0 || devices[i] >= reader->configuration->device_count)
            return find_fault(reader, "expected devices from 0 to %d for \"%s\", found %" PRId64,
                              reader->configuration->device_count - 1, proto->tensor_name,
                              devices[i]);
    }
    *holder = (DeviceGroup){copies, (int)count};
    return copies != NULL;
}

static bool read_axis(Reader *reader, const Onnx__ShardedDimProto *proto, ShardedAxis *axis) {
    ShardedFactor *factors = READER_NEW(reader, ShardedFactor, proto->n_simple_sharding);
    *axis = (ShardedAxis){proto->axis, factors, (int)proto->n_simple_sharding};
    for (int i = 0; factors && i < axis->factor_count; i++) {
        const Onnx__SimpleShardedDimProto *factor = proto->simple_sharding[i];
        factors[i] = (ShardedFactor){-1, .shards = factor->num_shards};
        if (factor->dim_case == ONNX__SIMPLE_SHARDED_DIM_PROTO__DIM_DIM_VALUE)
            factors[i].length = factor->dim_value;
        if (factor->dim_case == ONNX__SIMPLE_SHARDED_DIM_PROTO__DIM_DIM_PARAM)
            factors[i].name = keep(reader, factor->dim_param);
        if (factor->num_shards < 1)
            return find_fault(reader, "expected at least 1 shard, found %" PRId64,
                              factor->num_shards);
    }
    return factors != NULL;
}

static bool read_spec(Reader *reader, const Onnx__ShardingSpecProto *proto, ShardingSpec *spec) {
    const Onnx__NodeProto *node = reader->node;
    const char *name = or_empty(proto->tensor_name);
    int input = position_among(node->input, node->n_input, name);
    int output = position_among(node->output, node->n_output, name);
    if (input < 0 && output < 0)
        return find_fault(reader, "the sharded tensor \"%s\" is not among its inputs and outputs",
                          name);
    DeviceGroup *holders = READER_NEW(reader, DeviceGroup, proto->n_device);
    ShardedAxis *axes = READER_NEW(reader, ShardedAxis, proto->n_sharded_dim);
    *spec = (ShardingSpec){.is_output = input < 0,
                           .operand = input < 0 ? output : input,
                           .holders = holders,
                           .holder_count = (int)proto->n_device,
                           .axes = axes,
                           .axis_count = (int)proto->n_sharded_dim};
    bool valid = holders && axes;
    for (size_t i = 0; valid && i < proto->n_device; i++)
        valid = read_holder(reader, proto, i, &holders[i]);
    for (size_t i = 0; valid && i < proto->n_sharded_dim; i++)
        valid = read_axis(reader, proto->sharded_dim[i], &axes[i]);
    return valid;
}

/* ---- Nodes ---- */

/* `earlier` has the node's annotations so far. */
static bool read_annotation(Reader *reader, const Onnx__NodeDeviceConfigurationProto *proto,
                            const SourceNode *earlier, Annotation *annotation) {
    reader->configuration = find_configuration(reader->loader, proto->configuration_id);
    if (!reader->configuration)
        reader->configuration = add_configuration(reader, proto->configuration_id);
    if (!reader->configuration)
        return false;
    if (reader->configuration->device_count == 0)
        return find_fault(reader, "the model does not declare it");
    if (find_annotation(earlier, reader->configuration))
        return find_fault(reader, "it is annotated twice");
    ShardingSpec *specs = READER_NEW(reader, ShardingSpec, proto->n_sharding_spec);
    *annotation = (Annotation){reader->configuration, NO_STAGE, specs};
    if (proto->has_pipeline_stage && proto->pipeline_stage < 0)
        find_fault(reader, "expected a pipeline stage of 0 or more, found %d",
                   proto->pipeline_stage);
    else if (proto->has_pipeline_stage)
        annotation->stage = proto->pipeline_stage;
    for (size_t i = 0; specs && i < proto->n_sharding_spec; i++)
        annotation->spec_count +=
            read_spec(reader, proto->sharding_spec[i], &specs[annotation->spec_count]);
    return true;
}

bool load_annotations(Loader *loader, const Onnx__NodeProto *proto, SourceNode *node) {
    const SourceNode *around = loader->around;
    size_t inherited = around ? (size_t)around->annotation_count : 0;
    if (proto->n_device_configurations + inherited == 0)
        return true;
    Reader reader = {loader, proto};
    Annotation *all = READER_NEW(&reader, Annotation, proto->n_device_configurations + inherited);
    node->annotations = all;
    for (size_t i = 0; i < proto->n_device_configurations && !reader.failed; i++)
        node->annotation_count += read_annotation(&reader, proto->device_configurations[i], node,
                                                  &all[node->annotation_count]);
    for (size_t i = 0; i < inherited && !reader.failed; i++) {
        const Annotation *outer = &around->annotations[i];
        const Annotation *own = find_annotation(node, outer->configuration);
        if (own && own->stage == NO_STAGE)
            all[own - all].stage = outer->stage;
        else if (!own && outer->stage != NO_STAGE)
            all[node->annotation_count++] = (Annotation){outer->configuration, outer->stage};
    }
    return !reader.failed || FAIL_MEMORY(loader->error);
}

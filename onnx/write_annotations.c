/* The multi-device annotations as messages, which borrow their strings and numbers. */
#include "onnx/writer.h"

/* One that only nodes have named is no configuration. */
static bool is_declared(const Configuration *configuration) {
    return configuration->device_count > 0;
}

void write_configurations(Writer *writer) {
    const Model *model = writer->source;
    Onnx__ModelProto *proto = writer->model;
    proto->configuration =
        WRITER_NEW(writer, Onnx__DeviceConfigurationProto *, model->configuration_count);
    proto->n_configuration = 0;
    for (int i = 0; i < model->configuration_count; i++) {
        const Configuration *configuration = model->configurations[i];
        Onnx__DeviceConfigurationProto *written =
            writer_message(writer, &onnx__device_configuration_proto__descriptor);
        if (!written || !is_declared(configuration))
            continue;
        written->name = (char *)configuration->name;
        written->has_num_devices = true;
        written->num_devices = configuration->device_count;
        written->device = (char **)configuration->devices;
        written->n_device = configuration->devices ? (size_t)configuration->device_count : 0;
        proto->configuration[proto->n_configuration++] = written;
    }
}

static Onnx__SimpleShardedDimProto *write_factor(Writer *writer, const ShardedFactor *factor) {
    Onnx__SimpleShardedDimProto *proto =
        writer_message(writer, &onnx__simple_sharded_dim_proto__descriptor);
    if (!proto)
        return NULL;
    proto->has_num_shards = true;
    proto->num_shards = factor->shards;
    if (factor->name) {
        proto->dim_case = ONNX__SIMPLE_SHARDED_DIM_PROTO__DIM_DIM_PARAM;
        proto->dim_param = (char *)factor->name;
    } else if (factor->length >= 0) {
        proto->dim_case = ONNX__SIMPLE_SHARDED_DIM_PROTO__DIM_DIM_VALUE;
        proto->dim_value = factor->length;
    }
    return proto;
}

static Onnx__ShardedDimProto *write_axis(Writer *writer, const ShardedAxis *axis) {
    Onnx__SimpleShardedDimProto **factors =
        WRITER_NEW(writer, Onnx__SimpleShardedDimProto *, axis->factor_count);
    Onnx__ShardedDimProto *proto = writer_message(writer, &onnx__sharded_dim_proto__descriptor);
    if (!proto)
        return NULL;
    proto->has_axis = true;
    proto->axis = axis->axis;
    proto->simple_sharding = factors;
    for (int i = 0; i < axis->factor_count; i++)
        factors[proto->n_simple_sharding++] = write_factor(writer, &axis->factors[i]);
    return proto;
}

/* A group of several devices gets a negative key. */
static int64_t write_holder(Writer *writer, DeviceGroup holder, Onnx__ShardingSpecProto *spec) {
    if (holder.count == 1)
        return holder.devices[0];
    Onnx__IntIntListEntryProto *entry =
        writer_message(writer, &onnx__int_int_list_entry_proto__descriptor);
    if (!entry)
        return 0;
    spec->index_to_device_group_map[spec->n_index_to_device_group_map++] = entry;
    entry->has_key = true;
    entry->key = -(int64_t)spec->n_index_to_device_group_map;
    entry->n_value = (size_t)holder.count;
    entry->value = (int64_t *)holder.devices;
    return entry->key;
}

static Onnx__ShardingSpecProto *write_spec(Writer *writer, const ShardingSpec *spec, char *tensor) {
    Onnx__ShardingSpecProto *proto = writer_message(writer, &onnx__sharding_spec_proto__descriptor);
    if (!proto)
        return NULL;
    proto->tensor_name = tensor;
    proto->device = WRITER_NEW(writer, int64_t, spec->holder_count);
    proto->index_to_device_group_map =
        WRITER_NEW(writer, Onnx__IntIntListEntryProto *, spec->holder_count);
    proto->sharded_dim = WRITER_NEW(writer, Onnx__ShardedDimProto *, spec->axis_count);
    for (int i = 0; i < spec->holder_count && !writer->failed; i++)
        proto->device[proto->n_device++] = write_holder(writer, spec->holders[i], proto);
    for (int i = 0; i < spec->axis_count && !writer->failed; i++)
        proto->sharded_dim[proto->n_sharded_dim++] = write_axis(writer, &spec->axes[i]);
    return proto;
}

static Onnx__NodeDeviceConfigurationProto *
write_annotation(Writer *writer, const Annotation *annotation, const Onnx__NodeProto *node) {
    Onnx__ShardingSpecProto **specs =
        WRITER_NEW(writer, Onnx__ShardingSpecProto *, annotation->spec_count);
    Onnx__NodeDeviceConfigurationProto *proto =
        writer_message(writer, &onnx__node_device_configuration_proto__descriptor);
    if (!proto)
        return NULL;
    proto->configuration_id = (char *)annotation->configuration->name;
    proto->has_pipeline_stage = annotation->stage != NO_STAGE;
    proto->pipeline_stage = annotation->stage;
    proto->sharding_spec = specs;
    for (int i = 0; i < annotation->spec_count; i++) {
        const ShardingSpec *spec = &annotation->specs[i];
        char **names = spec->is_output ? node->output : node->input;
        size_t count = spec->is_output ? node->n_output : node->n_input;
        if ((size_t)spec->operand < count && *names[spec->operand])
            specs[proto->n_sharding_spec++] = write_spec(writer, spec, names[spec->operand]);
    }
    return proto;
}

void write_annotations(Writer *writer, const SourceNode *source, Onnx__NodeProto *proto) {
    const Model *model = writer->source;
    proto->device_configurations =
        WRITER_NEW(writer, Onnx__NodeDeviceConfigurationProto *, source->annotation_count);
    for (int i = 0; i < model->configuration_count && source->annotations && !writer->failed; i++) {
        const Annotation *annotation = find_annotation(source, model->configurations[i]);
        if (annotation)
            proto->device_configurations[proto->n_device_configurations++] =
                write_annotation(writer, annotation, proto);
    }
}

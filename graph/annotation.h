/* ONNX's multi-device annotations (docs/placement.md#annotations), as a source graph holds them. */
#ifndef WEFT_GRAPH_ANNOTATION_H
#define WEFT_GRAPH_ANNOTATION_H

#include "graph/graph.h"

/* A set of devices, for which nodes may have annotations. */
typedef struct Configuration {
    const char *name;
    int device_count;
    const char *const *devices; /* their names; may be null */
    const char *fault;          /* the first thing that is wrong with it or its annotations */
} Configuration;

/* An axis is a product of factors, each of which is cut into shards. */
typedef struct {
    int64_t length;   /* -1 if it is not stated as a number */
    const char *name; /* of a symbolic length, or null */
    int64_t shards;
} ShardedFactor;

typedef struct {
    int64_t axis;
    const ShardedFactor *factors;
    int factor_count;
} ShardedAxis;

/* The devices that all hold one shard. */
typedef struct {
    const int64_t *devices;
    int count;
} DeviceGroup;

/* It names its tensor by position, so that it holds when a pass renames that. */
typedef struct {
    bool is_output;
    int operand;
    const DeviceGroup *holders; /* by shard */
    int holder_count;
    const ShardedAxis *axes; /* none for a whole tensor */
    int axis_count;
} ShardingSpec;

enum { NO_STAGE = -1 };

typedef struct Annotation {
    const Configuration *configuration;
    int stage;
    const ShardingSpec *specs;
    int spec_count;
} Annotation;

/* Null if the node has none for the configuration. */
const Annotation *find_annotation(const struct SourceNode *source,
                                  const Configuration *configuration);

/* The pipeline stage, as the model numbers them, or NO_STAGE. */
int annotated_stage(const struct SourceNode *source, const Configuration *configuration);

#endif

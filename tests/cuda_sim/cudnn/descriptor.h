/* The objects of cuDNN's backend API. A finalized descriptor never changes, and lives as long as
 * its creator or another descriptor refers to it. */
#ifndef WEFT_TESTS_CUDA_SIM_CUDNN_DESCRIPTOR_H
#define WEFT_TESTS_CUDA_SIM_CUDNN_DESCRIPTOR_H

#include "graph.h"

#include <stdatomic.h>

enum { NO_GPU = -1 };

struct cudnnContext {
    uint32_t magic;
    int gpu;
    CUstream stream;
};

/* A violation unless the handle is alive and its GPU is the current one. */
void check_handle(cudnnHandle_t handle, const char *call);

/* Keeps the reason for cudnnGetLastErrorString, and returns the status. */
cudnnStatus_t refuse(cudnnStatus_t status, const char *reason);

typedef struct Setting {
    struct Setting *next;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    int64_t elements[];
} Setting;

/* A graph and how to run it. */
typedef struct {
    OperationGraph graph;
    int engine;
    int64_t stages; /* the engine's one knob */
} Recipe;

typedef struct {
    uint32_t magic;
    cudnnBackendDescriptorType_t type;
    atomic_int references;
    bool is_final;
    Setting *settings;
    /* Made by finalizing. */
    Recipe *recipe; /* of an operation, a graph, heuristics, an engine, its config or a plan */
    int gpu;        /* that a graph or plan is for */
} Descriptor;

/* A violation unless it is alive, of this type, and finalized or not as said. */
Descriptor *checked(void *descriptor, cudnnBackendDescriptorType_t type, bool is_final);
/* The same for one of any type. */
Descriptor *alive(void *descriptor);

const char *attribute_name(cudnnBackendAttributeName_t name);

/* Null if the attribute was not set. */
const Setting *find_setting(const Descriptor *descriptor, cudnnBackendAttributeName_t name);
/* A violation if it was not. */
const Setting *setting_of(const Descriptor *descriptor, cudnnBackendAttributeName_t name);

/* For integers, enumerations and booleans. */
int64_t integer_of(const Descriptor *descriptor, cudnnBackendAttributeName_t name);
int64_t integer_or(const Descriptor *descriptor, cudnnBackendAttributeName_t name, int64_t absent);
double real_or(const Descriptor *descriptor, cudnnBackendAttributeName_t name, double absent);
/* For descriptors, handles and addresses. */
void *pointer_at(const Setting *setting, int64_t index);
void *pointer_of(const Descriptor *descriptor, cudnnBackendAttributeName_t name);

void check_tensor(const Descriptor *descriptor);
void check_convolution(const Descriptor *convolution);
void check_pointwise(const Descriptor *pointwise);
/* Each gives the descriptor its recipe. That of an operation has it alone. */
void finalize_operation(Descriptor *descriptor);
cudnnStatus_t finalize_graph(Descriptor *descriptor);
cudnnStatus_t finalize_heuristics(Descriptor *heuristics);
cudnnStatus_t finalize_engine(Descriptor *engine);
cudnnStatus_t finalize_config(Descriptor *config);
cudnnStatus_t finalize_plan(Descriptor *plan);
void check_variant_pack(const Descriptor *pack);

/* Gives a descriptor a copy of another's recipe. */
void inherit(Descriptor *heir, const Descriptor *from);

/* Enters a tensor in a graph once, by its UID, and gives its index. */
int add_tensor(OperationGraph *graph, const Tensor *tensor);

typedef struct {
    Factors factors;
    unsigned numerical_notes, behavior_notes; /* sets of bits */
    int64_t workspace;
    bool fuses; /* takes more than the few patterns that are compiled in advance */
    bool never_builds, only_filter_gradients;
} Engine;

enum { ENGINE_COUNT = 6, MIN_STAGES = 1, MAX_STAGES = 4 };

extern const Engine engines[ENGINE_COUNT];

/* The engines that finalized heuristics offer, best first. Returns their number. */
int offered_engines(const Descriptor *heuristics, int *indices);

/* Text with no terminator, as the real library gives it. The caller frees it. */
char *plan_to_json(const Recipe *recipe, int64_t *length);
bool plan_from_json(const char *text, int64_t length, Recipe *recipe);

#endif

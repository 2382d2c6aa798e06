#include "kernels/cuda/cudnn/plans.h"

#include "kernels/cuda/compiler.h"
#include "kernels/cuda/disk_cache.h"

#include <stdlib.h>
#include <string.h>

/* Plans that no kernel holds are kept for shapes that come back. */
enum { MAX_IDLE_PLANS = 256 };

/* Raise it when a graph would get another engine, or its bytes another meaning. */
enum { CACHE_FORMAT = 3 };

static const char cache_kind[] = "cudnn";
static const char no_engine[] = "no engine";

struct DnnPlan {
    Cudnn *cudnn;
    DnnPlan *next;
    Hash key;
    int users;
    DnnPool pool;
    DnnEngine engine; /* without a descriptor if there is none */
    bool has_run, is_broken;
};

struct Cudnn {
    const Gpu *gpu;
    int stream_count;
    bool tunes;
    const char *note;
    cudnnHandle_t handles[MAX_STREAMS];
    CUstream streams[MAX_STREAMS]; /* to which the handles are set */
    DnnPlan *plans;                /* the latest used first */
};

/* ---- The device's state ---- */

/* Such a cuDNN loads, and then fails to make a handle without saying why. */
static bool suits_driver(const Gpu *gpu, Error *error) {
    int needed = (int)(dnn.cudnnGetCudartVersion() / 1000), found = gpu->driver_version / 1000;
    return needed <= found ||
           FAIL(error, STATUS_DEVICE,
                "cuDNN is built for CUDA %d, but the driver is for CUDA %d: update the driver, or "
                "name a folder with another cuDNN in WEFT_CUDA_PATH",
                needed, found);
}

Cudnn *cudnn_open(Arena *arena, const Gpu *gpu, const DeviceOptions *options, Error *error) {
    Cudnn cudnn = {gpu, options->streams, options->tunes};
    Error missing;
    bool is_loaded = dnn_load(&missing) && suits_driver(gpu, &missing);
    if (!is_loaded)
        cudnn.note = arena_format(
            arena, "convolutions and matrix products use weft's own, slower kernels: %s",
            missing.message);
    Cudnn *kept = is_loaded || cudnn.note ? arena_copy(arena, &cudnn, sizeof cudnn) : NULL;
    if (!kept)
        (void)FAIL_MEMORY(error);
    return kept;
}

const char *cudnn_note(const Cudnn *cudnn) {
    return cudnn->note;
}

static void free_plan(DnnPlan *plan) {
    dnn_pool_release(&plan->pool);
    free(plan);
}

static void drop_idle_plans(Cudnn *cudnn, int kept) {
    for (DnnPlan **link = &cudnn->plans; *link;) {
        DnnPlan *plan = *link;
        if (plan->users > 0 || kept-- > 0) {
            link = &plan->next;
        } else {
            *link = plan->next;
            free_plan(plan);
        }
    }
}

void cudnn_close(Cudnn *cudnn) {
    if (!cudnn)
        return;
    drop_idle_plans(cudnn, 0);
    for (int i = 0; i < cudnn->stream_count; i++)
        if (cudnn->handles[i])
            dnn.cudnnDestroy(cudnn->handles[i]);
}

/* Making one loads much of the library, so a model that needs none does without. All are made
 * while a kernel is prepared, since that is not allowed during a capture. */
static bool create_handles(Cudnn *cudnn, Error *error) {
    for (int i = 0; i < cudnn->stream_count; i++) {
        cudnnHandle_t handle = cudnn->handles[i];
        if (!handle && !DNN(error, cudnnCreate, &handle)) {
            if (error->status == STATUS_UNSUPPORTED)
                error->status = STATUS_DEVICE;
            return false;
        }
        cudnn->handles[i] = handle;
    }
    return true;
}

/* ---- Plans ---- */

static Hash key_of(const Gpu *gpu, const DnnGraph *graph, DnnPolicy policy) {
    int64_t facts[] = {CACHE_FORMAT, (int64_t)dnn.cudnnGetVersion(), gpu->architecture,
                       (int64_t)dnn.cudnnGetCudartVersion(), gpu->driver_version};
    /* cuDNN finds the NVRTC that weft has loaded. Without one it silently offers fewer engines. */
    Error ignored;
    bool has_compiler = compiler_load(&ignored);
    Hash key = {0};
    hash_bytes(&key, &has_compiler, sizeof has_compiler);
    hash_bytes(&key, facts, sizeof facts);
    hash_bytes(&key, gpu->name, strlen(gpu->name));
    hash_bytes(&key, &policy, sizeof policy);
    dnn_graph_hash(&key, graph);
    return key;
}

static bool read_from_disk(DnnPlan *plan) {
    size_t bytes = 0;
    char *text = disk_cache_read(cache_kind, plan->key, &bytes);
    Error ignored;
    bool is_read = text && (strcmp(text, no_engine) == 0 ||
                            dnn_engine_restore(&plan->pool, plan->cudnn->handles[0], text, bytes,
                                               &plan->engine, &ignored));
    free(text);
    return is_read;
}

static void write_to_disk(const DnnPlan *plan) {
    if (!plan->engine.descriptor) {
        disk_cache_write(cache_kind, plan->key, no_engine, strlen(no_engine));
        return;
    }
    size_t bytes = 0;
    char *text = dnn_engine_save(&plan->engine, &bytes);
    if (text)
        disk_cache_write(cache_kind, plan->key, text, bytes);
    free(text);
}

/* Succeeds also if it finds that there is no engine. */
static bool build(DnnPlan *plan, const DnnGraph *graph, DnnPolicy policy, Error *error) {
    Cudnn *cudnn = plan->cudnn;
    /* Shapes that change in each run would flood the disk with plans that are quickly built. */
    bool is_kept = !policy.is_quick;
    if (is_kept && read_from_disk(plan))
        return true;
    if (policy.tunes)
        cudnn->streams[0] = NULL;
    if (!dnn_engine_choose(&plan->pool, cudnn->handles[0], graph, policy, &plan->engine, &is_kept,
                           error)) {
        if (error->status != STATUS_UNSUPPORTED)
            return false;
        dnn_pool_release(&plan->pool);
    }
    if (is_kept)
        write_to_disk(plan);
    return true;
}

static DnnPlan *take_known_plan(Cudnn *cudnn, Hash key) {
    for (DnnPlan **link = &cudnn->plans; *link; link = &(*link)->next) {
        DnnPlan *plan = *link;
        if (hash_equal(plan->key, key)) {
            *link = plan->next;
            return plan;
        }
    }
    return NULL;
}

static DnnPlan *new_plan(Cudnn *cudnn, Hash key, const DnnGraph *graph, DnnPolicy policy,
                         Error *error) {
    drop_idle_plans(cudnn, MAX_IDLE_PLANS);
    DnnPlan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        (void)FAIL_MEMORY(error);
        return NULL;
    }
    *plan = (DnnPlan){cudnn, .key = key};
    if (create_handles(cudnn, error) && build(plan, graph, policy, error))
        return plan;
    free_plan(plan);
    return NULL;
}

DnnPlan *dnn_plan_acquire(Cudnn *cudnn, const DnnGraph *graph, DnnPolicy policy, Error *error) {
    if (cudnn->note) {
        error_set(error, STATUS_UNSUPPORTED, "cuDNN is missing");
        return NULL;
    }
    if (!dnn_graph_check(graph, error))
        return NULL;
    policy.tunes &= cudnn->tunes && !policy.is_quick;
    policy.multiprocessors = cudnn->gpu->multiprocessors;
    Hash key = key_of(cudnn->gpu, graph, policy);
    DnnPlan *plan = take_known_plan(cudnn, key);
    if (!plan && !(plan = new_plan(cudnn, key, graph, policy, error)))
        return NULL;
    plan->next = cudnn->plans;
    cudnn->plans = plan;
    if (!plan->engine.descriptor || plan->is_broken) {
        error_set(error, STATUS_UNSUPPORTED, "cuDNN has no engine for it");
        return NULL;
    }
    plan->users++;
    return plan;
}

void dnn_plan_release(DnnPlan *plan) {
    if (plan)
        plan->users--;
}

size_t dnn_plan_workspace_bytes(const DnnPlan *plan) {
    return plan->engine.workspace_bytes;
}

bool dnn_plan_launch(DnnPlan *plan, const DnnGraph *graph, const Launch *launch,
                     const DnnAddresses *addresses, Error *error) {
    Cudnn *cudnn = plan->cudnn;
    cudnnHandle_t handle = cudnn->handles[launch->stream_index];
    if (cudnn->streams[launch->stream_index] != launch->stream) {
        if (!DNN(error, cudnnSetStream, handle, launch->stream))
            return false;
        cudnn->streams[launch->stream_index] = launch->stream;
    }
    bool ok = dnn_execute(handle, plan->engine.descriptor, graph, addresses, error);
    plan->has_run |= ok;
    plan->is_broken = !plan->has_run && error->status != STATUS_NO_MEMORY;
    if (!ok && error->status == STATUS_UNSUPPORTED) {
        /* Other failures may pass, but a refusal would come again. */
        if (plan->is_broken)
            disk_cache_write(cache_kind, plan->key, no_engine, strlen(no_engine));
        error->status = STATUS_DEVICE;
    }
    return ok;
}

bool dnn_plan_is_broken(const DnnPlan *plan) {
    return plan->is_broken;
}

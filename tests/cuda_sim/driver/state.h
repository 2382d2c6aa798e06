/* What all parts of the stand-in for the driver share. One lock guards all of its state. */
#ifndef WEFT_TESTS_CUDA_SIM_DRIVER_STATE_H
#define WEFT_TESTS_CUDA_SIM_DRIVER_STATE_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "tests/cuda_sim/control.h"

#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { MAX_GPUS = 16, NO_GPU = -1, ARCHITECTURE = 90, MAX_BLOCK_THREADS = 1024 };

/* Holds the lock to the end of the scope. A thread may take it again. */
#define LOCKED __attribute__((cleanup(unlock_scope), unused)) int scope_lock = lock_scope()
int lock_scope(void);
void unlock_scope(const int *scope);

/* Lets other threads in for a moment. */
void pause_unlocked(void);

#define TRY(call)                  \
    do {                           \
        CUresult tried = (call);   \
        if (tried != CUDA_SUCCESS) \
            return tried;          \
    } while (0)

/* Zeroed. The simulator ends the process when it has no memory for itself. */
void *allocate(size_t bytes);
/* Gives the array with room for one more than `count`. */
void *grow(void *array, size_t count, size_t item_bytes);

/* An environment variable's number. */
uint64_t setting(const char *name, uint64_t otherwise);

/* Whether CUDA_SIM_DRY_RUN is set: kernels are launched but not run, and fresh memory is zero. */
bool computes_nothing(void);

/* From the sequence that CUDA_SIM_SEED starts. */
uint64_t random_bits(void);
uint32_t random_below(uint32_t limit);

/* Bytes that are NaN in every floating-point type, and a large number in every other. */
#define POISON 0x7ffb7ffb7ffb7ffbULL
void poison(void *memory, size_t bytes);

void count_on(int gpu, const char *counter, long amount);

/* The start of what the caller holds a pointer to. It is never freed, so that a use after its
 * destruction is noticed. */
typedef struct Handle {
    const char *kind;
    bool is_destroyed;
    int gpu;
    struct Handle *older;
} Handle;

void *handle_create(size_t bytes, const char *kind, int gpu);
void handle_check(const void *handle, const char *kind, const char *function);
void handle_destroy(Handle *handle);

/* A GPU and its primary context. */
struct CUctx_st {
    int ordinal, physical;
    int retained;
    bool is_lost;
    bool can_access[MAX_GPUS];
    size_t used_bytes;
    CUstream legacy_stream;
};

extern struct CUctx_st gpus[MAX_GPUS];
extern int gpu_count;

size_t gpu_memory_bytes(void);
CUresult check_initialized(void);
CUresult check_context(CUcontext context);
CUresult check_device(CUdevice device);

/* The error that all calls give once the GPU is lost, or success. */
CUresult gpu_status(int gpu);

/* Fails without a usable current context. */
CUresult current_gpu(int *gpu);

/* A violation unless `what`, of this GPU, belongs to the current context. */
CUresult require_current(int gpu, const char *what, const char *function);

#endif

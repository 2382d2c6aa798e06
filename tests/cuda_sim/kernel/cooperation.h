/* Barriers, warp operations and atomics. Threads take turns only at the first two, so plain code
 * is atomic. */
#ifndef WEFT_TESTS_CUDA_SIM_KERNEL_COOPERATION_H
#define WEFT_TESTS_CUDA_SIM_KERNEL_COOPERATION_H

#define __syncthreads() ((void)sim_barrier(0, SIM_SITE))
#define __syncthreads_count(predicate) sim_barrier((int)(predicate) != 0, SIM_SITE)
#define __syncthreads_or(predicate) (__syncthreads_count(predicate) != 0)
#define __syncthreads_and(predicate) (__syncthreads_count(!(int)(predicate)) == 0)
#define __threadfence() __atomic_signal_fence(__ATOMIC_SEQ_CST)
#define __threadfence_block __threadfence
#define __threadfence_system __threadfence

#define SIM_SECOND(first, second, ...) second
#define __ballot_sync(mask, predicate) \
    ((unsigned)sim_warp(SIM_VOTE, mask, (int)(predicate) != 0, 0, SIM_SITE))
#define __any_sync(mask, predicate) (__ballot_sync(mask, predicate) != 0)
#define __all_sync(mask, predicate) (__ballot_sync(mask, !(int)(predicate)) == 0)
#define __syncwarp(...) ((void)__ballot_sync(SIM_SECOND(0, ##__VA_ARGS__, 0xffffffffU), 0))

/* A source outside the thread's group of `width` lanes gives the thread its own value. */
SIM_INLINE unsigned sim_lane_at(unsigned index, unsigned width) {
    return (sim_position.lane & ~(width - 1)) | (index & (width - 1));
}
SIM_INLINE unsigned sim_lane_up(unsigned delta, unsigned width) {
    unsigned lane = sim_position.lane;
    return (lane & (width - 1)) >= (delta & 31) ? lane - (delta & 31) : lane;
}
SIM_INLINE unsigned sim_lane_down(unsigned delta, unsigned width) {
    unsigned lane = sim_position.lane;
    return (lane & (width - 1)) + (delta & 31) < width ? lane + (delta & 31) : lane;
}
SIM_INLINE unsigned sim_lane_xor(unsigned bits, unsigned width) {
    unsigned lane = sim_position.lane;
    return (lane ^ (bits & 31)) <= (lane | (width - 1)) ? lane ^ (bits & 31) : lane;
}

#define SIM_EXCHANGE(operation, mask, x, source)                                    \
    ({                                                                              \
        union {                                                                     \
            unsigned long long bits;                                                \
            __typeof__(+(x)) value;                                                 \
        } sim_word = {0};                                                           \
        sim_word.value = (x);                                                       \
        sim_word.bits = sim_warp(operation, mask, sim_word.bits, source, SIM_SITE); \
        sim_word;                                                                   \
    })
#define SIM_SHUFFLE_BY(lane_of, mask, x, n, ...) \
    (SIM_EXCHANGE(SIM_SHUFFLE, mask, x, lane_of(n, SIM_SECOND(0, ##__VA_ARGS__, 32))).value)
#define __shfl_sync(...) SIM_SHUFFLE_BY(sim_lane_at, __VA_ARGS__)
#define __shfl_up_sync(...) SIM_SHUFFLE_BY(sim_lane_up, __VA_ARGS__)
#define __shfl_down_sync(...) SIM_SHUFFLE_BY(sim_lane_down, __VA_ARGS__)
#define __shfl_xor_sync(...) SIM_SHUFFLE_BY(sim_lane_xor, __VA_ARGS__)
#define __match_any_sync(mask, x) ((unsigned)SIM_EXCHANGE(SIM_MATCH, mask, x, 0).bits)

/* Other types than CUDA's overloads take do not compile. */
#define SIM_WORDS int * : 0, unsigned * : 0, unsigned long long * : 0
#define SIM_ATOMIC(address, x, result, ...)                   \
    ({                                                        \
        __auto_type sim_at = (address);                       \
        (void)_Generic(sim_at, __VA_ARGS__);                  \
        __typeof__(*sim_at) sim_new = (x), sim_old = *sim_at; \
        *sim_at = (result);                                   \
        sim_old;                                              \
    })
/* CUDA also adds floats, but their sum would depend on the order of the threads. */
#define atomicAdd(p, x) SIM_ATOMIC(p, x, sim_old + sim_new, SIM_WORDS)
#define atomicSub(p, x) SIM_ATOMIC(p, x, sim_old - sim_new, int * : 0, unsigned * : 0)
#define atomicExch(p, x) SIM_ATOMIC(p, x, sim_new, SIM_WORDS, float * : 0)
#define atomicMin(p, x) \
    SIM_ATOMIC(p, x, sim_new < sim_old ? sim_new : sim_old, SIM_WORDS, long long * : 0)
#define atomicMax(p, x) \
    SIM_ATOMIC(p, x, sim_new > sim_old ? sim_new : sim_old, SIM_WORDS, long long * : 0)
#define atomicAnd(p, x) SIM_ATOMIC(p, x, sim_new &sim_old, SIM_WORDS, long long * : 0)
#define atomicOr(p, x) SIM_ATOMIC(p, x, sim_new | sim_old, SIM_WORDS, long long * : 0)
#define atomicXor(p, x) SIM_ATOMIC(p, x, sim_new ^ sim_old, SIM_WORDS, long long * : 0)
#define atomicInc(p, x) SIM_ATOMIC(p, x, sim_old >= sim_new ? 0 : sim_old + 1, unsigned * : 0)
#define atomicCAS(p, expected, x)                                                               \
    SIM_ATOMIC(p, x, sim_old == (__typeof__(sim_old))(expected) ? sim_new : sim_old, SIM_WORDS, \
               unsigned short * : 0)

#endif

/* The back-end interface: devices with their own memory, prepared kernels, streams and events.
 *
 * One thread at a time calls a device. A back end has a kernel for every core operator except
 * those that the executor handles: input, constant, parameter, variable, store, read_size, `if` and
 * loop, and Scatter, Gather, AllGather and Transfer, which become copies or collectives. */
#ifndef WEFT_KERNELS_BACKEND_H
#define WEFT_KERNELS_BACKEND_H

#include "graph/target.h"

/* A tensor as a kernel sees it: rows along its last axis, `pitch` elements apart. The pitch exceeds
 * the row's length only for a view into a wider tensor, and only where the Target accepts it. Data
 * is aligned to its element size, and a kernel touches no byte outside its operands. */
typedef struct {
    DType dtype; /* DTYPE_NONE for an absent input */
    Shape shape; /* static */
    int64_t pitch;
    Packing packing;
    int alignment; /* bytes that the address is a multiple of in every run; 0: the element's size */
} Operand;

/* The length of the last axis; 1 for a scalar. */
static inline int64_t operand_row(const Operand *operand) {
    return operand->shape.rank > 0 ? operand->shape.dim[operand->shape.rank - 1] : 1;
}

/* The distance in elements between neighbours along each axis. */
static inline void operand_strides(const Operand *operand, int64_t *strides) {
    int last = operand->shape.rank - 1;
    int64_t stride = 1;
    for (int axis = last; axis >= 0; axis--) {
        strides[axis] = stride;
        stride = axis == last ? operand->pitch : stride * operand->shape.dim[axis];
    }
}

static inline Operand dense_operand(const Type *type) {
    /* To a kernel, a string is its id. */
    Operand operand = {type->dtype == DTYPE_STRING ? DTYPE_U64 : type->dtype, type->shape, 0,
                       type->packing};
    operand.pitch = operand_row(&operand);
    return operand;
}

/* A node with its real sizes. It has passed shape inference, and its first output is not empty; its
 * inputs may be. Outputs overlap no input. */
typedef struct {
    Op op;
    const Attrs *attrs;
    int input_count, output_count;
    const Operand *inputs, *outputs;
    bool has_sizes; /* its shapes may differ in each run, so preparing it should be quick */
    /* A contraction or attention that another device computes too, and must get the same bits for.
     * So no clock may choose its kernel. */
    bool has_replica;
} Call;

typedef struct {
    const void *const *inputs;
    void *const *outputs;
    void *workspace; /* aligned to BUFFER_ALIGNMENT */
} Buffers;

/* A call made ready: running it chooses and allocates nothing. A back end's own type begins with
 * this. It runs on one stream at a time. */
typedef struct {
    const char *name; /* of the implementation, for traces */
    size_t workspace_bytes;
} Kernel;

/* Rows of bytes. Either side may be on the host or on another device of the same back end. A back
 * end tells from the address, which may also be the caller's memory on any device of its kind. */
typedef struct {
    void *to;
    const void *from;
    size_t rows, row_bytes, to_pitch, from_pitch;
} Copy;

typedef struct Event Event;

/* When a command ran, in nanoseconds of CLOCK_MONOTONIC. */
typedef struct {
    int64_t start, end;
} Span;

/* All devices of a session, on all its ranks, joined for collectives. */
typedef struct Team Team;

typedef enum {
    COLLECTIVE_REDUCE,       /* to[0] gets the terms combined, with the same bits on all devices */
    COLLECTIVE_GATHER,       /* to[i] gets the part of device i, which may be empty */
    COLLECTIVE_GATHER_EQUAL, /* the same, for equal parts that follow each other in memory */
} CollectiveKind;

/* One device's share of a collective; only the addresses differ between devices. All devices get
 * the same collectives in the same order, each on one stream. Those of one process get theirs in
 * the team's order, with no other command in between. A collective is never skipped. */
typedef struct {
    CollectiveKind kind;
    DType dtype;
    Combine combine;
    Team *team;
    const void *from;
    void *const *to;
    const size_t *bytes; /* by device: of its term or part */
} Collective;

/* A wait binds to the latest record of its event that was enqueued before it, on any device of the
 * same back end. */
typedef enum {
    COMMAND_LAUNCH,
    COMMAND_COPY,
    COMMAND_RECORD,
    COMMAND_WAIT,
    COMMAND_COLLECTIVE,
} CommandKind;

typedef struct {
    CommandKind kind;
    int tag;    /* not negative; names the command in a failure */
    Span *span; /* filled when a launch, copy or collective has run; may be null */
    union {
        struct {
            const Kernel *kernel;
            Buffers buffers;
            const Interrupt *interrupt; /* may be null */
        };
        Copy copy;
        Collective collective;
        Event *event;
    };
} Command;

enum { MAX_STREAMS = 8 };

typedef struct {
    int index;       /* from "cpu:1"; -1 for plain "cpu" */
    int threads;     /* for a CPU device: its share */
    int all_threads; /* of all the session's devices, to tell whether cores are oversubscribed */
    int streams;
    const char *isa;  /* null: the best */
    int part;         /* from "cuda:0.1", one of several devices on a GPU; else -1 */
    bool tunes;       /* time a few implementations of a kernel, and keep the fastest */
    bool no_graphs;   /* never replay commands as CUDA graphs */
    bool no_winograd; /* a CPU sums every convolution plainly */
} DeviceOptions;

/* A back end's own type begins with this. */
typedef struct {
    const struct Backend *backend;
    const Target *target;
    char name[32];
    int streams;
    int threads;
    size_t free_bytes; /* its share when it was opened; 0 where its memory is the host's */
    const char *note;  /* for people, such as that a library is missing; or null */

    /* Set by the session; may be null. A device that is stuck gives up `finish` when it is raised.
     */
    const Interrupt *interrupt;
} Device;

/* Equal for two devices, on any machines, if they cannot be in one team. */
typedef struct {
    char bytes[16];
} Hardware;

/* By which the ranks of a new team find each other. */
typedef struct {
    char bytes[128];
} Invitation;

/* How a back end makes teams. Each of its devices has one more stream, numbered Device.streams, on
 * which collectives hold up nothing else. */
typedef struct {
    /* The error says what is missing. */
    bool (*are_available)(Error *error);
    Hardware (*hardware)(const Device *device);

    /* Whether COLLECTIVE_REDUCE gives what the AllReduce kernel does, up to the order of terms. */
    bool (*reduces)(DType dtype, Combine combine);

    bool (*invite)(Invitation *invitation, Error *error);

    /* All ranks call it, with one invitation and all the devices, of which another rank's have no
     * back end. Whatever waits for the team gives up with STATUS_CANCELLED at the devices'
     * interrupt, and fails after `patience` nanoseconds unless that is 0. After any such failure
     * the team can only be disbanded. */
    Team *(*assemble)(Device *const *devices, int count, const Invitation *invitation,
                      int64_t patience, Error *error);

    /* Its devices are idle. If it `aborts`, it does not wait for other ranks at all. */
    void (*disband)(Team *team, bool aborts);
} Teams;

typedef struct Backend {
    const char *name;

    /* Appends a line for each kind of device: its name, a tab, and a description. */
    void (*describe)(Text *text);

    /* How many devices this machine has; 0, with the reason in `error`, if none can be used. Null
     * for the CPU. */
    int (*count)(Error *error);

    Device *(*open)(const DeviceOptions *options, Error *error);

    /* Introduces all of a session's devices of this back end to each other, before any command
     * that concerns two of them. May be null. */
    bool (*connect)(Device *const *devices, int count, Error *error);

    void (*close)(Device *device);

    /* Aligned to BUFFER_ALIGNMENT. */
    void *(*allocate)(Device *device, size_t bytes, Error *error);
    void (*release)(Device *device, void *memory);

    /* Copies the call, except for what its attributes point to. */
    Kernel *(*prepare)(Device *device, const Call *call, Error *error);
    void (*kernel_free)(Kernel *kernel);

    Event *(*event_create)(Device *device, Error *error);
    void (*event_free)(Event *event);

    /* Copies from the host to an idle device, and returns when `from` may be reused. Commands that
     * are enqueued afterwards see the bytes. Null where the Target reaches host memory. */
    bool (*upload)(Device *device, void *to, const void *from, size_t bytes, Error *error);

    /* Fails unless the caller's bytes lie in the memory of one device of this kind, whose index it
     * gives. Null where the Target reaches host memory. */
    bool (*locate)(const void *address, size_t bytes, int *index, Error *error);

    /* Makes the commands that are enqueued next wait for what a stream of the caller's holds now.
     * `owner` has the memory that the stream works on. Null where there are no such streams. */
    bool (*follow)(Device *device, Device *owner, void *stream, Error *error);

    /* The command and all it points to are borrowed until `finish` returns. It may not start
     * before the next `flush` or `finish`. */
    bool (*enqueue)(Device *device, int stream, const Command *command, Error *error);

    /* Sets what has been enqueued going, and returns at once. */
    void (*flush)(Device *device);

    /* Returns when all that was enqueued has run; the caller may lend its thread meanwhile. Devices
     * that it waits for must have been flushed. After a launch fails, those with higher tags may be
     * skipped, while events are still recorded; the failure with the lowest tag is reported, and
     * the device stays usable. */
    bool (*finish)(Device *device, int *failed_tag, Error *error);

    const Teams *teams; /* null where there are no collectives */
} Backend;

extern const Backend cpu_backend;
extern const Backend cuda_backend; /* only where WEFT_CUDA is defined */

/* The threads that the affinity mask and the cgroup's CPU quota allow; at least 1. */
int cpu_available_threads(void);

/* Computes nodes at once with a CPU device's kernels and threads, while that device is idle. */
Evaluator cpu_evaluator(Device *device);

#endif

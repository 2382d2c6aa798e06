/* weft: runs an ONNX model on any number of devices and gives the answer that it gives on one.
 *
 * This header is the whole interface and its reference.
 *
 * Errors     A function that can fail returns a weft_status. On failure weft_last_error() holds
 *            the message, result pointers are null, and there is nothing to free. The library
 *            never aborts, exits or prints.
 * Ownership  What a function creates, the matching *_free releases. Freeing null is harmless.
 *            Handles may be freed in any order. Returned `const char *` strings are borrowed.
 * Names      Keys of options have dashes, as on the command line. Statistics and keys of JSON have
 *            underscores.
 * Threads    A model is immutable. Any number of threads may call one session at once.
 * Callbacks  They are borrowed with their contexts, and must return: no longjmp, no exception.
 *
 *     weft_model *model;
 *     weft_session *session;
 *     weft_binding input = {"images", pictures}, output = {"detections", NULL};
 *     if (weft_model_load("detector.onnx", &model) || weft_session_create(model, NULL, &session) ||
 *         weft_session_run(session, &input, 1, &output, 1, NULL))
 *         fprintf(stderr, "%s\n", weft_last_error());
 */
#ifndef WEFT_H
#define WEFT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define WEFT_API __attribute__((visibility("default")))
#else
#define WEFT_API
#endif

/* ---- Status and text ---- */

typedef enum weft_status {
    WEFT_OK = 0,
    WEFT_BAD_MODEL = 1,       /* the file is not a valid ONNX model */
    WEFT_UNSUPPORTED = 2,     /* the model is valid but needs something that weft lacks */
    WEFT_BAD_INPUT = 3,       /* a tensor's name, type, shape or contents do not fit the model */
    WEFT_BAD_ARGUMENT = 4,    /* a null pointer, an unknown option or a malformed value */
    WEFT_DEVICE_ERROR = 5,    /* a device is missing or failed */
    WEFT_OUT_OF_MEMORY = 6,   /* on the host or on a device */
    WEFT_FILE_ERROR = 7,      /* a file cannot be read or written */
    WEFT_INTERNAL_ERROR = 8,  /* a bug in weft */
    WEFT_CANCELLED = 9,       /* by weft_session_cancel, weft_run_cancel or a callback */
    WEFT_TIMED_OUT = 10,      /* a run took longer than the option timeout allows */
    WEFT_RANKS_DISAGREE = 11, /* on the model, the options, the inputs or the call */
    WEFT_RANK_LOST = 12,      /* a rank is stuck or dead; the communicator is of no more use */
    WEFT_NOT_FINITE = 13      /* a loss or a gradient in training */
} weft_status;

/* "MAJOR.MINOR.PATCH". */
WEFT_API const char *weft_version(void);

/* The message of this thread's latest failure, valid until its next one. It is one line of UTF-8
 * in which control characters are escaped. */
WEFT_API const char *weft_last_error(void);

/* For callbacks: makes the message this thread's latest, and returns the status. */
WEFT_API weft_status weft_fail(weft_status status, const char *message);

/* Releases a text that weft returned through a `char **`. */
WEFT_API void weft_text_free(char *text);

/* Key-value pairs, which are described below. */
typedef struct weft_options weft_options;

/* ---- Tensors: dense and row-major ---- */

/* The numbers are ONNX's. */
typedef enum weft_type {
    WEFT_UNDEFINED =
        0, /* of a sequence, or of a port whose type is unstated or one that weft lacks */
    WEFT_FLOAT32 = 1,
    WEFT_UINT8 = 2,
    WEFT_INT8 = 3,
    WEFT_UINT16 = 4,
    WEFT_INT16 = 5,
    WEFT_INT32 = 6,
    WEFT_INT64 = 7,
    WEFT_STRING = 8, /* each element is a weft_string */
    WEFT_BOOL = 9,   /* one byte, 0 or 1 */
    WEFT_FLOAT16 = 10,
    WEFT_FLOAT64 = 11,
    WEFT_UINT32 = 12,
    WEFT_UINT64 = 13,
    WEFT_BFLOAT16 = 16,
    /* Each of the following takes one byte, as in Python's ml_dtypes, where an ONNX file packs two
     * or four. The code is in the low bits: the others are ignored, and 0 in what weft computes. */
    WEFT_FLOAT8E4M3FN = 17,
    WEFT_FLOAT8E4M3FNUZ = 18,
    WEFT_FLOAT8E5M2 = 19,
    WEFT_FLOAT8E5M2FNUZ = 20,
    WEFT_UINT4 = 21,
    WEFT_INT4 = 22,
    WEFT_FLOAT4E2M1 = 23,
    WEFT_FLOAT8E8M0 = 24,
    WEFT_UINT2 = 25,
    WEFT_INT2 = 26
} weft_type;

/* Any bytes, which ONNX's operators read as UTF-8. `data` may be null if `size` is 0. */
typedef struct weft_string {
    const char *data;
    size_t size;
} weft_string;

/* The type's name, such as "float32", and the bytes of an element (0 if it is unknown). */
WEFT_API const char *weft_type_name(weft_type type);
WEFT_API size_t weft_type_size(weft_type type);

typedef struct weft_tensor weft_tensor;

/* A tensor that owns its elements, which start as zeros. */
WEFT_API weft_status weft_tensor_create(weft_type type, size_t rank, const int64_t *dims,
                                        weft_tensor **tensor);

/* A tensor over the caller's memory, which must outlive it and be aligned to the element size.
 * With null `data` the tensor is only a shape, which is enough to inspect or describe. */
WEFT_API weft_status weft_tensor_wrap(weft_type type, size_t rank, const int64_t *dims, void *data,
                                      weft_tensor **tensor);

/* The same for memory on a device. That is "cuda:1", or "cuda" for whichever GPU has it, or "cpu".
 * `stream` is the CUDA stream (a cudaStream_t) on which the caller fills or reads the memory, or
 * null for the default stream. A run begins behind what that stream holds, and has ended when it
 * returns. The GPU must be one of the session's. */
WEFT_API weft_status weft_tensor_wrap_device(weft_type type, size_t rank, const int64_t *dims,
                                             void *data, const char *device, void *stream,
                                             weft_tensor **tensor);

/* Reads a serialized ONNX TensorProto (a .pb file). */
WEFT_API weft_status weft_tensor_load(const char *path, weft_tensor **tensor);

WEFT_API void weft_tensor_free(weft_tensor *tensor);

WEFT_API weft_type weft_tensor_type(const weft_tensor *tensor);
WEFT_API size_t weft_tensor_rank(const weft_tensor *tensor);
WEFT_API const int64_t *weft_tensor_dims(const weft_tensor *tensor);
WEFT_API size_t weft_tensor_bytes(const weft_tensor *tensor);
WEFT_API void *weft_tensor_data(const weft_tensor *tensor);
/* Where the data lies: "cpu", or such as "cuda:1". */
WEFT_API const char *weft_tensor_device(const weft_tensor *tensor);

/* A tensor under the name of an input or output. */
typedef struct weft_binding {
    const char *name;
    weft_tensor *tensor;
} weft_binding;

/* Sets an element of a tensor of strings to a copy of these bytes, which goes with the tensor. So
 * do the characters of a tensor that weft has made; in both cases a zero byte follows them. An
 * element may also be pointed at characters of the caller's, which must then last as long as it is
 * read. Strings lie on the host, and a run's output of strings must come with a null tensor. */
WEFT_API weft_status weft_tensor_set_string(weft_tensor *tensor, size_t index, const char *data,
                                            size_t size);

/* ---- Sequences and optionals ----
 *
 * A weft_tensor handle may stand for a sequence of tensors. It is bound and freed like any other.
 * An optional is what it holds. An empty one is a null tensor, and as an input it may be left out.
 */

/* It holds the items, so the caller may free them. A run takes items on the host. */
WEFT_API weft_status weft_sequence_create(weft_tensor *const *items, size_t count,
                                          weft_tensor **sequence);

/* -1 for what is not a sequence. */
WEFT_API int64_t weft_sequence_length(const weft_tensor *sequence);

/* One more hold on an item, which the caller frees. */
WEFT_API weft_status weft_sequence_item(const weft_tensor *sequence, size_t index,
                                        weft_tensor **item);

/* ---- DLPack: tensors of other libraries, without a copy ---- */

/* From <dlpack/dlpack.h>, which only their users need. */
struct DLManagedTensorVersioned;
struct DLManagedTensor;

/* A tensor over the same memory, which must be dense and row-major, and on the CPU (pinned or not)
 * or on a CUDA device. `stream` is as for weft_tensor_wrap_device, and is ignored on the CPU. A
 * read-only tensor cannot take an output.
 *
 * On success weft owns `managed`, and calls its deleter, in any thread, once the new tensor is
 * freed and no started run or DLPack tensor holds it. On failure the caller still owns it. */
WEFT_API weft_status weft_tensor_from_dlpack(struct DLManagedTensorVersioned *managed, void *stream,
                                             weft_tensor **tensor);

/* A DLPack tensor over the same memory, with the present shape. Its consumer calls the deleter, in
 * any thread. It and the tensor may go in either order; memory that the tensor only wraps must
 * outlive both. */
WEFT_API weft_status weft_tensor_to_dlpack(const weft_tensor *tensor,
                                           struct DLManagedTensorVersioned **managed);

/* The same for the struct of DLPack before 1.0. It cannot say that a tensor is read-only, so such a
 * tensor is refused. */
WEFT_API weft_status weft_tensor_from_dlpack_unversioned(struct DLManagedTensor *managed,
                                                         void *stream, weft_tensor **tensor);
WEFT_API weft_status weft_tensor_to_dlpack_unversioned(const weft_tensor *tensor,
                                                       struct DLManagedTensor **managed);

/* ---- Models ---- */

typedef struct weft_model weft_model;

/* An input or output as the model declares it. It is borrowed from the model. */
typedef struct weft_port weft_port;

/* Loads an ONNX file and the external data beside it. The files are mapped: they may be deleted or
 * replaced, but not rewritten in place, while the model or one of its sessions lives. A model with
 * unsupported operators loads, so that it can be inspected; weft_session_create refuses it. */
WEFT_API weft_status weft_model_load(const char *path, weft_model **model);

/* The contents of a file, at any alignment. */
typedef struct weft_file {
    const char *name;
    const void *data;
    size_t size;
} weft_file;

/* The same from memory. The first file is the model; its name is for messages, and may be null. The
 * others are its external data, each under the location by which the model refers to it. weft
 * copies what it needs, and reads nothing from disk, unless these options say so:
 *   borrow      "1" uses the bytes in place. They must then stay as they are until the model is
 *               freed, with every session, trainer and model that was made from it.
 *   folder      Where to map the external data from that is not among the files. */
WEFT_API weft_status weft_model_load_memory(const weft_file *files, size_t file_count,
                                            const weft_options *options, weft_model **model);

/* Writes an ONNX file, whole or not at all, with the model's names and metadata. Model-local
 * functions are inlined. The weights go to a second file, PATH.data, if the first would pass 2 GB,
 * or with the option external-data "1". */
WEFT_API weft_status weft_model_save(const weft_model *model, const char *path,
                                     const weft_options *options);

WEFT_API void weft_model_free(weft_model *model);

/* The inputs that a run must supply, and the outputs. An index past the end gives null. */
WEFT_API size_t weft_model_input_count(const weft_model *model);
WEFT_API size_t weft_model_output_count(const weft_model *model);
WEFT_API const weft_port *weft_model_input(const weft_model *model, size_t index);
WEFT_API const weft_port *weft_model_output(const weft_model *model, size_t index);

/* The initializers that the model also declares as inputs, from IR version 4 on. They are weights,
 * and no run takes them, unless weft_model_with_inputs says so. */
WEFT_API size_t weft_model_overridable_count(const weft_model *model);
WEFT_API const weft_port *weft_model_overridable(const weft_model *model, size_t index);

/* The model with these overridable initializers as further inputs, after its own. Every run must
 * then supply them. */
WEFT_API weft_status weft_model_with_inputs(const weft_model *model, const char *const *names,
                                            size_t count, weft_model **derived);

WEFT_API const char *weft_port_name(const weft_port *port);
/* 1 or 0, and both may hold. The type and the shape are then those of the tensors inside. */
WEFT_API int weft_port_is_sequence(const weft_port *port);
WEFT_API int weft_port_is_optional(const weft_port *port);
WEFT_API weft_type weft_port_type(const weft_port *port);
/* -1 where the model leaves the rank, or the dimension, open. */
WEFT_API int64_t weft_port_rank(const weft_port *port);
WEFT_API int64_t weft_port_dim(const weft_port *port, size_t axis);
/* The name of an open dimension, such as "batch", or "". */
WEFT_API const char *weft_port_dim_name(const weft_port *port, size_t axis);

/* How many nodes of the main graph have this ONNX operator type, such as "DequantizeLinear". */
WEFT_API size_t weft_model_operator_count(const weft_model *model, const char *op_type);

/* The model with these tensors as its outputs, in this order, and without what they do not need.
 * Any tensor will do, and comes in the layout and type that the ONNX graph gives it. A name that no
 * tensor has is a glob for the results of the main graph's nodes, such as "*"; if it matches none,
 * the call fails with WEFT_BAD_INPUT and suggests near names. Each tensor counts once. To ask for
 * one of a branch of an If fails the runs that take the other. The port of an inner tensor leaves
 * its type and shape open. */
WEFT_API weft_status weft_model_with_outputs(const weft_model *model, const char *const *names,
                                             size_t count, weft_model **derived);

/* The graph as it was loaded, in text form. */
WEFT_API weft_status weft_model_inspect(const weft_model *model, char **text);

/* The model as a JSON object (docs/inspect.md#json): its ports, opsets, operators, parameters,
 * flops and quantization, what weft lacks to run it, and every node as it was loaded. It needs no
 * session, and so works for any model that loads. `inputs` give their shapes, and may leave out any
 * input: what follows from one whose shape the model leaves open is then unknown. It reads no
 * option. */
WEFT_API weft_status weft_model_describe(const weft_model *model, const weft_binding *inputs,
                                         size_t input_count, const weft_options *options,
                                         char **json);

/* A Markdown list of the ONNX operators that weft runs, and of the core operators behind them. */
WEFT_API weft_status weft_operators(char **text);

/* ---- Operators of your own, which run on the host ---- */

/* One node of such an operator, at one moment. It and all that it gives are borrowed until the
 * callback returns. */
typedef struct weft_call weft_call;

/* Any status but WEFT_OK fails the run, with the node's name before the message of weft_fail. */
typedef weft_status (*weft_operator_callback)(void *context, weft_call *call);

/* Start from zeros: later versions add optional members at the end.
 *
 * The callbacks are called from the thread that does the run, so several sessions may be in them at
 * once. Their results must follow from the inputs and attributes alone: weft leaves out a call that
 * nothing needs, and may repeat one. On ranks every rank infers, and one computes. */
typedef struct weft_operator {
    size_t size;        /* sizeof(weft_operator) */
    const char *domain; /* null or "" for ONNX's own */
    const char *name;   /* the nodes' op_type */
    void *context;
    weft_operator_callback infer;   /* declares the outputs, while a plan is built */
    weft_operator_callback compute; /* fills them, for the whole batch */
    void (*release)(void *context); /* may be null; called once no model or session needs it */
} weft_operator;

/* The model with one more operator, in every opset and in place of any that has its domain and
 * name. Sessions, trainers and models that are made from it have it too. It has no gradient. The
 * definition and its strings are copied. After a failure `release` is not called. */
WEFT_API weft_status weft_model_with_operator(const weft_model *model,
                                              const weft_operator *definition,
                                              weft_model **derived);

WEFT_API const char *weft_call_node_name(const weft_call *call);
/* The version of the domain that the model imports, or 0. */
WEFT_API int64_t weft_call_opset(const weft_call *call);
WEFT_API size_t weft_call_input_count(const weft_call *call);
WEFT_API size_t weft_call_output_count(const weft_call *call);

/* A tensor on the host, only to be read. Null if the input is absent or past the end.
 *
 * In `infer` its data is null, except for a constant of up to 64 numbers. A length is negative if
 * only the run can tell it, as after NonZero or for a row count that keeps changing. */
WEFT_API const weft_tensor *weft_call_input(const weft_call *call, size_t index);

/* The attribute as a tensor, or null if the node lacks it: a number or a string has rank 0, and a
 * list rank 1; the numbers are int64 or float32. The names end in null. */
WEFT_API const weft_tensor *weft_call_attribute(const weft_call *call, const char *name);
WEFT_API const char *weft_call_attribute_name(const weft_call *call, size_t index);

/* In `infer`, for at least each output that the model uses. A negative length that is copied from
 * an input stands for the same length. Any other, such as -1, is left open for `compute` to give.
 */
WEFT_API weft_status weft_call_declare_output(weft_call *call, size_t index, weft_type type,
                                              size_t rank, const int64_t *dims);

/* In `compute`, for each declared output: the tensor to fill, which starts as zeros. `dims` is its
 * real shape, of the declared rank, and may be null if no length was negative. */
WEFT_API weft_status weft_call_output(weft_call *call, size_t index, const int64_t *dims,
                                      weft_tensor **tensor);

/* ---- Devices ---- */

/* One line for each kind of device on this machine: its name, a tab, and a description. */
WEFT_API weft_status weft_devices(char **text);

/* ---- Options: key-value pairs ----
 *
 * weft_session_create reads:
 *   devices     Names joined by commas: "cuda:0,cuda:1", "cpu", "cpu:0,cpu:1", "cuda:0,cpu". Plain
 *               "cuda" is the GPU whose number is this process's rank on its machine, and
 *               "cuda:0.0,cuda:0.1" are two devices on one GPU. Default: every GPU ("cuda" on
 *               ranks), else "cpu".
 *   threads     CPU threads in all, shared out among the CPU devices; each gets at least one.
 *               Default: what the affinity mask and the cgroup's quota allow.
 *   streams     Streams on each device, from 1 to 8.
 *   precision   "fp32", "tf32", "fp16" or "bf16": what convolutions, matrix products and attention
 *               multiply. Sensitive operators stay in float32, inputs and outputs keep their types,
 *               and the CPU imitates the rounding. Default: "fp32", but with a GPU a 16-bit model's
 *               own type.
 *   batch-axis  "NAME=AXIS": an input and its axis that holds the samples. Several are joined by
 *               commas. Default: the axis whose split divides the most work.
 *   rebatch     "1" lets a model with a fixed batch take any multiple of it. Each part is computed
 *               as the model would compute it alone; weft_session_notes tells the axes.
 *               A run then also offers "NAME:rows" for each output: an int64 vector of how many of
 *               its rows each part gave.
 *   memory-limit  For weights, activations and workspace on each device: bytes, or such as "64M"
 *               and "1.5G", which are binary. Default: the device's free memory. A run that cannot
 *               fit fails with WEFT_OUT_OF_MEMORY before it begins.
 *   strategy    "split" divides the batch among the devices, "pieces" runs it a part at a time, and
 *               "pipeline" gives each device a stage of the model. Default: "auto", the first of
 *               these that fits.
 *   micro-batch The most samples in a piece. Default: what fits.
 *   pin         "PATTERN=DEVICE": the ONNX nodes whose names match the glob run on that device.
 *               Several are joined by commas, and a later one wins.
 *   configuration  The name of the model's multi-device configuration whose pipeline stages are
 *               followed, or "none". Default: the one whose number of devices is closest.
 *   isa         The CPU kernels' instruction set: "avx512vnni", "avx512", "avx2", "neondot" or
 *               "generic". Default: the best that the processor has.
 *   no-winograd  "1" makes a CPU sum 3x3 convolutions plainly. That is slower, but equal windows
 *               then give equal bits wherever they lie in a picture, and INT8 weights may take
 *               less memory.
 *   tune        "1" times cuDNN's best few engines for each layer, and keeps the fastest.
 *   no-cuda-graphs  "1" launches every kernel on its own, as a debugger may need.
 *   seed        Of the model's random numbers, which follow from it and from how many runs the
 *               session has been asked for. Default: "0".
 *   trace       "1" records each run for weft_session_trace.
 *   verify      "1" checks the graph after every pass and proves every plan free of races.
 *   timeout     The seconds that a run may take, planning included, such as "30" or "2.5". Then it
 *               stops before its next kernel with WEFT_TIMED_OUT, or with WEFT_RANK_LOST if it is
 *               waiting for another rank. Default: no limit, but 300 for each wait for a rank.
 *   feed        What each of several ranks passes to a run: "whole", the default, or "share". See
 *               weft_session_create_on_ranks.
 * weft_session_run and weft_run_start read timeout, in place of the session's. It counts from when
 * the run gets its turn. weft_ranks_agree and weft_ranks_all_gather read timeout too.
 * weft_session_inspect and weft_session_describe read:
 *   after       The stage to show (see weft_stage_name). Default: the last.
 *
 * A function given a key that it does not read fails with WEFT_BAD_ARGUMENT. Null options are the
 * defaults. */
WEFT_API weft_status weft_options_create(weft_options **options);
/* Copies both strings, and replaces an earlier value of the key. */
WEFT_API weft_status weft_options_set(weft_options *options, const char *key, const char *value);
WEFT_API void weft_options_free(weft_options *options);

/* ---- Logs and progress ----
 *
 * Whatever makes sessions reads these callbacks from its options, and keeps them for as long as the
 * sessions live: weft_session_create, weft_quantize, weft_trainer_create and so on. They are called
 * from the thread that does the work, which for a started run is the session's own. Of the session
 * they may call only weft_session_cancel. What they get is borrowed for the call. */

typedef enum weft_log_level {
    WEFT_LOG_INFO = 1,   /* devices were opened, a plan was built, layers were quantized */
    WEFT_LOG_WARNING = 2 /* a line of weft_session_notes, once for each plan */
} weft_log_level;

/* The message is one line, escaped like weft_last_error. Failures are returned, and not logged. */
typedef void (*weft_log_callback)(void *context, weft_log_level level, const char *message);

/* Later versions add members at the end. */
typedef struct weft_progress {
    const char *task; /* "planning", or "quantizing" or "comparing", which plan in between */
    const char *step; /* for people, such as "preparing weights" or "layer 3 of 54" */
    int64_t done;     /* parts of the planning, or batches of this step's pass over the data */
    int64_t total;    /* at most, or -1 if unknown; it equals `done` in the last call of each */
} weft_progress;

/* Any status but WEFT_OK makes the call fail with WEFT_CANCELLED. A plan that has been begun is
 * given up, except on ranks, which finish it and keep it for the next run. */
typedef weft_status (*weft_progress_callback)(void *context, const weft_progress *progress);

/* A null callback takes an earlier one back. */
WEFT_API weft_status weft_options_set_log(weft_options *options, weft_log_callback log,
                                          void *context);
WEFT_API weft_status weft_options_set_progress(weft_options *options,
                                               weft_progress_callback progress, void *context);

/* ---- Sessions: a model on devices ---- */

typedef struct weft_session weft_session;

WEFT_API weft_status weft_session_create(const weft_model *model, const weft_options *options,
                                         weft_session **session);

/* Lets the runs that were started end first. It waits for them, unless it is called on the
 * session's own thread, from a run's callback. */
WEFT_API void weft_session_free(weft_session *session);

/* Runs the model. `inputs` names every input once, in any order. `outputs` names the results that
 * the caller wants. Where its tensor is null, on success it holds a new one on the host that the
 * caller frees. Otherwise the result is written to that tensor, which takes its shape; it must have
 * the result's type, and must have been made with at least as many elements. A name may repeat
 * where its tensors are null: each is then a hold on one result, and is freed by itself.
 * An output that is a sequence or an optional must come with a null tensor.
 * The first run with new input shapes builds a plan, and the first of all prepares the weights.
 * A row count that keeps changing, as of a list of targets, soon gets one plan for all its values.
 * Calls from several threads take turns, and none starves. After a failure the session stays
 * usable, and the caller's output tensors may hold anything. */
WEFT_API weft_status weft_session_run(weft_session *session, const weft_binding *inputs,
                                      size_t input_count, weft_binding *outputs,
                                      size_t output_count, const weft_options *options);

/* Stops the run in progress before its next kernel: it fails with WEFT_CANCELLED, on every rank,
 * and the session stays usable. Without a run nothing happens. It returns at once, and is safe in
 * any thread and in a signal handler. */
WEFT_API void weft_session_cancel(weft_session *session);

/* The names of the compiler's stages, in order; null past the last. */
WEFT_API const char *weft_stage_name(size_t index);

/* The graph for these inputs' shapes after one stage, in text form. Nothing is run. From placement
 * on, comment lines follow with each device's work and memory, the bytes moved and the reason for
 * each gather. */
WEFT_API weft_status weft_session_inspect(weft_session *session, const weft_binding *inputs,
                                          size_t input_count, const weft_options *options,
                                          char **text);

/* The same facts as a JSON object (docs/inspect.md#json): every node and tensor, each device's
 * work, and what moves between them. After the last stage it also has streams, kernels and memory.
 * No weight is prepared for it. */
WEFT_API weft_status weft_session_describe(weft_session *session, const weft_binding *inputs,
                                           size_t input_count, const weft_options *options,
                                           char **json);

/* The latest run of a session made with "trace", as Chrome trace JSON. */
WEFT_API weft_status weft_session_trace(weft_session *session, char **json);

/* Lines for people about the plan of the latest run, such as which device idles and why. The text
 * is empty if there is nothing to say. */
WEFT_API weft_status weft_session_notes(weft_session *session, char **text);

/* Reads one of the session's figures:
 *   devices, threads  what the session runs on
 *   plans_built       plans built so far
 *   plan_ms           the time that the latest of them took, preparing weights included
 *   weights_prepared  tensors derived from the weights (folded, packed, uploaded) so far
 *   weights_packed    those of them that are packed for a kernel
 *   weight_bytes      what those hold now, on all devices
 *   arena_bytes       memory for activations and workspace, on all devices
 *   memory_limit      of each device
 *   peak_bytes        the most that has counted against it on any device of this process so far;
 *                     "peak_bytes:cpu:1" tells it of one device
 *   divided_share     of the latest run's work, from 0 to 1: what is neither replicated nor done by
 *                     one device for all the samples; 0 on one device */
WEFT_API weft_status weft_session_statistic(weft_session *session, const char *name, double *value);

/* ---- Asynchronous runs ---- */

typedef struct weft_run weft_run;

/* Called once when a run has ended, well or not: on the session's thread, whose next run waits
 * meanwhile, or, if the run had not begun, in the call that cancels it. It may call any function,
 * and so free the run or the session, but it cannot wait for a later run of that session. */
typedef void (*weft_run_callback)(void *context, weft_run *run);

/* Like weft_session_run, but returns at once. The session's own thread does the started runs in
 * order, so one may read a tensor that an earlier one writes; it does so even if that has failed.
 * They take turns with other calls.
 *
 * The bindings and options are copied and the tensors are held, so the caller may free them all.
 * Memory that a tensor only wraps must stay until the run has ended, and until then nobody else may
 * write an input or look at an output.
 *
 * `on_end` may be null. Or `run` may be, and the callback then only borrows the run. After a
 * failure here there is no run and no callback; bad inputs are the failure of the run. A session on
 * ranks cannot start runs, since its communicator may be used only by the caller's thread. */
WEFT_API weft_status weft_run_start(weft_session *session, const weft_binding *inputs,
                                    size_t input_count, const weft_binding *outputs,
                                    size_t output_count, const weft_options *options,
                                    weft_run_callback on_end, void *context, weft_run **run);

/* 1 if the run has ended or ends within so many seconds, else 0. With 0 seconds it never blocks. */
WEFT_API int weft_run_poll(weft_run *run, double seconds);

/* Waits for the run and, unless called from there, for its callback. Gives the run's status, with
 * the message in this thread's weft_last_error. Any threads may wait, any number of times. */
WEFT_API weft_status weft_run_wait(weft_run *run);

/* Waits likewise, and gives the result for `outputs[index]`: a new tensor, or one more hold on the
 * tensor that was bound there. Either way the caller frees it, before or after the run. */
WEFT_API weft_status weft_run_output(weft_run *run, size_t index, weft_tensor **tensor);

/* Stops this run before its next kernel, or takes it out of the queue. It then ends with
 * WEFT_CANCELLED, unless it has got too far. Not for signal handlers; see weft_session_cancel. */
WEFT_API void weft_run_cancel(weft_run *run);

/* Cancels the run if it has not ended, and waits for it. So afterwards weft touches neither its
 * memory nor its callback's context. */
WEFT_API void weft_run_free(weft_run *run);

/* ---- Ranks: several processes, on one machine or many ---- */

/* How the ranks reach each other. weft_mpi.h makes one over MPI, and any other transport can fill
 * one in. Start from zeros: later versions add optional members at the end.
 *
 * No callback may block. Those with a result give 0, or an error code of the transport's own. weft
 * calls them only from the thread that called weft. Messages from one rank to another are matched
 * in order, both ends give the same length, and none is empty or goes to the rank itself. */
typedef struct weft_communicator {
    size_t size; /* sizeof(weft_communicator) */
    int rank, rank_count;
    void *context;

    /* Start a transfer. `data` is the transport's until the request has ended. */
    int (*send)(void *context, int rank, const void *data, size_t bytes, void **request);
    int (*receive)(void *context, int rank, void *data, size_t bytes, void **request);

    /* Makes progress, and sets `*done` to 1, which ends the request, or to 0. */
    int (*test)(void *context, void *request, int *done);

    /* Ends a request that is not done or has failed, after a rank was lost. */
    void (*abandon)(void *context, void *request);
} weft_communicator;

/* The functions below are collective, as are weft_session_run and weft_session_inspect of a session
 * on ranks: all ranks make the same calls in the same order, and one at a time on a communicator.
 * A failure on any rank is the failure of all, with one status and message. The exception is
 * WEFT_RANK_LOST, which each rank finds for itself when it has waited in vain. */

/* A session on the devices of all ranks, which are called "rank1/cpu" and so on. The options apply
 * to each rank, and all but threads and timeout must be the same on all, as must the model. By
 * default ranks that share cores divide them. The communicator's context must outlive the session.
 * With a null communicator this is weft_session_create.
 *
 * With feed "whole", every rank passes the same inputs and gets all of the outputs.
 *
 * With feed "share", each rank passes its own samples, any number of them or none, and the result
 * is that of all the shares joined in the order of the ranks. A sample's index counts in that
 * whole. Of an output whose rows follow the samples in order, a rank gets its own samples' rows; of
 * any other, all. The option batch-axis names the inputs that hold samples; it is needed where the
 * model's open axes leave doubt, and weft_session_notes tells which were taken. The other inputs
 * must be the same on all ranks.
 *
 * The statistics on weights and arenas are those of this rank's devices. */
WEFT_API weft_status weft_session_create_on_ranks(const weft_model *model,
                                                  const weft_communicator *communicator,
                                                  const weft_options *options,
                                                  weft_session **session);

/* Gives every rank a new tensor: the ranks' parts joined in order along the axis. Their lengths
 * there may differ, and be 0; their types and other axes must agree. */
WEFT_API weft_status weft_ranks_all_gather(const weft_communicator *communicator,
                                           const weft_tensor *part, size_t axis,
                                           const weft_options *options, weft_tensor **whole);

/* With WEFT_OK, waits for all ranks. Any other status tells them that this rank has failed on its
 * own, such as on a file: it takes the place of whichever collective call the others make next, and
 * makes that fail with this status and message. */
WEFT_API weft_status weft_ranks_agree(const weft_communicator *communicator, weft_status status,
                                      const char *message, const weft_options *options);

/* ---- Data sets ---- */

typedef struct weft_batch {
    const weft_binding *inputs; /* as for weft_session_run */
    size_t input_count;         /* 0 after the last batch */
    const char *origin;         /* for messages, such as the file's name; may be null */
} weft_batch;

/* Samples that weft can go through several times. Start from zeros: later versions add optional
 * members at the end.
 *
 * weft calls back only from the thread that called it. Any status but WEFT_OK, such as
 * WEFT_CANCELLED, ends that call with the same status and with this thread's latest message (see
 * weft_fail). A model with a fixed batch takes any multiple of it. On ranks, each gives the same
 * batches or, with the option feed, its share of each. */
typedef struct weft_data {
    size_t size; /* sizeof(weft_data) */
    void *context;

    /* Begins a pass, the first too. All passes must give the same samples, and weft may leave one
     * before its end. `purpose` is a few words for a progress display, such as "histograms" or
     * "layer 3 of 54", and is borrowed for the call. */
    weft_status (*rewind)(void *context, const char *purpose);

    /* Fills in a zeroed batch, which weft borrows until it next calls back or returns. */
    weft_status (*next)(void *context, weft_batch *batch);
} weft_data;

/* What a function has found in its passes over a data set. */
typedef struct weft_report weft_report;

/* Lines for people, such as how many layers were quantized. */
WEFT_API weft_status weft_report_notes(const weft_report *report, char **text);

/* With the option trace: the last run, as Chrome trace JSON. */
WEFT_API weft_status weft_report_trace(const weft_report *report, char **json);

/* The rows below are borrowed from the report, as are their strings. Later versions add members at
 * the end, so never step from one row to the next by pointer. An index past the end gives null.
 *
 * A signal-to-noise ratio is 10 log10 of the sum of the reference's squares over that of the
 * errors' squares. It is infinite where there is no error. */

/* A tensor of the model A, and how far B's is from it. */
typedef struct weft_difference {
    const char *name, *name_in_b;
    const char *remark;   /* for people, such as that the shapes differ; or "" */
    int64_t elements;     /* that were compared: those of the batches in which the shapes agree */
    double snr_db;        /* NaN if the shapes never agree */
    double largest_error; /* likewise; infinite for NaN or infinity on one side alone */
    double top_class_agreement; /* from 0 to 1 for an output that is a matrix of scores; else NaN */
    int is_output;
    int diverges; /* the ratio is below the threshold, or the shapes differ in some batch */
} weft_difference;

/* From weft_compare, in the order of A's graph. */
WEFT_API size_t weft_report_difference_count(const weft_report *report);
WEFT_API const weft_difference *weft_report_difference(const weft_report *report, size_t index);

/* What happens when this layer alone is quantized. */
typedef struct weft_layer_harm {
    const char *name, *op_type;
    const char *tensor; /* the output, or the last layer's result, that fares worst */
    double snr_db;      /* of that */
    int kept_float;     /* by the option min-snr */
} weft_layer_harm;

/* From weft_compare, or from weft_quantize if min-snr took layers out; the most harmful first. */
WEFT_API size_t weft_report_layer_harm_count(const weft_report *report);
WEFT_API const weft_layer_harm *weft_report_layer_harm(const weft_report *report, size_t index);

WEFT_API void weft_report_free(weft_report *report);

/* ---- Quantization ---- */

/* Gives the model with QuantizeLinear and DequantizeLinear nodes, calibrated on the data. It can be
 * run at once, or saved. On CPU devices it does not depend on the batches, devices or ranks. With a
 * communicator the call is collective, and every rank gets the model. `communicator` and `report`
 * may be null.
 *
 * It reads the options of weft_session_create, and:
 *   method      "mse", the default, "max", "percentile" or "entropy".
 *   percentile  For that method. Default: "99.99".
 *   target      "tensorrt", the default, for symmetric int8; "cpu" for uint8 activations.
 *   include, include-type  Quantize only the layers whose names match one of these globs, or that
 *               are of one of these operator types. Several are joined by commas.
 *   exclude, exclude-type  Leave such nodes in float, included or not.
 *   attention   "1" also quantizes the MatMuls of two activations.
 *   weight-bits From 2 to 8, the default. The weights are stored as int8 in any case.
 *   float-weights  "1" keeps the weights as floats, behind a QuantizeLinear of their own.
 *   min-snr     An accuracy budget in dB, such as "30". The most harmful layers return to float
 *               until every output has this signal-to-noise ratio on the data, measured as
 *               weft_compare measures a layer's harm. It fails with WEFT_BAD_INPUT if that leaves
 *               no layer quantized.
 *   layer-samples  With min-snr: as for weft_compare, but at least 1. */
WEFT_API weft_status weft_quantize(const weft_model *model, const weft_data *data,
                                   const weft_communicator *communicator,
                                   const weft_options *options, weft_model **quantized,
                                   weft_report **report);

/* ---- Comparing ---- */

/* Runs two models with the same inputs on the data, and reports how far B is from A: for the
 * outputs and every computed tensor that both have under one name. It also ranks the layers that
 * are quantized in B by the error of A's outputs when that one layer is taken from B. Where an
 * output is not a float, or follows a selection such as NMS or TopK, the last layers' results stand
 * in for it, and columns as large as boxes are measured apart from scores beside them. With a
 * communicator, which may be null, the call is collective, and every rank gets the report.
 *
 * It reads the options of weft_session_create, and:
 *   threshold   The signal-to-noise ratio in dB below which a tensor diverges. Default: "80".
 *   layer-samples  How many of the first samples rank the layers. Each layer takes a session and a
 *               pass over them. "0" leaves the ranking out. Default: "16". */
WEFT_API weft_status weft_compare(const weft_model *a, const weft_model *b, const weft_data *data,
                                  const weft_communicator *communicator,
                                  const weft_options *options, weft_report **report);

/* ---- Looking into a run ----
 *
 * These take the inputs of one run, and make sessions of their own with the options of
 * weft_session_create. With a communicator, which may be null, they are collective, and every rank
 * gets the results. */

/* The time that went to a node, an operator type or a device. Where several devices or streams
 * work at once, it is the sum of theirs. */
typedef struct weft_timing {
    const char *name;
    const char *op_type; /* "" for a device */
    const char *kernel;  /* that does most of a node's arithmetic; else "" */
    /* The other ONNX nodes whose work is done with a node's, such as the Relu after a Conv. */
    const char *const *fused_names, *const *fused_types;
    size_t fused_count;
    double ms;     /* the median over the runs; of an operator type, the sum of its nodes' */
    double share;  /* of the table's total, from 0 to 1 */
    double flops;  /* in one run */
    int64_t steps; /* kernels and copies in one run */
    int is_added;  /* it is no ONNX node but work that weft adds, such as "Scatter" */
} weft_timing;

typedef enum weft_grouping {
    WEFT_BY_NODE = 0,    /* the slowest first; a node that needs no kernel or copy has no row */
    WEFT_BY_OP_TYPE = 1, /* likewise */
    WEFT_BY_DEVICE = 2   /* in the order of the devices */
} weft_grouping;

/* Times each kernel. It also reads the option runs, from 1 to 10000. Default: "20". */
WEFT_API weft_status weft_profile(const weft_model *model, const weft_binding *inputs,
                                  size_t input_count, const weft_communicator *communicator,
                                  const weft_options *options, weft_report **report);
WEFT_API size_t weft_report_timing_count(const weft_report *report, weft_grouping by);
WEFT_API const weft_timing *weft_report_timing(const weft_report *report, weft_grouping by,
                                               size_t index);

/* The earliest node whose result has a NaN. */
typedef struct weft_nan {
    const char *message; /* all of it for people, as one line like weft_last_error's */
    const char *node, *op_type, *tensor;
    int64_t count;           /* of NaNs; 0 if the tensor could not be fetched, and then */
    const int64_t *position; /* this is null. Else it is that of the first, in the whole batch */
    size_t rank;
    int inputs_have_nan, inputs_have_infinity;
} weft_nan;

/* Checks the result of every node, whether or not an output depends on it. Infinities are no cause
 * for alarm, nor is a tensor whose NaNs the model itself replaces, with IsNaN and Where. To find a
 * NaN is no failure: weft_report_nan gives it, or null. The option feed must be "whole". */
WEFT_API weft_status weft_find_nan(const weft_model *model, const weft_binding *inputs,
                                   size_t input_count, const weft_communicator *communicator,
                                   const weft_options *options, weft_report **report);
WEFT_API const weft_nan *weft_report_nan(const weft_report *report);

/* Gives the model with weft's placement for these inputs, which may be shapes alone, in ONNX's
 * multi-device annotations. Nothing is run. The configuration is called "weft-2" for two devices,
 * and replaces one of that name. The report, which may be null, has notes on what the annotations
 * cannot express. The option feed must be "whole". */
WEFT_API weft_status weft_annotate(const weft_model *model, const weft_binding *inputs,
                                   size_t input_count, const weft_communicator *communicator,
                                   const weft_options *options, weft_model **annotated,
                                   weft_report **report);

/* ---- Training ---- */

/* A model's weights on devices, with their gradients and an optimizer's state. One thread at a time
 * calls it. With a communicator all calls are collective, except those that only name tensors. */
typedef struct weft_trainer weft_trainer;

/* `teacher` is for the loss distill and may be null: the model without its Q/DQ nodes then teaches.
 * `communicator` may be null.
 *
 * With the option rebatch, the loss and the gradients are the means over the parts of a batch;
 * the gradients of an external loss add up.
 * It reads the options of weft_session_create, and:
 *   loss        "distill": the sum of the mean squared errors against the teacher, at the inputs of
 *               the layers and the results of the last ones; plus, for each output that follows a
 *               selection such as NMS, the mean absolute error at the rows that the teacher
 *               selects. "output:NAME": the mean of that tensor of the model. "cross-entropy:NAME":
 *               NAME is the tensor of class scores, with integer labels in the input "labels"; or,
 *               if the model has no such tensor, it is the labels' input, and the scores are the
 *               first output. The classes are on axis 1 or the last. Negative labels do not count.
 *               "external": the caller supplies gradients. It has no default.
 *   optimizer   "adam", the default, "adamw" or "sgd", each as PyTorch defines it.
 *   lr          The learning rate. Default: "1e-5", for fine-tuning.
 *   momentum    For sgd. Default: "0".
 *   beta1, beta2, epsilon  For adam and adamw. Defaults: "0.9", "0.999", "1e-8".
 *   weight-decay  Default: "0.01" for adamw, else "0".
 *   warmup-steps  The rate rises linearly over so many updates.
 *   schedule    "constant", the default, or "cosine", which falls to 0 at the update `steps`.
 *   steps       The number of updates over which the schedule "cosine" falls.
 *   clip-norm   Scales the gradients down wherever their norm, all together, is larger.
 *   accumulate  The batches whose gradients are averaged for an update. Default: "1".
 *   train, freeze  Globs of initializers' names, joined by commas, that are trained, or are not,
 *               whatever weft would choose. By default it trains weights, biases, embeddings and
 *               normalization gains.
 *   learn-scales  "1" also trains the scales of Q/DQ nodes.
 *   batch-norm  "model", the default, follows each node's training mode. "batch" normalizes with
 *               the whole batch's statistics, and tracks them; "frozen" uses the stored ones.
 *   seed        For dropout and other random numbers. Default: "0". */
WEFT_API weft_status weft_trainer_create(const weft_model *model, const weft_model *teacher,
                                         const weft_communicator *communicator,
                                         const weft_options *options, weft_trainer **trainer);
WEFT_API void weft_trainer_free(weft_trainer *trainer);

/* Its inputs are those of a batch: the model's, and any labels. It is borrowed from the trainer,
 * and serves only to look at them. */
WEFT_API const weft_model *weft_trainer_signature(const weft_trainer *trainer);

/* Computes a batch's loss and gradients. With the loss external, the inputs also have
 * "NAME:gradient" for each of the model's float outputs: the gradient of the caller's loss by it.
 *
 * A loss that is not finite is WEFT_NOT_FINITE, with a message that names the first bad tensor.
 * After that, or after bad input, the weights are as they were. `loss` may be null. */
WEFT_API weft_status weft_trainer_backward(weft_trainer *trainer, const weft_binding *inputs,
                                           size_t input_count, double *loss);

/* Moves the weights by the gradients, unless one of those is not finite. */
WEFT_API weft_status weft_trainer_update(weft_trainer *trainer);

/* weft_trainer_backward, and then, once `accumulate` batches have come, weft_trainer_update. */
WEFT_API weft_status weft_trainer_step(weft_trainer *trainer, const weft_binding *inputs,
                                       size_t input_count, double *loss);

/* The model's outputs, as for weft_session_run, just as the next weft_trainer_backward will compute
 * them. It changes nothing. */
WEFT_API weft_status weft_trainer_forward(weft_trainer *trainer, const weft_binding *inputs,
                                          size_t input_count, weft_binding *outputs,
                                          size_t output_count);

/* A batch's loss without dropout and with the stored statistics. It changes nothing. */
WEFT_API weft_status weft_trainer_evaluate(weft_trainer *trainer, const weft_binding *inputs,
                                           size_t input_count, double *loss);

typedef enum weft_role {
    WEFT_ROLE_WEIGHT = 0,    /* under its initializer's name */
    WEFT_ROLE_STATISTIC = 1, /* batch norm's, likewise */
    WEFT_ROLE_GRADIENT = 2,  /* "NAME:gradient"; the sum over the batches, if they accumulate */
    WEFT_ROLE_STATE = 3      /* the optimizer's: "NAME:momentum", "NAME:variance" */
} weft_role;

/* The name of each tensor that training changes; null past the last. `role` may be null. */
WEFT_API const char *weft_trainer_tensor_name(const weft_trainer *trainer, size_t index,
                                              weft_role *role);

/* Copies such tensors to the host, as weft_session_run does outputs whose tensors are null, or from
 * it. They are float32, unless the model's are float64. A weight that the model stores as integers
 * is the real number behind them. */
WEFT_API weft_status weft_trainer_get(weft_trainer *trainer, weft_binding *tensors, size_t count);
WEFT_API weft_status weft_trainer_set(weft_trainer *trainer, const weft_binding *tensors,
                                      size_t count);

/* The user's model with the present weights and statistics under their initializers' names. */
WEFT_API weft_status weft_trainer_export(weft_trainer *trainer, weft_model **model);

/* Writes all that training has changed to a file, whole or not at all: weights, statistics, the
 * optimizer's state, the counts of steps and batches, and gradients that await an update. The file
 * does not depend on the devices, and rank 0 writes it. `extras` are tensors of the caller's own,
 * such as a best loss, and may be null. A weight that is no longer finite is WEFT_NOT_FINITE, and
 * an earlier file then stays. */
WEFT_API weft_status weft_trainer_save_checkpoint(weft_trainer *trainer, const char *path,
                                                  const weft_binding *extras, size_t extra_count);

/* Continues from such a file, which every rank reads. The trainer must have the same model, trained
 * tensors and kind of optimizer; its devices, rate and schedule may differ. A file that is damaged
 * or does not fit changes nothing. The tensors of `extras` must be null: each gets a new one if the
 * file has an extra of its name. */
WEFT_API weft_status weft_trainer_load_checkpoint(weft_trainer *trainer, const char *path,
                                                  weft_binding *extras, size_t extra_count);

/* Reads one of the figures of weft_session_statistic, or:
 *   steps, batches  the updates and the backward passes so far
 *   lr              the rate of the next update
 *   gradient_norm   at the latest update, before clipping
 *   trained_elements  of all the weights */
WEFT_API weft_status weft_trainer_statistic(weft_trainer *trainer, const char *name, double *value);

/* As for a session, about the latest weft_trainer_backward. */
WEFT_API weft_status weft_trainer_notes(weft_trainer *trainer, char **text);
WEFT_API weft_status weft_trainer_trace(weft_trainer *trainer, char **json);

#ifdef __cplusplus
}
#endif

#endif

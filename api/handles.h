/* What stands behind the public handles, and how a failure reaches the caller. */
#ifndef WEFT_API_HANDLES_H
#define WEFT_API_HANDLES_H

#include "api/listener.h"
#include "onnx/model.h"
#include "passes/patterns.h"

#include <stdatomic.h>

/* This thread's error, which weft_last_error reads. */
Error *thread_error(void);

/* WEFT_OK, or the status in this thread's error. */
static inline weft_status status_of(bool succeeded) {
    if (succeeded)
        return WEFT_OK;
    Status status = thread_error()->status;
    return status == STATUS_OK ? WEFT_INTERNAL_ERROR : (weft_status)status;
}

/* Fails unless the pointer is set: `if (!GIVEN(model)) return WEFT_BAD_ARGUMENT`. */
#define GIVEN(argument) GIVEN_TO(__func__, argument)
#define GIVEN_TO(function, argument) \
    ((argument) != NULL ||           \
     FAIL(thread_error(), STATUS_BAD_ARGUMENT, "%s: %s is null", function, #argument))

/* Hands a finished text to the caller, or releases it if it was not `written`. */
weft_status give_text(Text *text, bool written, char **result);

struct weft_tensor {
    Tensor tensor;
    bool owns_data;
    size_t capacity; /* its bytes when it was made; as an output it may take a smaller shape */

    bool is_on_gpu;
    int gpu;
    char device[16];
    void *stream;

    bool is_sequence; /* then `tensor` is all zero */
    weft_tensor **items;
    size_t length;

    bool is_read_only;
    atomic_int other_holders;     /* beyond the first: runs, and DLPack tensors made of it */
    void (*release)(void *owner); /* gives the data back to its owner; may be null */
    void *owner;
    Arena characters; /* of the strings that were set */
};

/* One more holder, who lets go with weft_tensor_free. Null stays null. */
weft_tensor *tensor_retain(const weft_tensor *tensor);

/* A handle for a tensor on the host; null if memory runs out. */
weft_tensor *tensor_handle(const Tensor *tensor, bool owns_data);

/* An empty sequence with room for so many items, which it will free; null if memory runs out. */
weft_tensor *sequence_handle(size_t capacity);

struct weft_model {
    Model *model;
    atomic_int references; /* the caller's, and one for each session and derived model */
    weft_model *base;      /* that it is derived from, or null */

    /* Of a trainer's models, as in PassOptions. */
    bool has_variables;
    struct Variable *const *trained;
    int trained_count;

    void (*release)(void *context); /* of the operator that it adds; may be null */
    void *context;
};

/* model_derive for handles. It takes the unit. A null unit or graph is an earlier failure. */
weft_model *model_with_graph(const weft_model *base, Unit *unit, const Graph *graph,
                             bool keeps_outputs, Error *error);

weft_model *model_retain(const weft_model *model);

/* Ends in null. */
extern const char *const session_keys[];

/* Null options have no callbacks. */
Listener options_listener(const weft_options *options);

/* Null stays null. A failure is in this thread's error. */
bool options_clone(const weft_options *options, weft_options **clone);

/* The option's value, or null. */
const char *option_text(const weft_options *options, const char *key);

/* These leave `*value` as it is if the option is not set. */
bool option_integer(const weft_options *options, const char *key, int lowest, int highest,
                    int *value, Error *error);
bool option_flag(const weft_options *options, const char *key, bool *value, Error *error);
bool option_decibels(const weft_options *options, const char *key, double *value, Error *error);

/* From 0 to below the limit, which is 1 or infinite. */
bool option_real(const weft_options *options, const char *key, double limit, double *value,
                 Error *error);

/* The position among `names`, which ends in null; 0 if the option is not set. */
bool option_choice(const weft_options *options, const char *key, const char *const *names,
                   int *choice, Error *error);

/* Those that commas join; none if the option is not set. */
bool option_patterns(const weft_options *options, const char *key, Patterns *patterns, Arena *arena,
                     Error *error);

void option_remove(weft_options *options, const char *key);

/* If it is set. A failure is in this thread's error. */
bool option_copy(weft_options *to, const weft_options *from, const char *key);

/* Gives new options with the callbacks and the keys that a session reads. It fails on any other key
 * that is not among `own_keys`, which ends in null. The caller frees them also after a failure. */
bool split_session_options(const weft_options *options, const char *const *own_keys,
                           weft_options **session_options, Error *error);

/* Fails on a key that is not among `keys`, which ends in null. */
bool options_check(const weft_options *options, const char *const *keys, Error *error);

/* Whether [text, end) is a decimal number within the bounds. */
bool parse_integer(const char *text, const char *end, int lowest, int highest, int *value);

/* Reads digits with perhaps a point, and gives what follows them. strtod would follow the locale of
 * the program that embeds weft. */
const char *parse_decimal(const char *text, double *number);

#endif

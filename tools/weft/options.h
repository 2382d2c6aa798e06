/* The table of the command's options. Parsing, checking and help all read it. */
#ifndef WEFT_TOOLS_OPTIONS_H
#define WEFT_TOOLS_OPTIONS_H

#include <stdbool.h>

typedef enum {
    OPTION_INPUT,
    OPTION_SHAPE,
    OPTION_DATA,
    OPTION_BATCH,
    OPTION_SAMPLES,
    OPTION_ROWS,
    OPTION_OUTPUT,
    OPTION_EXTERNAL_DATA,
    OPTION_ALL,
    OPTION_ROW_COUNTS,
    OPTION_TENSOR,
    OPTION_ONLY_TENSORS,
    OPTION_STOP_AT_NAN,
    OPTION_TRACE,
    OPTION_RUNS,
    OPTION_WARMUP,
    OPTION_PROFILE,
    OPTION_JSON,
    OPTION_AFTER,
    OPTION_DOT,
    OPTION_HTML,
    OPTION_EPOCHS,
    OPTION_NO_SHUFFLE,
    OPTION_TEACHER,
    OPTION_QUANTIZE,
    OPTION_CALIBRATION_SAMPLES,
    OPTION_LOSS,
    OPTION_STEPS,
    OPTION_OPTIMIZER,
    OPTION_LR,
    OPTION_MOMENTUM,
    OPTION_BETA1,
    OPTION_BETA2,
    OPTION_EPSILON,
    OPTION_WEIGHT_DECAY,
    OPTION_WARMUP_STEPS,
    OPTION_SCHEDULE,
    OPTION_CLIP_NORM,
    OPTION_ACCUMULATE,
    OPTION_TRAIN,
    OPTION_FREEZE,
    OPTION_LEARN_SCALES,
    OPTION_BATCH_NORM,
    OPTION_VALIDATION,
    OPTION_VALIDATE_EVERY,
    OPTION_LOG,
    OPTION_CHECKPOINT,
    OPTION_CHECKPOINT_EVERY,
    OPTION_RESUME,
    OPTION_METHOD,
    OPTION_PERCENTILE,
    OPTION_TARGET,
    OPTION_INCLUDE,
    OPTION_INCLUDE_TYPE,
    OPTION_EXCLUDE,
    OPTION_EXCLUDE_TYPE,
    OPTION_ATTENTION,
    OPTION_WEIGHT_BITS,
    OPTION_FLOAT_WEIGHTS,
    OPTION_THRESHOLD,
    OPTION_MIN_SNR,
    OPTION_LAYER_SAMPLES,
    OPTION_SIZE,
    OPTION_LETTERBOX,
    OPTION_SCALE,
    OPTION_MEAN,
    OPTION_STD,
    OPTION_BGR,
    OPTION_DEVICES,
    OPTION_THREADS,
    OPTION_STREAMS,
    OPTION_PRECISION,
    OPTION_BATCH_AXIS,
    OPTION_REBATCH,
    OPTION_MEMORY_LIMIT,
    OPTION_STRATEGY,
    OPTION_MICRO_BATCH,
    OPTION_PIN,
    OPTION_CONFIGURATION,
    OPTION_ISA,
    OPTION_NO_WINOGRAD,
    OPTION_TUNE,
    OPTION_NO_CUDA_GRAPHS,
    OPTION_SEED,
    OPTION_TIMEOUT,
    OPTION_VERIFY,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT
} OptionId;

/* Bits, so that an option can belong to several commands. */
typedef enum {
    FOR_DEVICES = 1 << 0,
    FOR_RUN = 1 << 1,
    FOR_BENCH = 1 << 2,
    FOR_INSPECT = 1 << 3,
    FOR_OPERATORS = 1 << 4,
    FOR_QUANTIZE = 1 << 5,
    FOR_COMPARE = 1 << 6,
    FOR_TRAIN = 1 << 7,
    FOR_ANNOTATE = 1 << 8,
    FOR_INPUTS = FOR_RUN | FOR_BENCH | FOR_INSPECT | FOR_ANNOTATE,
    FOR_CALIBRATION = FOR_QUANTIZE | FOR_TRAIN,
    FOR_DATA = FOR_CALIBRATION | FOR_COMPARE,
    FOR_MODELS = FOR_INPUTS | FOR_DATA,
    FOR_ALL = FOR_MODELS | FOR_DEVICES | FOR_OPERATORS
} CommandSet;

/* The headings of the help. The options of GROUP_TRAINING, GROUP_QUANTIZATION, GROUP_ACCURACY and
 * GROUP_SESSION are the library's, under the same names. */
typedef enum {
    GROUP_MAIN,
    GROUP_TRAINING,
    GROUP_RECORDS,
    GROUP_QUANTIZATION,
    GROUP_ACCURACY,
    GROUP_PICTURES,
    GROUP_SESSION,
    GROUP_GENERAL,
    GROUP_COUNT
} OptionGroup;

typedef struct {
    bool (*accepts)(const char *value);
    const char *expected; /* completes "expected ..." */
} Syntax;

typedef struct {
    const char *name;  /* without the dashes */
    const char *value; /* its placeholder in the help; null for a flag */
    OptionGroup group;
    CommandSet commands;
    const char *help;
    const Syntax *syntax;  /* null if any text will do */
    char letter;           /* of the short form, or 0 */
    bool repeats;          /* each value counts, not the last alone */
    const char *data_help; /* if not null, the help for the commands of FOR_DATA */
    const char *choices;   /* the values that a shell offers, joined by spaces; or null */
} Option;

extern const Option OPTIONS[OPTION_COUNT];

#endif

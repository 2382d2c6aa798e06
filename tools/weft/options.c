#include "tools/weft/options.h"

#include "tools/weft/picture.h"
#include "tools/weft/values.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_REPETITIONS = 100000000 };

static bool is_count(const char *text) {
    int64_t value;
    return parse_whole_number(text, &value) && value <= MOST_REPETITIONS;
}

static bool is_positive_count(const char *text) {
    int64_t value;
    return parse_whole_number(text, &value) && value >= 1 && value <= MOST_REPETITIONS;
}

static bool is_named_shape(const char *text) {
    const char *equals = strrchr(text, '=');
    Shape shape;
    return parse_shape(equals ? equals + 1 : text, &shape);
}

static bool is_picture_size(const char *text) {
    Shape size;
    return parse_shape(text, &size) && (size.rank == 1 || size.rank == 2) &&
           picture_size_is_valid(size.dims[0], size.dims[size.rank - 1]);
}

static bool is_channel_values(const char *text) {
    ChannelValues numbers;
    return parse_channel_values(text, &numbers);
}

static bool is_channel_divisors(const char *text) {
    ChannelValues numbers;
    if (!parse_channel_values(text, &numbers))
        return false;
    for (size_t i = 0; i < numbers.count; i++)
        if (numbers.values[i] == 0)
            return false;
    return true;
}

static bool is_seconds(const char *text) {
    char *end;
    double seconds = strtod(text, &end);
    return !*end && seconds > 0 && seconds <= MOST_REPETITIONS;
}

static const Syntax SECONDS = {is_seconds, "seconds above 0, such as 30 or 2.5"};
static const Syntax COUNT = {is_count, "a whole number from 0 to 100000000"};
static const Syntax POSITIVE = {is_positive_count, "a whole number from 1 to 100000000"};
static const Syntax NAMED_SHAPE = {is_named_shape, "NAME=SHAPE, such as images=1x3x224x224"};
static const Syntax SIZE = {is_picture_size,
                            "WIDTHxHEIGHT, such as 640x480, of 1 to 268435456 pixels"};
static const Syntax NUMBERS = {is_channel_values,
                               "one number, or one for each channel joined by commas"};
static const Syntax DIVISORS = {is_channel_divisors,
                                "one number, or one for each channel joined by commas, and no 0"};

const Option OPTIONS[OPTION_COUNT] = {
    [OPTION_INPUT] = {"input", "[NAME=]FILE", GROUP_MAIN, FOR_INPUTS,
                      "An .npz with one array for each input name, or one input from an .npy, an "
                      "ONNX .pb tensor, a PNG or JPEG picture or a folder of pictures. NAME= is "
                      "needless if the model has one input. Pictures under one name form a batch.",
                      .letter = 'i', .repeats = true},
    [OPTION_SHAPE] = {"shape", "[NAME=]SHAPE", GROUP_MAIN, FOR_BENCH | FOR_INSPECT | FOR_ANNOTATE,
                      "The shape of an input that no file supplies, such as images=1x3x224x224. "
                      "Without it weft assumes the open sizes, and says which.",
                      &NAMED_SHAPE, .repeats = true},
    [OPTION_DATA] = {"data", "DATA", GROUP_MAIN, FOR_DATA,
                     "The samples: an .npz with an array for each input, an .npy for a sole input, "
                     "a folder of .npz files that are one batch each, or a folder of pictures."},
    [OPTION_BATCH] = {"batch", "N", GROUP_MAIN, FOR_DATA,
                      "Samples in a batch, for all devices together. Default: 1 to 16 for each "
                      "device, by their size; for train, 8 in all.",
                      &POSITIVE},
    [OPTION_SAMPLES] = {"samples", "N", GROUP_MAIN, FOR_DATA, "Use only the first N samples.",
                        &POSITIVE},
    [OPTION_ROWS] = {"rows", "NAME=COLUMN", GROUP_MAIN, FOR_DATA,
                     "An input whose rows belong to samples, and its column with the sample's "
                     "index, such as targets=0. The rows then go to their samples' batch.",
                     .repeats = true},
    [OPTION_OUTPUT] = {"output", "FILE", GROUP_MAIN, FOR_RUN | FOR_CALIBRATION | FOR_ANNOTATE,
                       "Write the outputs as an .npz (or as an .npy, if FILE is so named and there "
                       "is one), and print only a summary of each.",
                       .letter = 'o', .data_help = "The ONNX file to write."},
    [OPTION_EXTERNAL_DATA] = {"external-data", NULL, GROUP_MAIN, FOR_CALIBRATION | FOR_ANNOTATE,
                              "Write the weights to a second file, FILE.data. Default: only if the "
                              "model would pass 2 GB."},
    [OPTION_ALL] =
        {"all", NULL, GROUP_MAIN, FOR_RUN | FOR_BENCH | FOR_INSPECT | FOR_COMPARE | FOR_TRAIN,
         "Print every value of an output, and every entry of a profile or summary, however many.",
         .data_help = "Print every tensor and layer, however many."},
    [OPTION_ROW_COUNTS] =
        {"row-counts", NULL, GROUP_MAIN, FOR_RUN,
         "With --rebatch, add NAME:rows for each output: how many of its rows each sample gave."},
    [OPTION_TENSOR] =
        {"tensor", "NAME", GROUP_MAIN, FOR_RUN,
         "Also give this inner tensor, or those that match a glob such as '*', in the "
         "model's own layout and type.",
         .repeats = true},
    [OPTION_ONLY_TENSORS] =
        {"only-tensors", NULL, GROUP_MAIN, FOR_RUN,
         "Give only what --tensor names, and run no more of the model than that needs."},
    [OPTION_STOP_AT_NAN] =
        {"stop-at-nan", NULL, GROUP_MAIN, FOR_RUN,
         "Check every node's result, and fail at the first that has a NaN, with its "
         "position and what the node was given."},
    [OPTION_TRACE] =
        {"trace", "FILE", GROUP_MAIN, FOR_RUN | FOR_CALIBRATION,
         "Write a timeline of the run as Chrome trace JSON, which Perfetto opens.",
         .data_help =
             "Write a timeline of the last batch as Chrome trace JSON, which Perfetto opens."},
    [OPTION_RUNS] = {"runs", "N", GROUP_MAIN, FOR_BENCH,
                     "Timed runs. Default: as many as fit in 2 seconds, and at least 5.",
                     &POSITIVE},
    [OPTION_WARMUP] = {"warmup", "N", GROUP_MAIN, FOR_BENCH,
                       "Untimed runs after the first. Default: as many as fit in 0.2 seconds, and "
                       "at least 2.",
                       &COUNT},
    [OPTION_PROFILE] =
        {"profile", NULL, GROUP_MAIN, FOR_BENCH | FOR_INSPECT,
         "Time each node in further runs. bench lists time, share and GFLOP/s by node, operator "
         "type and device; inspect --html adds a timeline of streams and memory."},
    [OPTION_JSON] = {"json", NULL, GROUP_MAIN, FOR_BENCH | FOR_COMPARE | FOR_INSPECT,
                     "Print the figures as a JSON object."},
    [OPTION_AFTER] = {"after", "STAGE", GROUP_MAIN, FOR_INSPECT,
                      "Show the graph as this stage leaves it: in text form, or as --json, --dot "
                      "or --html say."},
    [OPTION_DOT] = {"dot", NULL, GROUP_MAIN, FOR_INSPECT,
                    "Print the graph as Graphviz text, with its devices."},
    [OPTION_HTML] =
        {"html", "FILE", GROUP_MAIN, FOR_INSPECT,
         "Write a page that shows every stage and needs no network. Graphviz must be installed."},

    [OPTION_EPOCHS] = {"epochs", "N", GROUP_MAIN, FOR_TRAIN,
                       "Passes over the data, in place of --steps. Default: 1.", &POSITIVE},
    [OPTION_NO_SHUFFLE] = {"no-shuffle", NULL, GROUP_MAIN, FOR_TRAIN,
                           "Take the samples in their order in every epoch."},
    [OPTION_TEACHER] = {"teacher", "FILE", GROUP_MAIN, FOR_TRAIN,
                        "The model that distill matches. Default: MODEL without its Q/DQ nodes."},
    [OPTION_QUANTIZE] = {"quantize", NULL, GROUP_MAIN, FOR_TRAIN,
                         "Calibrate the float model first, and train it with its Q/DQ nodes. "
                         "Default: only for distill without --teacher."},
    [OPTION_CALIBRATION_SAMPLES] = {"calibration-samples", "N", GROUP_MAIN, FOR_TRAIN,
                                    "Calibrate on the first N samples. Default: all.", &POSITIVE},

    [OPTION_LOSS] =
        {"loss", "LOSS", GROUP_TRAINING, FOR_TRAIN,
         "distill matches the float model layer by layer, without labels. output:NAME is the mean "
         "of a tensor of the model. cross-entropy:NAME names the scores, for the labels in the "
         "array 'labels', or the labels' array, for the first output."},
    [OPTION_STEPS] = {"steps", "N", GROUP_TRAINING, FOR_TRAIN,
                      "Updates of the weights. Default: one epoch.", &POSITIVE},
    [OPTION_OPTIMIZER] = {"optimizer", "NAME", GROUP_TRAINING, FOR_TRAIN,
                          "adam, adamw or sgd. Default: adam.", .choices = "adam adamw sgd"},
    [OPTION_LR] = {"lr", "X", GROUP_TRAINING, FOR_TRAIN, "The learning rate. Default: 1e-5."},
    [OPTION_MOMENTUM] = {"momentum", "X", GROUP_TRAINING, FOR_TRAIN, "For sgd. Default: 0."},
    [OPTION_BETA1] = {"beta1", "X", GROUP_TRAINING, FOR_TRAIN, "For adam and adamw. Default: 0.9."},
    [OPTION_BETA2] = {"beta2", "X", GROUP_TRAINING, FOR_TRAIN,
                      "For adam and adamw. Default: 0.999."},
    [OPTION_EPSILON] = {"epsilon", "X", GROUP_TRAINING, FOR_TRAIN,
                        "For adam and adamw. Default: 1e-8."},
    [OPTION_WEIGHT_DECAY] = {"weight-decay", "X", GROUP_TRAINING, FOR_TRAIN,
                             "Default: 0.01 for adamw, else 0."},
    [OPTION_WARMUP_STEPS] = {"warmup-steps", "N", GROUP_TRAINING, FOR_TRAIN,
                             "Raise the rate linearly over the first N steps.", &COUNT},
    [OPTION_SCHEDULE] = {"schedule", "NAME", GROUP_TRAINING, FOR_TRAIN,
                         "constant, or cosine, which falls to 0 at the end. Default: constant.",
                         .choices = "constant cosine"},
    [OPTION_CLIP_NORM] = {"clip-norm", "X", GROUP_TRAINING, FOR_TRAIN,
                          "Scale the gradients down wherever their norm, all together, is larger."},
    [OPTION_ACCUMULATE] = {"accumulate", "N", GROUP_TRAINING, FOR_TRAIN,
                           "Average the gradients of N batches for each step. Default: 1.",
                           &POSITIVE},
    [OPTION_TRAIN] = {"train", "PATTERN", GROUP_TRAINING, FOR_TRAIN,
                      "Train the initializers whose names match, beside the weights, biases, "
                      "embeddings and normalization gains.",
                      .repeats = true},
    [OPTION_FREEZE] =
        {"freeze", "PATTERN", GROUP_TRAINING, FOR_TRAIN,
         "Leave the initializers whose names match as they are, such as 'backbone.*'.",
         .repeats = true},
    [OPTION_LEARN_SCALES] = {"learn-scales", NULL, GROUP_TRAINING, FOR_TRAIN,
                             "Also train the scales of the Q/DQ nodes."},
    [OPTION_BATCH_NORM] =
        {"batch-norm", "MODE", GROUP_TRAINING, FOR_TRAIN,
         "batch normalizes with the whole batch's statistics and tracks them, and frozen uses the "
         "stored ones. Default: model, which follows each node's mode.",
         .choices = "model batch frozen"},

    [OPTION_VALIDATION] =
        {"validation", "DATA", GROUP_RECORDS, FOR_TRAIN,
         "Measure the loss on these samples, and write the weights for which it was lowest."},
    [OPTION_VALIDATE_EVERY] = {"validate-every", "N", GROUP_RECORDS, FOR_TRAIN,
                               "Steps between validations. Default: an epoch.", &POSITIVE},
    [OPTION_LOG] = {"log", "FILE", GROUP_RECORDS, FOR_TRAIN,
                    "Write each step's figures as a line of JSON, or of CSV if FILE ends in .csv."},
    [OPTION_CHECKPOINT] = {"checkpoint", "FILE", GROUP_RECORDS, FOR_TRAIN,
                           "Where the state of training is kept. Default: OUT.onnx.checkpoint."},
    [OPTION_CHECKPOINT_EVERY] = {"checkpoint-every", "N", GROUP_RECORDS, FOR_TRAIN,
                                 "Steps between checkpoints. Default: 5 minutes. One is also "
                                 "written at the end, and at Ctrl-C or SIGTERM.",
                                 &POSITIVE},
    [OPTION_RESUME] = {"resume", NULL, GROUP_RECORDS, FOR_TRAIN,
                       "Continue from the checkpoint if there is one, on any devices."},

    [OPTION_METHOD] =
        {"method", "NAME", GROUP_QUANTIZATION, FOR_CALIBRATION,
         "How an activation's range is chosen: max, percentile, mse or entropy. Default: mse.",
         .choices = "max percentile mse entropy"},
    [OPTION_PERCENTILE] = {"percentile", "X", GROUP_QUANTIZATION, FOR_CALIBRATION,
                           "For the method percentile. Default: 99.99."},
    [OPTION_TARGET] = {"target", "NAME", GROUP_QUANTIZATION, FOR_CALIBRATION,
                       "tensorrt for symmetric int8 by TensorRT's rules, or cpu for uint8 "
                       "activations. Default: tensorrt.",
                       .choices = "tensorrt cpu"},
    [OPTION_INCLUDE] = {"include", "PATTERN", GROUP_QUANTIZATION, FOR_CALIBRATION,
                        "Quantize only the layers whose names match, such as '/backbone/*'.",
                        .repeats = true},
    [OPTION_INCLUDE_TYPE] = {"include-type", "TYPE", GROUP_QUANTIZATION, FOR_CALIBRATION,
                             "Quantize only the layers of this operator type, such as Conv.",
                             .repeats = true},
    [OPTION_EXCLUDE] = {"exclude", "PATTERN", GROUP_QUANTIZATION, FOR_CALIBRATION,
                        "Leave the nodes whose names match in float, included or not.",
                        .repeats = true},
    [OPTION_EXCLUDE_TYPE] = {"exclude-type", "TYPE", GROUP_QUANTIZATION, FOR_CALIBRATION,
                             "Leave the nodes of this operator type in float.", .repeats = true},
    [OPTION_ATTENTION] = {"attention", NULL, GROUP_QUANTIZATION, FOR_CALIBRATION,
                          "Also quantize the MatMuls of two activations."},
    [OPTION_WEIGHT_BITS] = {"weight-bits", "N", GROUP_QUANTIZATION, FOR_CALIBRATION,
                            "From 2 to 8; the weights are stored as int8 in any case. Default: 8."},
    [OPTION_FLOAT_WEIGHTS] = {"float-weights", NULL, GROUP_QUANTIZATION, FOR_CALIBRATION,
                              "Keep the weights as floats, behind a QuantizeLinear of their own."},

    [OPTION_THRESHOLD] = {"threshold", "DB", GROUP_ACCURACY, FOR_COMPARE,
                          "The signal-to-noise ratio below which the models diverge. Default: 80."},
    [OPTION_MIN_SNR] = {"min-snr", "DB", GROUP_ACCURACY, FOR_CALIBRATION,
                        "Return the most harmful layers to float until every output has this "
                        "signal-to-noise ratio on the data, such as 30."},
    [OPTION_LAYER_SAMPLES] = {"layer-samples", "N", GROUP_ACCURACY, FOR_DATA,
                              "Rank the layers on the first N samples, which are run once for each "
                              "layer. For compare, 0 leaves the ranking out. Default: 16.",
                              &COUNT},

    [OPTION_SIZE] = {"size", "WxH", GROUP_PICTURES, FOR_MODELS,
                     "Resize to this width and height; one number gives a square. Default: the "
                     "model's fixed size, else the picture's own.",
                     &SIZE},
    [OPTION_LETTERBOX] = {"letterbox", NULL, GROUP_PICTURES, FOR_MODELS,
                          "Keep the proportions, and fill the borders with grey 114 as YOLO does."},
    [OPTION_SCALE] = {"scale", "X", GROUP_PICTURES, FOR_MODELS,
                      "A factor, or a fraction. Default: 1/255 for a floating-point input, else 1.",
                      &NUMBERS},
    [OPTION_MEAN] = {"mean", "X[,X,X]", GROUP_PICTURES, FOR_MODELS,
                     "For all channels, or for each in the model's order. Default: 0.", &NUMBERS},
    [OPTION_STD] = {"std", "X[,X,X]", GROUP_PICTURES, FOR_MODELS,
                    "For all channels, or for each in the model's order. Default: 1.", &DIVISORS},
    [OPTION_BGR] = {"bgr", NULL, GROUP_PICTURES, FOR_MODELS,
                    "Order the channels blue, green, red."},

    [OPTION_DEVICES] = {"devices", "LIST", GROUP_SESSION, FOR_MODELS,
                        "Devices joined by commas, such as cuda:0,cuda:1 or cpu:0,cpu:1. Default: "
                        "every GPU (under mpirun one for each rank), else cpu."},
    [OPTION_THREADS] = {"threads", "N", GROUP_SESSION, FOR_MODELS,
                        "CPU threads for all devices together. Default: one for each core that the "
                        "process may use.",
                        &POSITIVE},
    [OPTION_STREAMS] = {"streams", "N", GROUP_SESSION, FOR_MODELS,
                        "Streams on each device, from 1 to 8.", &POSITIVE},
    [OPTION_PRECISION] = {"precision", "NAME", GROUP_SESSION, FOR_MODELS,
                          "fp32, tf32, fp16 or bf16: what convolutions, matrix products and "
                          "attention multiply. The CPU imitates the rounding. Default: fp32, but "
                          "with a GPU a 16-bit model's own type.",
                          .choices = "fp32 tf32 fp16 bf16"},
    [OPTION_BATCH_AXIS] = {"batch-axis", "NAME=AXIS", GROUP_SESSION, FOR_MODELS,
                           "The axis of an input that holds the samples. Default: the axis whose "
                           "split divides the most work.",
                           .repeats = true,
                           .data_help = "The axis of an input that holds the samples. Needed where "
                                        "the model leaves it in doubt."},
    [OPTION_REBATCH] = {"rebatch", NULL, GROUP_SESSION,
                        FOR_INPUTS | FOR_QUANTIZE | FOR_COMPARE | FOR_TRAIN,
                        "Let a model with a fixed batch, such as 1, take any multiple of it."},
    [OPTION_MEMORY_LIMIT] = {"memory-limit", "SIZE", GROUP_SESSION, FOR_MODELS,
                             "For weights, activations and workspace on each device, such as 64M "
                             "or 1.5G. Default: the device's free memory."},
    [OPTION_STRATEGY] = {"strategy", "NAME", GROUP_SESSION, FOR_MODELS,
                         "split divides the batch among the devices, pieces runs it a part at a "
                         "time, and pipeline gives each device a stage of the model. Default: "
                         "auto, the first of these that fits.",
                         .choices = "auto split pieces pipeline"},
    [OPTION_MICRO_BATCH] = {"micro-batch", "N", GROUP_SESSION, FOR_MODELS,
                            "The most samples in a piece. Default: what fits.", &POSITIVE},
    [OPTION_PIN] = {"pin", "PATTERN=DEVICE", GROUP_SESSION, FOR_MODELS,
                    "Run the ONNX nodes whose names match, such as '/head/*', on that device.",
                    .repeats = true},
    [OPTION_CONFIGURATION] =
        {"configuration", "NAME", GROUP_SESSION, FOR_MODELS,
         "The model's multi-device configuration whose pipeline stages are "
         "followed, or none. Default: the one whose number of devices is closest."},
    [OPTION_ISA] =
        {"isa", "NAME", GROUP_SESSION, FOR_MODELS,
         "The CPU kernels' instruction set: avx512vnni, avx512, avx2, neondot or generic. "
         "Default: the best that the processor has.",
         .choices = "avx512vnni avx512 avx2 neondot generic"},
    [OPTION_NO_WINOGRAD] = {"no-winograd", NULL, GROUP_SESSION, FOR_MODELS,
                            "On a CPU, sum 3x3 convolutions plainly, not by Winograd's method."},
    [OPTION_TUNE] = {"tune", NULL, GROUP_SESSION, FOR_MODELS,
                     "Time cuDNN's best few engines for each layer, and keep the fastest."},
    [OPTION_NO_CUDA_GRAPHS] = {"no-cuda-graphs", NULL, GROUP_SESSION, FOR_MODELS,
                               "Launch every kernel on its own, as a debugger may need."},
    [OPTION_SEED] =
        {"seed", "N", GROUP_SESSION, FOR_MODELS,
         "For the model's random numbers and, in training, the samples' order. Default: 0."},
    [OPTION_TIMEOUT] = {"timeout", "SECONDS", GROUP_SESSION, FOR_MODELS,
                        "End a run that takes longer, such as one that waits for a stuck rank. "
                        "Default: no limit, but 300 for each wait for another rank under mpirun.",
                        &SECONDS},
    [OPTION_VERIFY] = {"verify", NULL, GROUP_SESSION, FOR_MODELS,
                       "Check the graph after every pass, and prove the plan free of races."},

    [OPTION_HELP] = {"help", NULL, GROUP_GENERAL, FOR_ALL, "Print this help.", .letter = 'h'},
    [OPTION_VERSION] = {"version", NULL, GROUP_GENERAL, FOR_ALL, "Print weft's version."},
};

/* The weft command: the table of commands, and the way from argv to one of them. */
#include "tools/weft/commands.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/output_file.h"
#include "tools/weft/ranks.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

static bool print_listing(weft_status (*list)(char **text)) {
    char *text;
    if (!succeeded(list(&text)))
        return false;
    fputs(text, stdout);
    weft_text_free(text);
    return true;
}

static bool devices_command(const Arguments *arguments) {
    (void)arguments;
    return print_listing(weft_devices);
}

static bool operators_command(const Arguments *arguments) {
    (void)arguments;
    return print_listing(weft_operators);
}

static const Command COMMANDS[] = {
    {"run", FOR_RUN, run_command, " MODEL -i [NAME=]FILE... [-o OUTPUTS.npz] [OPTIONS]",
     "Run a model, and print or save its outputs",
     "Runs an ONNX model once. Prints each output as a table, abridged if it is large, or saves "
     "them all. A batch is divided among the devices.",
     "  weft run model.onnx -i inputs.npz -o outputs.npz\n"
     "  weft run bert.onnx -i input_ids=ids.npy -i attention_mask=mask.npy\n"
     "  weft run yolo.onnx -i photos/ --size 640 --letterbox --devices cpu:0,cpu:1\n"
     "  weft run model.onnx -i inputs.npz --tensor '/encoder/*' --stop-at-nan\n"},
    {"bench", FOR_BENCH, bench_command, " MODEL [-i [NAME=]FILE... | --shape ...] [OPTIONS]",
     "Time a model, and report its memory",
     "Times whole runs, from inputs in host memory to outputs in host memory. Inputs that no file "
     "supplies are generated.",
     "  weft bench resnet50.onnx --shape 8x3x224x224 --threads 2\n"
     "  weft bench model.onnx -i inputs.npz --runs 100 --json\n"
     "  weft bench model.onnx --profile\n"},
    {"inspect", FOR_INSPECT, inspect_command, " MODEL [-i [NAME=]FILE... | --shape ...] [OPTIONS]",
     "Sum a model up, or show its graph at any stage of compilation",
     "Prints a model's inputs, outputs, operators, parameters, FLOPs and memory, how much is "
     "quantized, and what weft lacks to run it. With several devices it also tells how the work is "
     "divided. Only --profile runs the model.",
     "  weft inspect model.onnx\n"
     "  weft inspect model.onnx --shape images=4x3x640x640 --devices cpu:0,cpu:1\n"
     "  weft inspect model.onnx --html model.html --profile\n"
     "  weft inspect model.onnx --after fuse\n"},
    {"annotate", FOR_ANNOTATE, annotate_command,
     " MODEL [-i [NAME=]FILE... | --shape ...] -o OUT.onnx [OPTIONS]",
     "Write a model with its placement as ONNX's annotations",
     "Places a model on the devices, and writes it with the sharding specs and pipeline stages of "
     "ONNX's IR version 11. Nothing is run. Notes say what the annotations cannot express.",
     "  weft annotate model.onnx --shape 8x3x224x224 --devices cpu:0,cpu:1 -o split.onnx\n"
     "  weft annotate model.onnx -i inputs.npz --strategy pipeline -o stages.onnx\n"},
    {"quantize", FOR_QUANTIZE, quantize_command, " MODEL --data DATA -o OUT.onnx [OPTIONS]",
     "Calibrate a model on samples, and write it in INT8",
     "Measures the ranges of a float model's activations on your samples, and writes the model "
     "with "
     "QuantizeLinear and DequantizeLinear nodes. The samples are read a batch at a time, and each "
     "batch is divided among the devices.",
     "  weft quantize model.onnx --data samples.npz -o model-int8.onnx\n"
     "  weft quantize yolo.onnx --data photos/ --size 640 --letterbox -o int8.onnx\n"
     "  weft quantize bert.onnx --data batches/ --exclude '/pooler/*' -o int8.onnx\n"},
    {"train", FOR_TRAIN, train_command, " MODEL --data DATA --loss LOSS -o OUT.onnx [OPTIONS]",
     "Fine-tune a model, in float or aware of its quantization",
     "Trains a model's weights on your samples, and writes the model with their new values. With "
     "--loss distill, a float model is first calibrated as by weft quantize, and then learns to "
     "match its float self. Each batch is divided among the devices. Ctrl-C writes a checkpoint.",
     "  weft train yolo.onnx --data photos/ --size 640 --loss distill -o int8.onnx\n"
     "  weft train net.onnx --data digits.npz --loss cross-entropy:labels -o out.onnx\n"
     "  weft train net.onnx --data batches/ --loss output:loss --resume -o out.onnx\n"},
    {"compare", FOR_COMPARE, compare_command, " A.onnx B.onnx --data DATA [--json] [OPTIONS]",
     "Show where two models diverge, and which quantized layers do harm",
     "Runs two models on your samples. For the outputs, and every tensor that both have under one "
     "name, it prints the signal-to-noise ratio of B against A and the largest error. If B is "
     "quantized, it ranks the layers by the error of the outputs when each alone is quantized.",
     "  weft compare model.onnx model-int8.onnx --data samples.npz\n"
     "  weft compare yolo.onnx int8.onnx --data photos/ --size 640 --samples 20 --all\n"},
    {"devices", FOR_DEVICES, devices_command, "", "List this machine's devices",
     "Prints a line for each kind of device on this machine: its name, a tab and a description."},
    {"operators", FOR_OPERATORS, operators_command, "", "List the ONNX operators that weft runs",
     "Prints the ONNX operators that weft runs, and the core operators behind them, as Markdown."},
};

static const Command *find_command(const char *name) {
    for (size_t i = 0; i < COUNT_OF(COMMANDS); i++)
        if (!strcmp(COMMANDS[i].name, name))
            return &COMMANDS[i];
    report(STATUS_BAD_USAGE, "unknown command '%s'; 'weft --help' lists the commands", name);
    return NULL;
}

static bool check_usage(const Command *command, const Arguments *arguments) {
    for (int id = 0; id < OPTION_COUNT; id++)
        if (option_given(arguments, (OptionId)id) && !(OPTIONS[id].commands & command->bit))
            return fail_usage("%s has no option --%s; 'weft %s --help' lists its options",
                              command->name, OPTIONS[id].name, command->name);
    size_t expected = command->bit & FOR_COMPARE ? 3 : command->bit & FOR_MODELS ? 2 : 1;
    if (arguments->words.count < expected)
        return fail_usage("%s needs %s: weft %s%s", command->name,
                          expected == 3 ? "two models" : "a model", command->name,
                          command->synopsis);
    if (arguments->words.count > expected)
        return fail_usage(
            "unexpected argument '%s'%s", arguments->words.items[expected],
            command->bit & FOR_INPUTS ? " after the model; each input needs its own -i" : "");
    return true;
}

static void print_help(const char *name) {
    static const struct {
        const char *name;
        void (*print)(const Command *commands, size_t count);
    } files[] = {{"manual", print_manual},
                 {"bash-completion", print_bash_completion},
                 {"zsh-completion", print_zsh_completion}};
    for (size_t i = 0; name && i < COUNT_OF(files); i++) {
        if (!strcmp(files[i].name, name)) {
            files[i].print(COMMANDS, COUNT_OF(COMMANDS));
            return;
        }
    }
    const Command *command = name ? find_command(name) : NULL;
    if (command)
        print_command_help(command);
    else if (!name)
        print_overview(stdout, COMMANDS, COUNT_OF(COMMANDS));
}

static void dispatch(const Arguments *arguments) {
    const Words *words = &arguments->words;
    const char *name = words->count > 0 ? words->items[0] : NULL;
    if (name && !strcmp(name, "help")) {
        print_help(words->count > 1 ? words->items[1] : NULL);
    } else if (option_given(arguments, OPTION_HELP)) {
        print_help(name);
    } else if (option_given(arguments, OPTION_VERSION)) {
        printf("weft %s\n", weft_version());
    } else if (!name) {
        report(STATUS_BAD_USAGE, "expected a command");
        print_overview(stderr, COMMANDS, COUNT_OF(COMMANDS));
    } else {
        const Command *command = find_command(name);
        if (command && check_usage(command, arguments) &&
            (!(command->bit & FOR_MODELS) || ranks_start(arguments)))
            command->perform(arguments);
    }
}

int main(int argc, char **argv) {
    /* A file that outgrows the process's limit is then a failed write, which cleans up. */
    signal(SIGXFSZ, SIG_IGN);
    Arguments arguments;
    if (arguments_parse(argc, argv, &arguments))
        dispatch(&arguments);
    arguments_free(&arguments);
    if (fflush(stdout) != 0)
        report(STATUS_FAILED, "cannot write standard output: %s", strerror(errno));
    else if (ferror(stdout))
        report(STATUS_FAILED, "cannot write standard output");
    ranks_finish();
    admit_signals();
    return (int)exit_status();
}

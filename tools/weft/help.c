/* Help, printed from the tables of commands and options. */
#include "tools/weft/commands.h"
#include "tools/weft/memory.h"

#include <stdlib.h>
#include <string.h>

enum { LINE_WIDTH = 80, HELP_COLUMN = 27 };

const char *const GROUP_HEADINGS[GROUP_COUNT] = {
    [GROUP_MAIN] = "Options",
    [GROUP_TRAINING] = "Training",
    [GROUP_RECORDS] = "Validation, log and checkpoints",
    [GROUP_QUANTIZATION] = "Quantization",
    [GROUP_ACCURACY] = "Accuracy",
    [GROUP_PICTURES] = "Pictures (a pixel of 0 to 255 becomes (pixel * scale - mean) / std)",
    [GROUP_SESSION] = "Devices",
    [GROUP_GENERAL] = "General",
};

/* Prints a paragraph whose first line is already `indent` columns in. */
static void print_wrapped(const char *text, int indent) {
    int column = indent;
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column > indent && column + 1 + length > LINE_WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        else if (column > indent)
            column += printf(" ");
        column += printf("%.*s", length, text);
        text += length;
        text += strspn(text, " ");
    }
    putchar('\n');
}

/* annotate takes no data set, but it writes a model as those commands do. */
static bool help_is_about_data(const Command *command, const Option *option) {
    bool names_model = command->bit & FOR_ANNOTATE && option == &OPTIONS[OPTION_OUTPUT];
    return option->data_help && (command->bit & FOR_DATA || names_model);
}

char *describe_option(const Command *command, const Option *option) {
    const char *text = help_is_about_data(command, option) ? option->data_help : option->help;
    char *stages = option == &OPTIONS[OPTION_AFTER] ? list_stages() : NULL;
    char *help = stages ? format_text("%s The stages are %s.", text, stages)
                        : format_text("%s%s", text, option->repeats ? " Repeatable." : "");
    free(stages);
    return help;
}

static void print_option(const Command *command, const Option *option) {
    int column = option->letter ? printf("  -%c, ", option->letter) : printf("  ");
    column += printf("--%s %s", option->name, option->value ? option->value : "");
    if (column >= HELP_COLUMN) {
        putchar('\n');
        column = 0;
    }
    printf("%*s", HELP_COLUMN - column, "");
    char *help = describe_option(command, option);
    print_wrapped(help, HELP_COLUMN);
    free(help);
}

static void print_group(const Command *command, OptionGroup group) {
    bool has_heading = false;
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++) {
        if (option->group != group || !(option->commands & command->bit))
            continue;
        if (!has_heading)
            printf("\n%s:\n", GROUP_HEADINGS[group]);
        has_heading = true;
        print_option(command, option);
    }
}

void print_command_help(const Command *command) {
    printf("Usage: weft %s%s\n\n", command->name, command->synopsis);
    print_wrapped(command->details, 0);
    for (int group = 0; group < GROUP_COUNT; group++)
        print_group(command, (OptionGroup)group);
    if (command->examples)
        printf("\nExamples:\n%s", command->examples);
}

void print_overview(FILE *stream, const Command *commands, size_t count) {
    fputs("Usage: weft COMMAND [MODEL] [OPTIONS]\n\n"
          "Runs an ONNX model on any number of devices, with the answer that one gives.\n\n"
          "Commands:\n",
          stream);
    for (size_t i = 0; i < count; i++)
        fprintf(stream, "  %-11s%s\n", commands[i].name, commands[i].summary);
    fputs("\n'weft COMMAND --help' describes a command; 'weft --version' prints the version.\n"
          "'weft help manual', 'bash-completion' or 'zsh-completion' prints that file.\n"
          "Exit status: 0 done; 1 bad model, data or device; 2 bad usage.\n",
          stream);
}

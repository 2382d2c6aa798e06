/* The manual page, printed from the tables of commands and options. */
#include "tools/weft/commands.h"

#include <weft.h>

#include <stdlib.h>

static const struct {
    const char *name, *meaning;
} VARIABLES[] = {
    {"CUDA_VISIBLE_DEVICES", "The GPUs that weft sees, as for any CUDA program."},
    {"WEFT_CUDA_PATH",
     "Folders, joined by colons, in which NVIDIA's libraries are looked for first."},
    {"WEFT_CACHE", "Where compiled GPU kernels and cuDNN's plans are kept. Default: "
                   "$XDG_CACHE_HOME/weft, else ~/.cache/weft."},
};

/* So that what is copied from the page is what a shell needs. */
static void print_escaped(const char *text) {
    for (bool starts_line = true; *text; starts_line = *text++ == '\n') {
        const char *escape = *text == '\\'                 ? "\\e"
                             : *text == '-'                ? "\\-"
                             : *text == '\''               ? "\\(aq"
                             : *text == '~'                ? "\\(ti"
                             : *text == '.' && starts_line ? "\\&."
                                                           : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*text);
    }
}

static void print_paragraph(const char *text) {
    print_escaped(text);
    putchar('\n');
}

static void print_bold(const char *prefix, const char *text) {
    fputs("\\fB", stdout);
    print_escaped(prefix);
    print_escaped(text);
    fputs("\\fR", stdout);
}

static void print_option(const Command *command, const Option *option) {
    puts(".TP");
    if (option->letter) {
        print_bold("-", (char[]){option->letter, '\0'});
        fputs(", ", stdout);
    }
    print_bold("--", option->name);
    if (option->value) {
        fputs(" \\fI", stdout);
        print_escaped(option->value);
        fputs("\\fR", stdout);
    }
    putchar('\n');
    char *help = describe_option(command, option);
    print_paragraph(help);
    free(help);
}

/* Such options stand once, after the commands, unless they mean something else in some. */
static bool is_shared(const Option *option) {
    return option->group == GROUP_GENERAL ||
           ((option->commands & FOR_MODELS) == FOR_MODELS && !option->data_help);
}

static void print_options(const Command *command, bool shared) {
    for (int group = 0; group < GROUP_COUNT; group++) {
        bool has_heading = false;
        for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++) {
            if (option->group != (OptionGroup)group || !(option->commands & command->bit) ||
                is_shared(option) != shared)
                continue;
            if (!has_heading) {
                fputs(".SS ", stdout);
                print_paragraph(GROUP_HEADINGS[group]);
            }
            has_heading = true;
            print_option(command, option);
        }
    }
}

static void print_command(const Command *command) {
    printf(".SH \"weft %s\"\n", command->name);
    print_paragraph(command->details);
    print_options(command, false);
    if (!command->examples)
        return;
    puts(".SS Examples\n.nf");
    print_escaped(command->examples);
    puts(".fi");
}

void print_manual(const Command *commands, size_t count) {
    printf(".TH WEFT 1 \"\" \"weft %s\" \"User Commands\"\n.nh\n.ad l\n", weft_version());
    puts(".SH NAME\nweft \\- run, quantize and fine-tune ONNX models across devices\n.SH SYNOPSIS");
    for (size_t i = 0; i < count; i++) {
        print_bold("weft ", commands[i].name);
        print_paragraph(commands[i].synopsis);
        puts(".br");
    }
    print_bold("weft ", "help");
    print_paragraph(" [COMMAND | manual | bash-completion | zsh-completion]");
    puts(".SH DESCRIPTION");
    print_paragraph("weft runs an ONNX model on any number of devices, with the answer that one "
                    "gives. Results go to standard output, and messages and progress to standard "
                    "error. Files are written whole or not at all. Under mpirun, --devices applies "
                    "to each rank.");
    for (size_t i = 0; i < count; i++) {
        printf(".TP\n.B %s\n", commands[i].name);
        print_paragraph(commands[i].summary);
    }
    for (size_t i = 0; i < count; i++)
        print_command(&commands[i]);
    puts(".SH \"OPTIONS OF ALL COMMANDS THAT TAKE A MODEL\"");
    print_options(&(Command){.bit = FOR_RUN}, true);
    puts(".SH ENVIRONMENT");
    for (size_t i = 0; i < sizeof VARIABLES / sizeof *VARIABLES; i++) {
        printf(".TP\n.B %s\n", VARIABLES[i].name);
        print_paragraph(VARIABLES[i].meaning);
    }
    puts(".SH \"EXIT STATUS\"\n.TP\n0\nDone.\n.TP\n1\nA bad model, data or device.\n"
         ".TP\n2\nBad usage.\n"
         ".SH \"SEE ALSO\"\n.BR mpirun (1),\nthe guides in share/doc/weft, and the header weft.h.");
}

/* Completion scripts for bash and zsh, printed from the tables of commands and options. */
#include "tools/weft/commands.h"
#include "tools/weft/memory.h"

#include <stdlib.h>
#include <string.h>

#define HELP_TOPICS "manual bash-completion zsh-completion"

static bool takes_path(const Option *option) {
    return strstr(option->value, "FILE") || strstr(option->value, "DATA") ||
           strstr(option->value, "FOLDER");
}

static bool has_choices(const Option *option) {
    return option->choices || option == &OPTIONS[OPTION_AFTER];
}

static void print_choices(const Option *option) {
    char *choices = option->choices ? format_text("%s", option->choices) : list_stages();
    for (const char *c = choices; *c; c++)
        if (*c != ',')
            putchar(*c);
    free(choices);
}

static void print_command_names(const Command *commands, size_t count) {
    for (size_t i = 0; i < count; i++)
        printf("%s ", commands[i].name);
}

/* ---- bash ---- */

static void print_bash_value(const Option *option) {
    fputs("    ", stdout);
    if (option->letter)
        printf("-%c | ", option->letter);
    printf("--%s) ", option->name);
    if (has_choices(option)) {
        fputs("words='", stdout);
        print_choices(option);
        fputs("' ", stdout);
    } else if (takes_path(option)) {
        fputs("compopt -o default ", stdout);
    }
    puts(";;");
}

void print_bash_completion(const Command *commands, size_t count) {
    puts("# Completion of the weft command in bash, from `weft help bash-completion`.\n"
         "_weft() {\n"
         "    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} words=\n"
         "    # bash makes three words of --option=value.\n"
         "    if [[ $word == = ]]; then\n"
         "        word=\n"
         "    elif [[ $before == = ]]; then\n"
         "        before=${COMP_WORDS[COMP_CWORD - 2]}\n"
         "    fi\n"
         "    case $before in");
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++)
        if (option->value)
            print_bash_value(option);
    fputs("    *)\n"
          "        case $COMP_CWORD:${COMP_WORDS[1]}:$word in\n"
          "        1:*) words='",
          stdout);
    print_command_names(commands, count);
    fputs("help --help --version' ;;\n        2:help:*) words='", stdout);
    print_command_names(commands, count);
    puts(HELP_TOPICS "' ;;");
    for (size_t i = 0; i < count; i++) {
        printf("        *:%s:-*) words='", commands[i].name);
        for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++)
            if (option->commands & commands[i].bit)
                printf(" --%s", option->name);
        puts("' ;;");
    }
    puts("        *) compopt -o default ;;\n"
         "        esac\n"
         "        ;;\n"
         "    esac\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
         "}\n"
         "complete -F _weft weft");
}

/* ---- zsh ---- */

/* Inside single quotes, and inside the brackets and colons of a specification for _arguments. */
static void print_zsh_text(const char *text, size_t length) {
    for (const char *c = text; c < text + length; c++) {
        if (*c == '\'')
            fputs("'\\''", stdout);
        else
            printf("%s%c", strchr("[]:\\", *c) ? "\\" : "", *c);
    }
}

static void print_zsh_option(const Command *command, const Option *option, bool is_short) {
    printf("            '%s", option->repeats ? "*" : "");
    if (is_short)
        printf("-%c%s[", option->letter, option->value ? "+" : "");
    else
        printf("--%s%s[", option->name, option->value ? "=" : "");
    char *help = describe_option(command, option);
    const char *end_of_sentence = strstr(help, ". ");
    print_zsh_text(help, end_of_sentence ? (size_t)(end_of_sentence + 1 - help) : strlen(help));
    free(help);
    putchar(']');
    if (option->value) {
        putchar(':');
        print_zsh_text(option->value, strlen(option->value));
        fputs(has_choices(option) ? ":(" : takes_path(option) ? ":_weft_path" : ": ", stdout);
    }
    if (option->value && has_choices(option)) {
        print_choices(option);
        putchar(')');
    }
    puts("' \\");
}

static void print_zsh_command(const Command *command) {
    printf("    %s)\n        _arguments -S \\\n", command->name);
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++) {
        if (!(option->commands & command->bit))
            continue;
        print_zsh_option(command, option, false);
        if (option->letter)
            print_zsh_option(command, option, true);
    }
    printf("            '%s'\n        ;;\n",
           command->bit & FOR_MODELS ? "*:model:_files -g \"*.onnx(-.)\"" : "*: : ");
}

void print_zsh_completion(const Command *commands, size_t count) {
    puts("#compdef weft\n"
         "# Completion of the weft command in zsh, from `weft help zsh-completion`.\n"
         "_weft_path() {\n"
         "    compset -P '*='\n"
         "    _files\n"
         "}\n"
         "local -a subcommands=(");
    for (size_t i = 0; i < count; i++) {
        printf("    '%s:", commands[i].name);
        print_zsh_text(commands[i].summary, strlen(commands[i].summary));
        puts("'");
    }
    puts("    'help:Describe a command'\n"
         ")\n"
         "if ((CURRENT == 2)); then\n"
         "    _describe command subcommands\n"
         "    return\n"
         "fi\n"
         "shift words\n"
         "((CURRENT--))\n"
         "case $words[1] in");
    for (size_t i = 0; i < count; i++)
        print_zsh_command(&commands[i]);
    fputs("    help) _arguments '1:topic:(", stdout);
    print_command_names(commands, count);
    puts(HELP_TOPICS ")' ;;\nesac");
}

/* The commands. Each prints its results, or reports why it failed and returns false. */
#ifndef WEFT_TOOLS_COMMANDS_H
#define WEFT_TOOLS_COMMANDS_H

#include "tools/weft/arguments.h"

#include <stdio.h>

typedef struct {
    const char *name;
    CommandSet bit;
    bool (*perform)(const Arguments *arguments);
    const char *synopsis; /* what follows the name */
    const char *summary;
    const char *details;
    const char *examples; /* lines, each with its newline */
} Command;

bool run_command(const Arguments *arguments);
bool bench_command(const Arguments *arguments);
bool inspect_command(const Arguments *arguments);
bool annotate_command(const Arguments *arguments);
bool quantize_command(const Arguments *arguments);
bool train_command(const Arguments *arguments);
bool compare_command(const Arguments *arguments);

/* The values of --after, joined by commas. The caller frees the text. */
char *list_stages(void);

extern const char *const GROUP_HEADINGS[GROUP_COUNT];

/* What the help says of the option in this command. The caller frees the text. */
char *describe_option(const Command *command, const Option *option);

void print_overview(FILE *stream, const Command *commands, size_t count);
void print_command_help(const Command *command);
void print_manual(const Command *commands, size_t count);
void print_bash_completion(const Command *commands, size_t count);
void print_zsh_completion(const Command *commands, size_t count);

#endif

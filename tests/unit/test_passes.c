/* Runs the cases in tests/passes/. A case is
 *
 *     === its name: the passes, joined by spaces [on N devices]
 *     a graph
 *     ---
 *     the graph that they must give
 *
 * Without the second graph, the passes must leave the first as it is. */
#include "tests/unit/graph_text.h"

#include "passes/pieces.h"
#include "passes/precision.h"
#include "passes/rewrite.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CASES = 256, MAX_PASSES = 8, MAX_FILE_BYTES = 1 << 16 };

/* The graph's devices are its pieces. */
static Graph *assign_to_stages(const Graph *graph, int stages, Error *error) {
    Assignment assignment = {stages, 1, {1e9, 1e9}};
    return assign_devices(graph, &(PassOptions){.assignment = &assignment}, error);
}

static Graph *one_device(const Graph *graph, const PassOptions *options, Error *error) {
    (void)options;
    return assign_to_stages(graph, 1, error);
}

static Graph *two_stages(const Graph *graph, const PassOptions *options, Error *error) {
    (void)options;
    return assign_to_stages(graph, 2, error);
}

static Graph *fp16(const Graph *graph, const PassOptions *options, Error *error) {
    (void)options;
    return reduce_precision(graph, &(PassOptions){.precision = PRECISION_FP16}, error);
}

/* As if differentiation had made all the nodes. */
static Graph *backward(const Graph *graph, const PassOptions *options, Error *error) {
    Graph *copy = copy_graph(graph, options, error);
    for (int i = 0; copy && i < copy->node_count; i++)
        copy->nodes[i]->origins.backward = true;
    return copy;
}

static Graph *tf32(const Graph *graph, const PassOptions *options, Error *error) {
    (void)options;
    return reduce_precision(graph, &(PassOptions){.precision = PRECISION_TF32}, error);
}

/* What a model gets by default on a device that computes halves. */
static Graph *own_type(const Graph *graph, const PassOptions *options, Error *error) {
    const Target *targets[] = {options->targets[0], &(Target){.computes_halves = true}};
    PassOptions mixed = {COUNT_OF(targets), targets};
    mixed.precision = choose_precision(graph, &mixed);
    Graph *wide = widen_halves(graph, &mixed, error);
    return wide && may_reduce_precision(&mixed) ? reduce_precision(wide, &mixed, error) : wide;
}

static Graph *without_integer_kernels(const Graph *graph, const PassOptions *options,
                                      Error *error) {
    Target target = *options->targets[0];
    target.computes_integers = false;
    return use_integers(graph, &(PassOptions){1, (const Target *[]){&target}}, error);
}

static Graph *pad_to_eight(const Graph *graph, const PassOptions *options, Error *error) {
    Target target = *options->targets[0];
    target.half_channel_step = 8;
    return pad_channels(graph, &(PassOptions){1, (const Target *[]){&target}}, error);
}

static const struct {
    const char *name;
    Pass *pass;
} known_passes[] = {
    {"simplify", simplify},
    {"recognize", recognize_composites},
    {"layout", choose_layout},
    {"integers", use_integers},
    {"no_integers", without_integer_kernels},
    {"phases", split_phases},
    {"early", quantize_early},
    {"fold", fold_into_weights},
    {"hoist", hoist_slices},
    {"pools", stack_pools},
    {"fp16", fp16},
    {"backward", backward},
    {"tf32", tf32},
    {"own_type", own_type},
    {"place", place},
    {"epilogues", fuse_epilogues},
    {"maps", fuse_maps},
    {"pad", pad_to_eight},
    {"pack", pack_weights},
    {"narrow", narrow_constants},
    {"repeat", repeat_piece},
    {"one_device", one_device},
    {"two_stages", two_stages},
};

typedef struct {
    char *passes;
    const char *before, *after;
} Case;

static Pass *find_pass(const char *name) {
    for (int i = 0; i < COUNT_OF(known_passes); i++)
        if (strcmp(known_passes[i].name, name) == 0)
            return known_passes[i].pass;
    fail_msg("there is no pass \"%s\"", name);
    return NULL;
}

static void run_case(void **state) {
    Case *test = *state;
    Pass *passes[MAX_PASSES + 1] = {NULL};
    char *devices = strstr(test->passes, " on ");
    if (devices)
        *devices = '\0';
    int count = 0;
    for (char *rest = test->passes; rest && count < MAX_PASSES;)
        passes[count++] = find_pass(strsep(&rest, " "));
    int device_count = devices ? (int)strtol(devices + strlen(" on "), NULL, 10) : 1;
    assert_graph(apply_passes(test->before, device_count, passes), test->after);
}

/* Ends the text at the marker, and gives what follows it. */
static char *cut(char *text, const char *marker) {
    char *found = text ? strstr(text, marker) : NULL;
    if (found)
        *found = '\0';
    return found ? found + strlen(marker) : NULL;
}

static char *read_file(Arena *arena, const char *path) {
    char *text = arena_array(arena, MAX_FILE_BYTES, 1);
    FILE *file = fopen(path, "r");
    bool whole = text && file && fread(text + 1, 1, MAX_FILE_BYTES - 2, file) < MAX_FILE_BYTES - 2;
    if (file)
        (void)fclose(file);
    if (whole)
        text[0] = '\n';
    return whole ? text : NULL;
}

int main(void) {
    static struct CMUnitTest tests[MAX_CASES];
    static Case cases[MAX_CASES];
    size_t count = 0;
    Arena arena = {0};
    glob_t files;
    bool readable = glob(SOURCE_FOLDER "/tests/passes/*.txt", 0, NULL, &files) == 0;
    for (size_t i = 0; readable && i < files.gl_pathc; i++) {
        char *next = cut(read_file(&arena, files.gl_pathv[i]), "\n=== ");
        for (readable = next != NULL; readable && next; count++) {
            char *name = next;
            next = cut(name, "\n=== ");
            char *before = cut(name, "\n");
            char *after = cut(before, "\n---\n");
            cases[count] = (Case){cut(name, ": "), before, after ? after : before};
            tests[count] = (struct CMUnitTest){name, run_case, NULL, NULL, &cases[count]};
            readable = cases[count].passes && before && count + 1 < MAX_CASES;
        }
    }
    globfree(&files);
    if (!readable)
        print_error("cannot read the cases in tests/passes/\n");
    int failed =
        !readable || _cmocka_run_group_tests("passes", tests, count, NULL, close_test_unit);
    arena_release(&arena);
    return failed;
}

/* The promise as a property: a random graph gives on several devices what it gives on one, and on
 * one what it gives node by node.
 *
 *     random_graphs [--devices LIST] [COUNT [FIRST_SEED]]
 *     random_graphs --drop-waits
 *
 * A graph runs on the first device, and then on the first few; by default they are five of the CPU.
 * With COUNT 1 it also prints the graph, and as placed. --drop-waits shows that the comparison
 * notices a missing event wait.
 *
 * A GPU's floats agree to rounding, and all else exactly: the generator keeps what a comparison, a
 * ranking or an index reads far from a tie. */
#include "tests/property/census.h"
#include "tests/property/compare.h"
#include "tests/property/on_ranks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_COUNT = 900, FEWEST_FOR_CENSUS = 300, MOST_PRINTED = 3, WAITS_TO_DROP = 20 };
enum { PIECES_PERCENT = 40 };

/* A GPU captures what comes a second time, and from then on only launches the graph. */
enum { RUNS_ON_CPUS = 2, RUNS_ON_GPUS = 4 };

static const char usual_devices[] = "cpu:0,cpu:1,cpu:2,cpu:3,cpu:4";

static const Disturbance undisturbed = {NULL, NO_WAIT};

typedef struct {
    uint64_t seed;
    Unit *unit;
    Problem problem;
    Random random;
    Setup setup;
    int64_t shares[MOST_DEVICES];
    const Graph *placed;
    Error error;
} Case;

static void choose_setup(Case *c) {
    Setup *setup = &c->setup;
    setup->devices =
        random_between(&c->random, min_int(2, machine_device_count()), machine_device_count());
    setup->streams = random_between(&c->random, 1, MOST_STREAMS);
    setup->names_batch_axes = random_chance(&c->random, 60);
    if (!setup->names_batch_axes || random_chance(&c->random, 50))
        return;
    for (int sample = 0; sample < c->problem.samples; sample++)
        c->shares[random_between(&c->random, 0, setup->devices - 1)]++;
    setup->shares = c->shares;
}

static void case_start(Case *c, uint64_t seed) {
    *c = (Case){.seed = seed, .random = {~seed}};
    c->unit = unit_create(&c->error);
    require(c->unit != NULL, c->error.message);
    c->unit->evaluator = machine_evaluator();
    c->problem = generate(seed, c->unit);
    choose_setup(c);
}

static void print_graph(const Graph *graph) {
    Text text = {0};
    graph_print(graph, &text);
    printf("%s\n", text_view(&text));
    text_release(&text);
}

static void print_setup(const Case *c) {
    printf("seed %" PRIu64 ": %d samples on %d devices with %d streams, batch axes %s", c->seed,
           c->problem.samples, c->setup.devices, c->setup.streams,
           c->setup.names_batch_axes ? "given" : "not given");
    for (int i = 0; c->setup.shares && i < c->setup.devices; i++)
        printf("%s%" PRId64, i ? "+" : ", shares ", c->shares[i]);
    printf("%s\n", c->problem.mixes_samples ? "; it mixes samples" : "");
}

/* Null on failure. */
static const Tensor *run_on_one_device(Case *c, Census *census) {
    Trial trial;
    const Tensor *outputs = NULL;
    if (trial_start(&trial, &c->problem, (Setup){1, 1}, &c->error)) {
        census_add_operators(census, trial.graph);
        outputs = trial_run(&trial, undisturbed, &c->error);
    }
    c->placed = trial.graph;
    trial_end(&trial);
    if (outputs && outputs_agree(outputs, c->problem.expected, c->problem.graph->output_count,
                                 UINT64_MAX, &c->error))
        return outputs;
    error_prefix(&c->error, "on one device");
    return NULL;
}

static bool run_agrees(Case *c, Trial *trial, Disturbance disturbance, const Tensor *expected) {
    /* Left to choose, placement may cut an axis that a sum runs along. */
    bool may_round = c->problem.mixes_samples || !c->setup.names_batch_axes;
    uint64_t rounded = may_round ? outputs_summed_across_devices(trial->graph) : 0;
    /* A GPU's kernels depend on the shapes, and with them the order of their sums. */
    if (machine_gpus(c->setup.devices) > 0)
        rounded = UINT64_MAX;
    const Tensor *outputs = trial_run(trial, disturbance, &c->error);
    return outputs &&
           outputs_agree(outputs, expected, trial->graph->output_count, rounded, &c->error);
}

/* Such a graph rightly refuses data that gives it fewer rows. */
static bool slices_fixed_rows(const Graph *graph) {
    for (int i = 0; i < graph->node_count; i++) {
        const Node *node = graph->nodes[i];
        for (int axis = 0; node->op == OP_SLICE && axis < node->outputs->type.shape.rank; axis++)
            if (!dim_is_static(node->inputs[0]->type.shape.dim[axis]) &&
                dim_is_static(node->outputs->type.shape.dim[axis]))
                return true;
    }
    return false;
}

/* Changes the run-time sizes, and leaves no right results for a faulty graph to pass on. */
static bool run_on_zeros(Case *c, Trial trial) {
    Problem zeros = c->problem;
    for (int i = 0; i < zeros.graph->input_count; i++)
        zeros.data[i] = take_memory(&c->unit->arena, (int64_t)type_bytes(&zeros.types[i]), 1);
    trial.problem = &zeros;
    Error error;
    error_clear(&error);
    if (trial_run(&trial, undisturbed, &error) ||
        (error.status == STATUS_BAD_INPUT && slices_fixed_rows(zeros.graph)))
        return true;
    c->error = error;
    return false;
}

/* The run with delays comes first, while no earlier results lie in the devices' memory. */
static bool runs_agree(Case *c, Trial *trial, int runs, const Tensor *expected) {
    for (int run = 0; run < runs; run++) {
        if (run == 1 && c->seed % 2)
            executor_keep_small_work(trial->executor);
        if (run == 1 && runs == RUNS_ON_GPUS && !run_on_zeros(c, *trial))
            return FAIL_IN(&c->error, "on zeros");
        if (!run_agrees(c, trial, run ? undisturbed : (Disturbance){&c->random, NO_WAIT}, expected))
            return FAIL_IN(&c->error, "in run %d", run + 1);
    }
    return true;
}

/* Ranks give the very bits of as many devices in one process. Every third graph is tried, since
 * ranks that share few cores spend long waiting for each other. All ranks must have devices of one
 * kind. */
static bool ranks_agree_too(Case *c, Trial *trial) {
    int devices = c->setup.devices, ranks = devices == 4 && c->seed % 2 ? 2 : devices;
    if (c->seed % 3 != 0 || devices == 1 || machine_gpus(devices) % devices != 0)
        return true;
    const Tensor *outputs = trial_run(trial, undisturbed, &c->error);
    return outputs && agrees_on_ranks(trial, c->setup, ranks, outputs, &c->error);
}

static bool has_work_to_divide(const Case *c) {
    for (int i = 0; c->setup.shares && i < c->setup.devices; i++)
        if (c->shares[i] == c->problem.samples)
            return false;
    return c->problem.samples > 1 && c->setup.devices > 1;
}

static bool agrees_in_pieces(Case *c, const Tensor *expected) {
    Setup setup = c->setup;
    setup.shares = NULL;
    setup.pieces = random_between(&c->random, 1, MOST_PIECES);
    setup.stages = random_between(&c->random, 1, setup.devices);
    setup.waits_for_host = random_chance(&c->random, 50);
    Trial trial;
    bool agrees = trial_start(&trial, &c->problem, setup, &c->error) &&
                  runs_agree(c, &trial, machine_gpus(setup.devices) ? RUNS_ON_GPUS : 1, expected);
    c->placed = trial.graph;
    trial_end(&trial);
    return agrees || FAIL_IN(&c->error, "in %d pieces and %d stages", setup.pieces, setup.stages);
}

static bool check_case(Case *c, Census *census) {
    const Tensor *expected = run_on_one_device(c, census);
    if (!expected)
        return false;
    Trial trial;
    bool agrees =
        trial_start(&trial, &c->problem, c->setup, &c->error) &&
        runs_agree(c, &trial, machine_gpus(c->setup.devices) ? RUNS_ON_GPUS : RUNS_ON_CPUS,
                   expected) &&
        ranks_agree_too(c, &trial);
    if (agrees && has_work_to_divide(c))
        census_add_work(census, trial.graph, plan_sizes(trial.plan), c->problem.mixes_samples);
    c->placed = trial.graph;
    trial_end(&trial);
    return agrees && (!random_chance(&c->random, PIECES_PERCENT) || agrees_in_pieces(c, expected));
}

static bool check_graphs(uint64_t count, uint64_t first_seed) {
    static Census census;
    uint64_t failures = 0;
    for (uint64_t i = 0; i < count; i++) {
        Case c;
        case_start(&c, first_seed + i);
        bool passed = check_case(&c, &census);
        if (!passed || count == 1)
            print_setup(&c);
        if (!passed)
            printf("FAILED: %s\n", c.error.message);
        if (count == 1 || (!passed && failures < MOST_PRINTED))
            print_graph(c.problem.graph);
        if (count == 1 && c.placed)
            print_graph(c.placed);
        failures += !passed;
        unit_free(c.unit);
    }
    printf("%" PRIu64 " of %" PRIu64 " graphs agree\n", count - failures, count);
    return (count < FEWEST_FOR_CENSUS || machine_device_count() == 1 || census_conclude(&census)) &&
           failures == 0;
}

/* Whether a run without one of its waits goes wrong; -1 if the case has none. The plan is sound and
 * the wait is lost after it was checked, so only the results can tell. */
static int notices_dropped_wait(Case *c) {
    Census unused = {0};
    const Tensor *expected = run_on_one_device(c, &unused);
    require(expected != NULL, c->error.message);
    Trial trial;
    require(trial_start(&trial, &c->problem, c->setup, &c->error) &&
                run_agrees(c, &trial, undisturbed, expected),
            c->error.message);
    trial_end(&trial);
    if (machine_waits() == 0)
        return -1;
    Disturbance disturbance = {NULL, random_between(&c->random, 0, machine_waits() - 1)};
    require(trial_start(&trial, &c->problem, c->setup, &c->error), c->error.message);
    bool agrees = run_agrees(c, &trial, disturbance, expected);
    trial_end(&trial);
    return !agrees;
}

/* Not every loss shows: the stream may still come second, or the race may be harmless this time. */
static bool check_dropped_waits(void) {
    int dropped = 0;
    int noticed = 0;
    for (uint64_t seed = 0; dropped < WAITS_TO_DROP && seed < USUAL_COUNT; seed++) {
        Case c;
        case_start(&c, seed);
        /* A kernel may rely on a run-time size that was counted from the data that it reads. */
        int outcome = c.unit->sizes.count == 0 ? notices_dropped_wait(&c) : -1;
        dropped += outcome >= 0;
        noticed += outcome > 0;
        unit_free(c.unit);
    }
    printf("%d of %d dropped waits gave a wrong result\n", noticed, dropped);
    return noticed > 0;
}

static bool read_number(const char *text, uint64_t *number) {
    char *end = NULL;
    *number = strtoull(text, &end, 10);
    return *text >= '0' && *text <= '9' && *end == '\0';
}

int main(int argc, char **argv) {
    uint64_t count = USUAL_COUNT;
    uint64_t first_seed = 0;
    bool drops_waits = argc == 2 && strcmp(argv[1], "--drop-waits") == 0;
    bool names_devices = argc > 2 && strcmp(argv[1], "--devices") == 0;
    int first = names_devices ? 3 : 1, numbers = drops_waits ? 0 : argc - first;
    if (numbers > 2 || (numbers > 0 && !read_number(argv[first], &count)) ||
        (numbers > 1 && !read_number(argv[first + 1], &first_seed))) {
        fprintf(stderr, "usage: %s [--devices LIST] [COUNT [FIRST_SEED]] | --drop-waits\n",
                argv[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    Error error;
    if (!machine_open(names_devices ? argv[2] : usual_devices, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return 2;
    }
    bool passed = drops_waits ? check_dropped_waits() : check_graphs(count, first_seed);
    machine_close();
    return passed ? 0 : 1;
}

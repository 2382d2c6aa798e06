/* Runs ONNX's node tests through the public API.
 *
 *     node_tests EXPECTED_FAILURES DEVICES FOLDER [PATTERN]
 *
 * A case that fails must be listed with its reason, and a case that is listed must fail. */
#include "tests/node/values.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2, EXIT_SKIPPED = 77, MAX_PORTS = 32, MAX_LISTED = 2048, MAX_LINE = 256 };

/* ---- One case ---- */

typedef struct {
    const char *folder, *name;
    weft_model *model;
    weft_session *session;
    weft_binding inputs[MAX_PORTS], outputs[MAX_PORTS];
    weft_tensor *expected[MAX_PORTS];
    Verdict verdict;
} Case;

static bool succeeded(Case *test, weft_status status) {
    return status == WEFT_OK || reject(&test->verdict, "%s", weft_last_error());
}

static bool load_tensor(Case *test, const char *kind, size_t index, const weft_port *port,
                        weft_tensor **tensor) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/test_data_set_0/%s_%zu.pb", test->folder, test->name, kind,
             index);
    return load_value(path, port, tensor, &test->verdict);
}

static bool run_case(Case *test, const weft_options *options) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/model.onnx", test->folder, test->name);
    if (!succeeded(test, weft_model_load(path, &test->model)) ||
        !succeeded(test, weft_session_create(test->model, options, &test->session)))
        return false;
    size_t input_count = weft_model_input_count(test->model);
    size_t output_count = weft_model_output_count(test->model);
    if (input_count > MAX_PORTS || output_count > MAX_PORTS)
        return reject(&test->verdict, "the case has more than %d inputs or outputs", MAX_PORTS);

    bool ok = true;
    for (size_t i = 0; i < input_count; i++) {
        test->inputs[i].name = weft_port_name(weft_model_input(test->model, i));
        ok = ok && load_tensor(test, "input", i, weft_model_input(test->model, i),
                               &test->inputs[i].tensor);
    }
    for (size_t i = 0; i < output_count; i++) {
        test->outputs[i].name = weft_port_name(weft_model_output(test->model, i));
        ok = ok &&
             load_tensor(test, "output", i, weft_model_output(test->model, i), &test->expected[i]);
    }
    ok = ok && succeeded(test, weft_session_run(test->session, test->inputs, input_count,
                                                test->outputs, output_count, NULL));
    for (size_t i = 0; i < output_count; i++)
        ok = ok && compare_values(test->outputs[i].name, test->outputs[i].tensor, test->expected[i],
                                  &test->verdict);
    return ok;
}

static void release_case(Case *test) {
    for (int i = 0; i < MAX_PORTS; i++) {
        weft_tensor_free(test->inputs[i].tensor);
        weft_tensor_free(test->outputs[i].tensor);
        weft_tensor_free(test->expected[i]);
    }
    weft_session_free(test->session);
    weft_model_free(test->model);
}

/* ---- Expected failures ---- */

typedef struct {
    char name[MAX_LINE], reason[MAX_LINE];
    bool seen;
} Listed;

typedef struct {
    Listed listed[MAX_LISTED];
    int listed_count;
    int passed, failed_as_listed, surprises;
} Suite;

static bool read_list(Suite *suite, const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) {
        perror(path);
        return false;
    }
    char line[MAX_LINE];
    bool valid = true;
    while (valid && fgets(line, sizeof line, file)) {
        if (line[0] == '#' || line[0] == '\n')
            continue;
        Listed *entry = &suite->listed[suite->listed_count++];
        valid = sscanf(line, "%255s %255[^\n]", entry->name, entry->reason) == 2 &&
                suite->listed_count < MAX_LISTED;
    }
    if (!valid)
        fprintf(stderr, "%s: expected a name and a reason, found: %s", path, line);
    fclose(file);
    return valid;
}

static Listed *find_listed(Suite *suite, const char *name) {
    for (int i = 0; i < suite->listed_count; i++)
        if (strcmp(suite->listed[i].name, name) == 0)
            return &suite->listed[i];
    return NULL;
}

static void judge(Suite *suite, const Case *test, bool passed) {
    Listed *listed = find_listed(suite, test->name);
    if (listed)
        listed->seen = true;
    if (passed && !listed) {
        suite->passed++;
    } else if (!passed && listed && strstr(test->verdict.text, listed->reason)) {
        suite->failed_as_listed++;
    } else {
        suite->surprises++;
        if (passed)
            printf("%s: passes, but is listed as an expected failure\n", test->name);
        else
            printf("%s: fails%s: %s\n", test->name, listed ? " for another reason than listed" : "",
                   test->verdict.text);
    }
}

/* ---- The suite ---- */

static void run_suite(Suite *suite, const char *folder, const char *pattern,
                      const weft_options *options) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        perror(folder);
    /* One session always lives, or each case would pay for a new CUDA context. */
    weft_session *kept = NULL;
    for (int i = 0; i < count; i++) {
        if (fnmatch(pattern, entries[i]->d_name, 0) == 0) {
            Case test = {.folder = folder, .name = entries[i]->d_name};
            judge(suite, &test, run_case(&test, options));
            if (!kept) {
                kept = test.session;
                test.session = NULL;
            }
            release_case(&test);
        }
        free(entries[i]);
    }
    weft_session_free(kept);
    free(entries);
    for (int i = 0; i < suite->listed_count; i++)
        if (!suite->listed[i].seen && fnmatch(pattern, suite->listed[i].name, 0) == 0) {
            printf("%s: is listed, but does not exist\n", suite->listed[i].name);
            suite->surprises++;
        }
}

int main(int argc, char **argv) {
    static Suite suite;
    if (argc < 3 || argc > 5) {
        fprintf(stderr, "Usage: node_tests EXPECTED_FAILURES DEVICES FOLDER [PATTERN]\n");
        return EXIT_USAGE;
    }
    if (argc == 3) {
        puts("Skipped: the CMake variable WEFT_ONNX_TEST_DATA does not name the folder "
             "onnx/backend/test/data/node of onnx 1.22.0.");
        return EXIT_SKIPPED;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    weft_options *options = NULL;
    if (weft_options_create(&options) || weft_options_set(options, "devices", argv[2]) ||
        weft_options_set(options, "verify", "1"))
        fprintf(stderr, "%s\n", weft_last_error());
    else if (read_list(&suite, argv[1]))
        run_suite(&suite, argv[3], argc == 5 ? argv[4] : "test_*", options);
    weft_options_free(options);
    printf("%d passed, %d failed as listed, %d surprises\n", suite.passed, suite.failed_as_listed,
           suite.surprises);
    return suite.surprises == 0 && suite.passed + suite.failed_as_listed > 0 ? EXIT_SUCCESS
                                                                             : EXIT_FAILURE;
}

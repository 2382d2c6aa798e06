/* Models that are loaded from memory. */
#include "tests/unit/embedding.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WEIGHT_BYTES = WIDTH * sizeof(float), PAGE = 4096 };

/* It frees the options. */
static weft_status load(const weft_file *files, size_t count, weft_options *options,
                        weft_model **model) {
    weft_status status = weft_model_load_memory(files, count, options, model);
    weft_options_free(options);
    return status;
}

/* A second session reads the weights again, after the first has let go of their pages. */
static void expect_model_adds(weft_model *model) {
    for (int round = 0; round < 2; round++) {
        weft_session *session = NULL;
        expect_ok(weft_session_create(model, NULL, &session));
        expect_adds(session);
        weft_session_free(session);
    }
    weft_model_free(model);
}

static void the_bytes_are_copied(void **state) {
    (void)state;
    weft_file file = adder_file(NULL);
    weft_model *model = NULL;
    expect_ok(load(&file, 1, NULL, &model));
    memset((void *)file.data, 0xff, file.size);
    expect_model_adds(model);
    free((void *)file.data);
}

static void borrowed_bytes_stay_as_they_are_at_any_alignment(void **state) {
    (void)state;
    weft_file file = adder_file(NULL);
    for (size_t shift = 0; shift < sizeof(float); shift++) {
        char *room = malloc(shift + file.size);
        weft_file moved = {NULL, memcpy(room + shift, file.data, file.size), file.size};
        weft_model *model = NULL;
        expect_ok(load(&moved, 1, OPTIONS("borrow", "1"), &model));
        expect_model_adds(model);
        assert_memory_equal(moved.data, file.data, file.size);
        free(room);
    }
    free((void *)file.data);
}

/* The weights arrive only after loading, which a copy would miss. */
static void borrowed_bytes_are_not_copied(void **state) {
    (void)state;
    float *weights = memset(aligned_alloc(PAGE, WEIGHT_BYTES), 0, WEIGHT_BYTES);
    weft_file files[] = {adder_file("w.bin"), {"w.bin", weights, WEIGHT_BYTES}};
    weft_model *model = NULL;
    expect_ok(load(files, 2, OPTIONS("borrow", "1"), &model));
    memcpy(weights, adder_weights(), WEIGHT_BYTES);
    expect_model_adds(model);
    free((void *)files[0].data);
    free(weights);
}

static void external_data_comes_from_memory(void **state) {
    (void)state;
    weft_file files[] = {
        adder_file("w.bin"), {"unused", "?", 1}, {"w.bin", adder_weights(), WEIGHT_BYTES}};
    weft_model *model = NULL;
    expect_ok(load(files, 3, NULL, &model));
    expect_model_adds(model);
    expect_status(load(files, 2, NULL, &model), WEFT_FILE_ERROR,
                  "adder: tensor \"w\": external data \"w.bin\" is not among the files in memory");
    assert_null(model);
    files[2].size--;
    expect_status(load(files, 3, NULL, &model), WEFT_BAD_MODEL, "which has only 16383");
    files[1].name = "w.bin";
    expect_status(load(files, 3, NULL, &model), WEFT_BAD_ARGUMENT, "\"w.bin\" is given twice");
    files[1].name = NULL;
    expect_status(load(files, 3, NULL, &model), WEFT_BAD_ARGUMENT, "has no name");
    free((void *)files[0].data);
}

static void external_data_comes_from_a_folder(void **state) {
    (void)state;
    char folder[] = "/tmp/weft-test-XXXXXX", path[sizeof folder + sizeof "/w.bin"];
    assert_non_null(mkdtemp(folder));
    (void)snprintf(path, sizeof path, "%s/w.bin", folder);
    FILE *stream = fopen(path, "wb");
    assert_int_equal(fwrite(adder_weights(), WEIGHT_BYTES, 1, stream), 1);
    assert_int_equal(fclose(stream), 0);

    weft_file inside = adder_file("w.bin"), outside = adder_file("../w.bin");
    weft_model *model = NULL;
    expect_status(load(&outside, 1, OPTIONS("folder", folder), &model), WEFT_BAD_MODEL, "outside");
    expect_ok(load(&inside, 1, OPTIONS("folder", folder), &model));
    unlink(path);
    rmdir(folder);
    expect_model_adds(model);
    free((void *)inside.data);
    free((void *)outside.data);
}

static void it_can_be_saved(void **state) {
    (void)state;
    char path[] = "/tmp/weft-test-XXXXXX";
    close(mkstemp(path));
    weft_file files[] = {adder_file("w.bin"), {"w.bin", adder_weights(), WEIGHT_BYTES}};
    weft_model *model = NULL, *saved = NULL;
    expect_ok(load(files, 2, NULL, &model));
    free((void *)files[0].data);
    expect_ok(weft_model_save(model, path, NULL));
    expect_ok(weft_model_load(path, &saved));
    unlink(path);
    expect_model_adds(saved);
    expect_model_adds(model);
}

static void bad_bytes_are_named(void **state) {
    (void)state;
    weft_file file = adder_file(NULL), cut = {"half", file.data, file.size / 2};
    weft_model *model = NULL;
    expect_status(load(&cut, 1, NULL, &model), WEFT_BAD_MODEL, "half: ");
    expect_status(load(&(weft_file){0}, 1, NULL, &model), WEFT_BAD_MODEL, "the model in memory: ");
    expect_status(load(&(weft_file){.size = 9}, 1, NULL, &model), WEFT_BAD_ARGUMENT, "is null");
    expect_status(load(&file, 0, NULL, &model), WEFT_BAD_ARGUMENT, "found no files");
    expect_status(load(NULL, 1, NULL, &model), WEFT_BAD_ARGUMENT, "files is null");
    expect_status(load(&file, 1, OPTIONS("threads", "1"), &model), WEFT_BAD_ARGUMENT,
                  "the options are: borrow, folder");
    assert_null(model);
    free((void *)file.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_bytes_are_copied),
        cmocka_unit_test(borrowed_bytes_stay_as_they_are_at_any_alignment),
        cmocka_unit_test(borrowed_bytes_are_not_copied),
        cmocka_unit_test(external_data_comes_from_memory),
        cmocka_unit_test(external_data_comes_from_a_folder),
        cmocka_unit_test(it_can_be_saved),
        cmocka_unit_test(bad_bytes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

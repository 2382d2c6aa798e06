/* Batches whose row counts keep changing share a plan, and get the answers of their own plans. */
#include "api/row_counts.h"
#include "tests/property/random.h"
#include "tests/unit/embedding.h"
#include "tests/unit/graph_text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { PICTURE = 3 * 32 * 32, MOST_PICTURES = 8, MOST_ROWS = 90, MOST_OUTPUTS = 3 };
enum { BATCHES = IS_SANITIZED ? 50 : 200, MOST_PLANS = 10 };

/* Its inputs are "images", and rows of a picture's index and some numbers. */
typedef struct {
    const char *file, *rows;
    int width;
    float scale; /* of the numbers */
} RowModel;

static const RowModel targets = {"cases/targets/model", "targets", 6, 0.99F};
static const RowModel rois = {"cases/rois/model", "proposals", 5, 30};
/* y = Squeeze(rows), without axes. */
static const RowModel squeezed = {"unit/squeezed", "rows", 2, 1};
/* y = MaxPool(all the rows as one line), with auto_pad, which needs the length. */
static const RowModel pooled = {"unit/pooled", "rows", 2, 1};

typedef struct {
    const RowModel *model;
    int64_t pictures, rows;
    float pixels[MOST_PICTURES * PICTURE], table[MOST_ROWS * 6];
} Batch;

static void assert_ok(weft_status status) {
    if (status != WEFT_OK)
        fail_msg("%s", weft_last_error());
}

static weft_model *load(const RowModel *model) {
    char path[1024];
    snprintf(path, sizeof path, "%s/tests/%s.onnx", SOURCE_FOLDER, model->file);
    weft_model *loaded = NULL;
    assert_ok(weft_model_load(path, &loaded));
    return loaded;
}

/* `limit` may be null. */
static weft_session *open_limited(const weft_model *model, const char *devices, const char *limit) {
    weft_options *options = NULL;
    weft_session *session = NULL;
    assert_ok(weft_options_create(&options));
    assert_ok(weft_options_set(options, "devices", devices));
    assert_ok(weft_options_set(options, "threads", "1"));
    assert_ok(weft_options_set(options, "verify", "1"));
    if (limit)
        assert_ok(weft_options_set(options, "memory-limit", limit));
    assert_ok(weft_session_create(model, options, &session));
    weft_options_free(options);
    return session;
}

static weft_session *open_session(const weft_model *model, const char *devices) {
    return open_limited(model, devices, NULL);
}

static double statistic(weft_session *session, const char *name) {
    double value = -1;
    assert_ok(weft_session_statistic(session, name, &value));
    return value;
}

static Batch *make_batch(const RowModel *model, int pictures, int rows, Random *random) {
    static Batch batch;
    batch.model = model;
    batch.pictures = pictures;
    batch.rows = rows;
    for (int i = 0; i < pictures * PICTURE; i++)
        batch.pixels[i] = random_float(random);
    for (int i = 0; i < rows * model->width; i++)
        batch.table[i] = i % model->width ? fabsf(random_float(random)) * model->scale
                                          : (float)random_between(random, 0, pictures - 1);
    return &batch;
}

static weft_status run(weft_session *session, const weft_model *model, Batch *batch,
                       weft_binding *outputs) {
    weft_binding inputs[] = {{"images"}, {batch->model->rows}};
    assert_ok(weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){batch->pictures, 3, 32, 32},
                               batch->pixels, &inputs[0].tensor));
    assert_ok(weft_tensor_wrap(WEFT_FLOAT32, 2, (int64_t[]){batch->rows, batch->model->width},
                               batch->table, &inputs[1].tensor));
    size_t count = weft_model_output_count(model);
    for (size_t i = 0; i < count; i++)
        outputs[i] = (weft_binding){weft_port_name(weft_model_output(model, i))};
    weft_status status = weft_session_run(session, inputs, 2, outputs, count, NULL);
    weft_tensor_free(inputs[0].tensor);
    weft_tensor_free(inputs[1].tensor);
    return status;
}

/* The mean of no rows is NaN. */
static void assert_alike(const weft_tensor *found, const weft_tensor *expected) {
    assert_string_equal(shape_text(&found->tensor.shape).text,
                        shape_text(&expected->tensor.shape).text);
    const float *x = weft_tensor_data(found);
    const float *y = weft_tensor_data(expected);
    for (int64_t i = 0; i < shape_elements(&found->tensor.shape); i++)
        if (!(fabsf(x[i] - y[i]) <= 1e-5F * fabsf(y[i])) && !(isnan(x[i]) && isnan(y[i])))
            fail_msg("element %d is %g, not %g", (int)i, x[i], y[i]);
}

/* Compares with a new session on one device, whose first plan is for the very shapes. */
static weft_status run_and_compare(weft_session *session, const weft_model *model, Batch *batch) {
    weft_binding found[MOST_OUTPUTS];
    weft_binding expected[MOST_OUTPUTS];
    weft_session *fresh = open_session(model, "cpu");
    weft_status status = run(fresh, model, batch, expected);
    Error wanted = *thread_error();
    weft_session_free(fresh);
    assert_int_equal(run(session, model, batch, found), status);
    if (status != WEFT_OK)
        assert_string_equal(weft_last_error(), wanted.message);
    for (size_t i = 0; status == WEFT_OK && i < weft_model_output_count(model); i++) {
        assert_alike(found[i].tensor, expected[i].tensor);
        weft_tensor_free(found[i].tensor);
        weft_tensor_free(expected[i].tensor);
    }
    return status;
}

/* Each epoch of 25 batches ends in a short one. */
static void run_epochs(const RowModel *row_model, const char *devices) {
    weft_model *model = load(row_model);
    weft_session *session = open_session(model, devices);
    Random random = {1};
    for (int i = 0; i < BATCHES; i++) {
        int pictures = i % 25 < 24 ? MOST_PICTURES : 1 + i / 25 % 3;
        int rows = (MOST_PICTURES + 7 * i) % MOST_ROWS;
        assert_ok(run_and_compare(session, model, make_batch(row_model, pictures, rows, &random)));
        if (strchr(devices, ',') && pictures == MOST_PICTURES)
            assert_true(statistic(session, "divided_share") > 0.9);
    }
    assert_in_range(statistic(session, "plans_built"), 1, MOST_PLANS);
    weft_session_free(session);
    weft_model_free(model);
}

/* The limit holds the pictures' activations, but not the rows beside them. */
static void a_tight_limit_needs_few_plans(void **state) {
    (void)state;
    weft_model *model = load(&rois);
    weft_session *session = open_limited(model, "cpu", "208K");
    Random random = {1};
    for (int rows = 10; rows < 40; rows++)
        assert_ok(run_and_compare(session, model, make_batch(&rois, MOST_PICTURES, rows, &random)));
    assert_in_range(statistic(session, "plans_built"), 1, MOST_PLANS);
    weft_session_free(session);
    weft_model_free(model);
}

static void targets_need_few_plans(void **state) {
    (void)state;
    run_epochs(&targets, "cpu");
    run_epochs(&targets, "cpu:0,cpu:1,cpu:2");
}

static void proposals_need_few_plans(void **state) {
    (void)state;
    run_epochs(&rois, "cpu");
    run_epochs(&rois, "cpu:0,cpu:1,cpu:2");
}

static void a_bad_index_keeps_its_message(void **state) {
    (void)state;
    weft_model *model = load(&rois);
    weft_session *session = open_session(model, "cpu:0,cpu:1");
    Random random = {2};
    for (int rows = 10; rows < 20; rows++) {
        Batch *batch = make_batch(&rois, 4, rows, &random);
        if (rows == 15)
            batch->table[7 * rois.width] = 4;
        assert_int_equal(run_and_compare(session, model, batch),
                         rows == 15 ? WEFT_BAD_INPUT : WEFT_OK);
    }
    assert_int_equal(statistic(session, "plans_built"), 4);
    weft_session_free(session);
    weft_model_free(model);
}

static void assert_plans_for_six_counts(const RowModel *row_model, int pictures_step, int plans) {
    weft_model *model = load(row_model);
    weft_session *session = open_session(model, "cpu:0,cpu:1");
    Random random = {3};
    for (int i = 0; i < 6; i++)
        assert_ok(run_and_compare(session, model,
                                  make_batch(row_model, 2 + i * pictures_step, 6 - i, &random)));
    assert_int_equal(statistic(session, "plans_built"), plans);
    weft_session_free(session);
    weft_model_free(model);
}

static void the_batch_size_stays_static(void **state) {
    (void)state;
    assert_plans_for_six_counts(&rois, 1, 6);
}

static void a_model_that_needs_the_count_gets_it(void **state) {
    (void)state;
    assert_plans_for_six_counts(&pooled, 0, 6);
}

/* Squeeze without axes gives another rank for one row. */
static void a_count_that_changes_a_rank_gets_its_own_plan(void **state) {
    (void)state;
    assert_plans_for_six_counts(&squeezed, 0, 4);
}

static void axes_that_moved_together_share_a_leaf_while_they_do(void **state) {
    (void)state;
    Model model = {.input_count = 4};
    InputAxes axes[] = {{NO_AXIS}, {NO_AXIS}, {NO_AXIS}, {NO_AXIS}};
    Compiler compiler = {.model = &model, .passes.inputs = axes};
    Type planned[] = {{.shape = SHAPE(1, 4)},
                      {.shape = SHAPE(2, 3, 8)},
                      {.shape = SHAPE(1)},
                      {.shape = SHAPE(2)}};
    Compiled plan = {.key = {planned}};
    Type types[4];
    memcpy(types, planned, sizeof types);
    Feed feed = {types, (const void *[4]){0}};
    RowCounts rows = {0};
    Error error;
    for (int count = 1; count <= 3; count++) {
        types[0].shape.dim[0] = types[2].shape.dim[0] = count;
        types[3].shape.dim[0] = 2 * count;
        assert_true(
            row_counts_observe(&rows, &compiler, &feed, (Compiled *[]){&plan}, count > 1, &error));
        assert_int_equal(row_counts_open(&rows, &feed), count == 3);
    }
    const char *const opened[] = {"[s0,4]", "[2,3,8]", "[s0]", "[s1]"};
    for (int i = 0; i < model.input_count; i++)
        assert_string_equal(shape_text(&rows.types[i].shape).text, opened[i]);

    Feed key = {rows.types, feed.data};
    types[0].shape.dim[0] = types[2].shape.dim[0] = 0;
    assert_true(feed_fits(&key, &feed, model.input_count));
    types[2].shape.dim[0] = 1;
    assert_false(feed_fits(&key, &feed, model.input_count));
    row_counts_release(&rows);
}

static void picture_sizes_and_sequence_lengths_are_costly(void **state) {
    (void)state;
    const Graph *graph =
        parse_graph("s0 = leaf natural\ns1 = leaf natural\ns2 = leaf natural\ns3 = add s1, 1\n"
                    "graph {\n"
                    "  %0 = input : f32[s0,4,2]\n"
                    "  %1 = input : f32[2,s1,2]\n"
                    "  %2 = input : f32[2,s2,2]\n"
                    "  %3 = resize %0 : f32[s0,8,2]\n"
                    "  %4 = pad %1, _ : f32[2,s3,2]\n"
                    "  %5 = resize %4 : f32[2,8,2]\n"
                    "  %6 = attention %2, %2, %2, _ heads=1 : f32[2,s2,2]\n"
                    "  return %3, %5, %6\n"
                    "}\n");
    assert_int_equal(costly_leaves(graph), 1U << 1 | 1U << 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(targets_need_few_plans),
        cmocka_unit_test(a_tight_limit_needs_few_plans),
        cmocka_unit_test(proposals_need_few_plans),
        cmocka_unit_test(a_bad_index_keeps_its_message),
        cmocka_unit_test(the_batch_size_stays_static),
        cmocka_unit_test(a_model_that_needs_the_count_gets_it),
        cmocka_unit_test(a_count_that_changes_a_rank_gets_its_own_plan),
        cmocka_unit_test(axes_that_moved_together_share_a_leaf_while_they_do),
        cmocka_unit_test(picture_sizes_and_sequence_lengths_are_costly),
    };
    return cmocka_run_group_tests(tests, NULL, close_test_unit);
}

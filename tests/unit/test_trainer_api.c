/* A program that owns the training loop. */
#include <weft.h>

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

/* "images" [batch,3,24,24] -> "scores" [batch,5], with batch norm in training mode. */
#define MODEL SOURCE_FOLDER "/tests/training/resnet.onnx"

enum { SAMPLES = 3, SIDE = 24, CLASSES = 5 };

static float pixels[SAMPLES * 3 * SIDE * SIDE];
static int64_t labels[SAMPLES] = {4, 0, 2};
static weft_binding batch[] = {{"images", NULL}, {"labels", NULL}};

#define assert_ok(call) assert_status(call, WEFT_OK, "")

static void assert_status(weft_status found, weft_status wanted, const char *words) {
    if (found != wanted || (found != WEFT_OK && !strstr(weft_last_error(), words)))
        fail_msg("status %d, \"%s\"", found, weft_last_error());
}

static weft_status create(const char *loss, const char *key, const char *value,
                          weft_trainer **trainer) {
    const char *const settings[][2] = {{"loss", loss},  {"optimizer", "sgd"},       {"lr", "0.5"},
                                       {"verify", "1"}, {"devices", "cpu:0,cpu:1"}, {key, value}};
    weft_model *model = NULL;
    weft_options *options = NULL;
    assert_ok(weft_model_load(MODEL, &model));
    assert_ok(weft_options_create(&options));
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        assert_ok(weft_options_set(options, settings[i][0], settings[i][1]));
    weft_status status = weft_trainer_create(model, NULL, NULL, options, trainer);
    weft_options_free(options);
    weft_model_free(model);
    return status;
}

static weft_trainer *open_trainer(const char *loss) {
    weft_trainer *trainer = NULL;
    assert_ok(create(loss, "seed", "0", &trainer));
    return trainer;
}

static void read_floats(weft_trainer *trainer, const char *name, float *values) {
    weft_binding binding = {name, NULL};
    assert_ok(weft_trainer_get(trainer, &binding, 1));
    memcpy(values, weft_tensor_data(binding.tensor), weft_tensor_bytes(binding.tensor));
    weft_tensor_free(binding.tensor);
}

static weft_status write_vector(weft_trainer *trainer, const char *name, float *values,
                                int64_t count) {
    weft_binding binding = {name, NULL};
    assert_ok(weft_tensor_wrap(WEFT_FLOAT32, 1, &count, values, &binding.tensor));
    weft_status status = weft_trainer_set(trainer, &binding, 1);
    weft_tensor_free(binding.tensor);
    return status;
}

static void an_own_loss_gives_the_gradients_of_the_same_built_in_one(void **state) {
    (void)state;
    weft_trainer *own = open_trainer("external"), *built_in = open_trainer("cross-entropy:scores");
    weft_binding scores = {"scores", NULL};
    assert_ok(weft_trainer_forward(own, batch, 1, &scores, 1));
    float *row = weft_tensor_data(scores.tensor);
    double expected_loss = 0, loss = 0;
    for (int sample = 0; sample < SAMPLES; sample++, row += CLASSES) {
        float sum = 0;
        for (int c = 0; c < CLASSES; c++)
            sum += expf(row[c]);
        expected_loss += (logf(sum) - row[labels[sample]]) / SAMPLES;
        for (int c = 0; c < CLASSES; c++)
            row[c] = (expf(row[c]) / sum - (c == labels[sample] ? 1.0F : 0.0F)) / SAMPLES;
    }
    weft_binding inputs[] = {batch[0], {"scores:gradient", scores.tensor}};
    assert_ok(weft_trainer_backward(own, inputs, 2, NULL));
    assert_ok(weft_trainer_backward(built_in, batch, 2, &loss));
    assert_float_equal(loss, expected_loss, 1e-5);
    float found[8], expected[8];
    read_floats(own, "stem.1.weight:gradient", found);
    read_floats(built_in, "stem.1.weight:gradient", expected);
    assert_true(fabsf(expected[0]) > 1e-4F);
    for (int i = 0; i < 8; i++)
        assert_float_equal(found[i], expected[i], 1e-6);
    weft_tensor_free(scores.tensor);
    weft_trainer_free(own);
    weft_trainer_free(built_in);
}

static void weights_and_gradients_can_be_set_before_and_after_a_step(void **state) {
    (void)state;
    weft_trainer *trainer = open_trainer("cross-entropy:scores");
    for (int round = 0; round < 2; round++) {
        float bias[CLASSES] = {1, 2, 3, 4, (float)round}, gradient[CLASSES] = {2, 0, -2, 4, 8},
              found[CLASSES];
        assert_ok(write_vector(trainer, "head.bias", bias, CLASSES));
        assert_ok(weft_trainer_backward(trainer, batch, 2, NULL));
        assert_ok(write_vector(trainer, "head.bias:gradient", gradient, CLASSES));
        assert_ok(weft_trainer_update(trainer));
        read_floats(trainer, "head.bias", found);
        for (int c = 0; c < CLASSES; c++)
            assert_true(found[c] == bias[c] - gradient[c] / 2);
    }
    float values[CLASSES] = {0};
    assert_status(write_vector(trainer, "head.bias", values, 4), WEFT_BAD_INPUT, "is float32 [5]");
    assert_status(write_vector(trainer, "bias", values, CLASSES), WEFT_BAD_ARGUMENT,
                  "no tensor \"bias\"");
    weft_trainer_free(trainer);
}

static void a_bad_batch_changes_nothing(void **state) {
    (void)state;
    weft_trainer *trainer = open_trainer("cross-entropy:scores");
    double before = 0, after = 0, steps = 0;
    assert_ok(weft_trainer_step(trainer, batch, 2, NULL));
    assert_ok(weft_trainer_evaluate(trainer, batch, 2, &before));
    float kept = pixels[7];
    pixels[7] = NAN;
    assert_status(weft_trainer_step(trainer, batch, 2, NULL), WEFT_NOT_FINITE,
                  "the input \"images\" is not finite");
    pixels[7] = kept;
    labels[2] = CLASSES;
    assert_int_equal(weft_trainer_step(trainer, batch, 2, NULL), WEFT_BAD_INPUT);
    labels[2] = 2;
    assert_status(weft_trainer_update(trainer), WEFT_BAD_ARGUMENT, "the latest batch has failed");
    assert_ok(weft_trainer_evaluate(trainer, batch, 2, &after));
    assert_ok(weft_trainer_statistic(trainer, "steps", &steps));
    assert_true(before == after && steps == 1);

    assert_ok(weft_trainer_backward(trainer, batch, 2, NULL));
    assert_ok(write_vector(trainer, "head.bias:gradient", (float[CLASSES]){INFINITY}, CLASSES));
    assert_status(weft_trainer_update(trainer), WEFT_NOT_FINITE, "the gradient of \"head.bias\"");
    float huge[8] = {3e38F};
    assert_ok(write_vector(trainer, "stem.1.weight", huge, 8));
    assert_status(weft_trainer_step(trainer, batch, 2, NULL), WEFT_NOT_FINITE,
                  "from node \"/stem/stem.1/BatchNormalization\"");
    weft_trainer_free(trainer);
}

static void a_checkpoint_holds_statistics_and_waiting_gradients(void **state) {
    (void)state;
    char path[] = "/tmp/weft-checkpoint-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    weft_trainer *first = NULL, *second = NULL;
    assert_ok(create("cross-entropy:scores", "accumulate", "2", &first));
    assert_ok(create("cross-entropy:scores", "accumulate", "2", &second));
    weft_binding extras[] = {{"absent", NULL}, {"labels", NULL}};
    assert_status(weft_trainer_load_checkpoint(second, path, extras, 2), WEFT_FILE_ERROR,
                  "not a checkpoint");
    for (int i = 0; i < 3; i++)
        assert_ok(weft_trainer_step(first, batch, 2, NULL));
    assert_ok(weft_trainer_save_checkpoint(first, path, &batch[1], 1));

    /* Nothing that the second has done may remain. */
    assert_ok(weft_trainer_step(second, batch, 2, NULL));
    assert_int_equal(weft_trainer_step(second, batch, 1, NULL), WEFT_BAD_INPUT);
    assert_ok(weft_trainer_load_checkpoint(second, path, extras, 2));
    assert_int_equal(unlink(path), 0);
    assert_null(extras[0].tensor);
    assert_memory_equal(weft_tensor_data(extras[1].tensor), labels, sizeof labels);
    weft_tensor_free(extras[1].tensor);

    double losses[2] = {0}, steps = 0;
    weft_trainer *both[] = {first, second};
    for (int i = 0; i < 2; i++) {
        assert_ok(weft_trainer_update(both[i]));
        assert_ok(weft_trainer_evaluate(both[i], batch, 2, &losses[i]));
        assert_ok(weft_trainer_statistic(both[i], "steps", &steps));
        assert_true(steps == 2);
        weft_trainer_free(both[i]);
    }
    assert_true(losses[0] == losses[1]);
}

static void bad_options_are_named(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"loss", "mse", "but is \"mse\""},
        {"loss", "output:loss", "its outputs are \"scores\""},
        {"lr", "-1", "a number of 0 or more"},
        {"lr", "1e", "but is \"1e\""},
        {"momentum", "1", "below 1"},
        {"beta1", "0.5", "does not go with the optimizer sgd"},
        {"schedule", "cosine", "needs steps"},
        {"freeze", "tail*", "\"tail*\" matches"},
    };
    weft_trainer *trainer = NULL;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_status(create("distill", cases[i][0], cases[i][1], &trainer), WEFT_BAD_ARGUMENT,
                      cases[i][2]);
    assert_status(create("distill", "freeze", "*", &trainer), WEFT_BAD_MODEL, "nothing to train");
    assert_null(trainer);
}

int main(void) {
    for (size_t i = 0; i < sizeof pixels / sizeof *pixels; i++)
        pixels[i] = sinf((float)i * (float)i / 1000);
    if (weft_tensor_wrap(WEFT_FLOAT32, 4, (int64_t[]){SAMPLES, 3, SIDE, SIDE}, pixels,
                         &batch[0].tensor) ||
        weft_tensor_wrap(WEFT_INT64, 1, (int64_t[]){SAMPLES}, labels, &batch[1].tensor))
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_own_loss_gives_the_gradients_of_the_same_built_in_one),
        cmocka_unit_test(weights_and_gradients_can_be_set_before_and_after_a_step),
        cmocka_unit_test(a_bad_batch_changes_nothing),
        cmocka_unit_test(a_checkpoint_holds_statistics_and_waiting_gradients),
        cmocka_unit_test(bad_options_are_named),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    weft_tensor_free(batch[0].tensor);
    weft_tensor_free(batch[1].tensor);
    return failures;
}

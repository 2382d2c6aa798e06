/* Tensors of strings through the C API. */
#include "tests/unit/embedding.h"
#include "tests/unit/thread_ranks.h"

#include <string.h>

enum { RANKS = 3 };

/* g (string[N] x) => (string[N] y) { y = StringConcat(x, x) }, in opset 20. */
static const char doubler[] =
    "\010\012\072B\012\031\012\001x\012\001x\022\001y\042\014StringConcat\072\000\022\001gZ\020\012"
    "\001x\022\013\012\011\010\010\022\005\012\003\022\001Nb\020\012\001y\022\013\012\011\010\010"
    "\022\005\012\003\022\001NB\004\012\000\020\024";

static weft_model *load_doubler(void) {
    weft_model *model;
    expect_ok(
        weft_model_load_memory(&(weft_file){NULL, doubler, sizeof doubler - 1}, 1, NULL, &model));
    return model;
}

static void a_tensor_keeps_the_strings_that_are_set(void **state) {
    (void)state;
    weft_tensor *words, *numbers = filled_rows(1, 0);
    char text[] = "a\0b";
    expect_ok(weft_tensor_create(WEFT_STRING, 1, (int64_t[]){2}, &words));
    expect_ok(weft_tensor_set_string(words, 1, text, 3));
    text[0] = 'x';
    const weft_string *strings = weft_tensor_data(words);
    assert_int_equal(weft_tensor_bytes(words), 2 * sizeof *strings);
    assert_int_equal(strings[0].size, 0);
    assert_int_equal(strings[1].size, 3);
    assert_memory_equal(strings[1].data, "a\0b", 4);
    expect_status(weft_tensor_set_string(words, 2, text, 3), WEFT_BAD_ARGUMENT, "no string 2");
    expect_status(weft_tensor_set_string(numbers, 0, text, 3), WEFT_BAD_ARGUMENT, "float32");
    expect_status(weft_tensor_set_string(words, 0, NULL, 3), WEFT_BAD_ARGUMENT, "data is null");
    weft_tensor_free(words);
    weft_tensor_free(numbers);
}

static void a_run_reads_views_and_gives_characters_of_its_own(void **state) {
    (void)state;
    weft_model *model = load_doubler();
    weft_session *session;
    expect_ok(weft_session_create(model, NULL, &session));
    assert_int_equal(weft_port_type(weft_model_input(model, 0)), WEFT_STRING);
    weft_string words[] = {{"abc", 2}, {NULL, 1}};
    weft_binding x = {"x"}, y = {"y"};
    expect_ok(weft_tensor_wrap(WEFT_STRING, 1, (int64_t[]){2}, words, &x.tensor));
    expect_status(weft_session_run(session, &x, 1, &y, 1, NULL), WEFT_BAD_ARGUMENT,
                  "input \"x\": a string has 1 bytes, but its data is null");
    words[1].size = 0;
    expect_ok(weft_session_run(session, &x, 1, &y, 1, NULL));
    expect_status(weft_session_run(session, &x, 1, &y, 1, NULL), WEFT_BAD_ARGUMENT,
                  "leave it null");
    weft_session_free(session);
    weft_model_free(model);
    const weft_string *found = weft_tensor_data(y.tensor);
    assert_string_equal(found[0].data, "abab");
    assert_string_equal(found[1].data, "");
    weft_tensor_free(x.tensor);
    weft_tensor_free(y.tensor);
}

/* Only one rank computes, so it needs the others' characters and they need its. */
static void feed_own_word(Rank *rank, void *model) {
    static const char *const doubled[RANKS] = {"aa", "bb", "cc"};
    weft_options *options = NULL;
    weft_session *session = NULL;
    weft_string word = {doubled[rank->rank], 1};
    weft_binding x = {"x"}, y = {"y"};
    if (rank_did(rank, weft_options_create(&options)) &&
        rank_did(rank, weft_options_set(options, "feed", "share")) &&
        rank_did(rank, weft_tensor_wrap(WEFT_STRING, 1, (int64_t[]){1}, &word, &x.tensor)) &&
        rank_did(rank,
                 weft_session_create_on_ranks(model, &rank->communicator, options, &session)) &&
        rank_did(rank, weft_session_run(session, &x, 1, &y, 1, NULL))) {
        const weft_string *found = weft_tensor_data(y.tensor);
        bool is_right = weft_tensor_dims(y.tensor)[0] == RANKS;
        for (int i = 0; i < RANKS; i++)
            is_right = is_right && strcmp(found[i].data, doubled[i]) == 0;
        rank_did(rank, is_right ? WEFT_OK : weft_fail(WEFT_INTERNAL_ERROR, "the result is wrong"));
    }
    weft_tensor_free(x.tensor);
    weft_tensor_free(y.tensor);
    weft_session_free(session);
    weft_options_free(options);
}

static void ranks_learn_the_strings_of_other_shares(void **state) {
    (void)state;
    weft_model *model = load_doubler();
    Rank ranks[RANKS];
    run_ranks(ranks, RANKS, feed_own_word, model);
    assert_ranks(ranks, RANKS, WEFT_OK, "");
    weft_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tensor_keeps_the_strings_that_are_set),
        cmocka_unit_test(a_run_reads_views_and_gives_characters_of_its_own),
        cmocka_unit_test(ranks_learn_the_strings_of_other_shares),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

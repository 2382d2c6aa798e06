/* Sequences behind tensor handles. The node tests and the Python tests run models on them. */
#include "tests/unit/embedding.h"

static void a_sequence_and_its_items_go_in_any_order(void **state) {
    (void)state;
    weft_tensor *items[] = {filled_rows(1, 3), filled_rows(2, 4)}, *sequence, *item;
    expect_ok(weft_sequence_create(items, 2, &sequence));
    assert_int_equal(weft_sequence_length(items[0]), -1);
    weft_tensor_free(items[0]);
    weft_tensor_free(items[1]);
    assert_int_equal(weft_sequence_length(sequence), 2);
    assert_int_equal(weft_tensor_type(sequence), WEFT_UNDEFINED);
    expect_status(weft_sequence_item(sequence, 2, &item), WEFT_BAD_ARGUMENT, "2 items, found 2");
    expect_ok(weft_sequence_item(sequence, 1, &item));
    weft_tensor_free(sequence);
    assert_true(is_sum(item, 2, 4, 0));
    weft_tensor_free(item);
}

static void a_sequence_is_no_tensor(void **state) {
    (void)state;
    weft_tensor *empty, *nested, *rows = filled_rows(1, 0);
    struct DLManagedTensorVersioned *managed;
    expect_ok(weft_sequence_create(NULL, 0, &empty));
    expect_status(weft_sequence_create(&empty, 1, &nested), WEFT_BAD_ARGUMENT, "found a sequence");
    expect_status(weft_sequence_item(rows, 0, &nested), WEFT_BAD_ARGUMENT, "found a tensor");
    expect_status(weft_tensor_to_dlpack(empty, &managed), WEFT_UNSUPPORTED, "no DLPack form");
    weft_session *session = open_adder(NULL);
    expect_status(weft_session_run(session, &(weft_binding){"x", empty}, 1, NULL, 0, NULL),
                  WEFT_BAD_INPUT, "is a sequence, but the model expects a tensor");
    expect_status(weft_session_run(session, &(weft_binding){"x", rows}, 1,
                                   &(weft_binding){"y", empty}, 1, NULL),
                  WEFT_BAD_ARGUMENT, "cannot be written to a sequence");
    weft_session_free(session);
    weft_tensor_free(rows);
    weft_tensor_free(empty);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sequence_and_its_items_go_in_any_order),
        cmocka_unit_test(a_sequence_is_no_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

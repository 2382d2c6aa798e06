/* Tensors over the caller's memory: wrapped, and through DLPack. */
#include "tests/unit/embedding.h"

#include <dlpack/dlpack.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

/* ---- No copies ---- */

static long peak_kilobytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static long growth_of_run(weft_session *session, weft_binding *x, weft_binding *y) {
    long before = peak_kilobytes();
    expect_ok(weft_session_run(session, x, 1, y, 1, NULL));
    return peak_kilobytes() - before;
}

/* A copy of the input or the output would have to lie somewhere. The last run shows that it would
 * be seen. */
static void a_cpu_works_in_the_callers_buffers(void **state) {
    (void)state;
    enum { ROWS = 4096, KILOBYTES = ROWS * WIDTH * sizeof(float) / 1024 };
    if (IS_SANITIZED) {
        print_message("Skipped: a sanitizer's own memory would be measured\n");
        skip();
    }
    weft_session *session = open_adder(OPTIONS("devices", "cpu"));
    expect_adds(session);
    weft_binding x = {"x", filled_rows(ROWS, 1)}, y = {"y", filled_rows(ROWS, 0)}, new_y = {"y"};
    assert_in_range(growth_of_run(session, &x, &y), 0, KILOBYTES / 8);
    assert_true(is_sum(y.tensor, ROWS, 1, 1));
    assert_true(growth_of_run(session, &x, &new_y) > KILOBYTES / 2);
    weft_tensor_free(x.tensor);
    weft_tensor_free(y.tensor);
    weft_tensor_free(new_y.tensor);
    weft_session_free(session);
}

static void the_kernel_is_the_only_step(void **state) {
    (void)state;
    weft_session *session = open_adder(OPTIONS("devices", "cpu", "trace", "1"));
    expect_adds(session);
    char *trace = NULL;
    expect_ok(weft_session_trace(session, &trace));
    assert_non_null(strstr(trace, "\"compute\""));
    assert_null(strstr(trace, "\"move\""));
    weft_text_free(trace);
    weft_session_free(session);
}

/* ---- DLPack ---- */

/* Another library's [2,WIDTH], one element into its allocation. */
typedef struct {
    struct DLManagedTensorVersioned managed;
    int64_t dims[3], strides[3];
    float elements[1 + 2 * WIDTH];
    int deleted;
} Foreign;

static void count_deletion(struct DLManagedTensorVersioned *managed) {
    ((Foreign *)managed->manager_ctx)->deleted++;
}

static void count_old_deletion(struct DLManagedTensor *managed) {
    ((Foreign *)managed->manager_ctx)->deleted++;
}

static DLTensor *make_foreign(Foreign *foreign) {
    *foreign = (Foreign){{{1, 0}, foreign, count_deletion}, {2, WIDTH}, {WIDTH, 1}};
    foreign->managed.dl_tensor =
        (DLTensor){foreign->elements, {kDLCPU, 0},  2, {kDLFloat, 32, 1}, foreign->dims,
                   foreign->strides,  sizeof(float)};
    return &foreign->managed.dl_tensor;
}

static void a_run_reads_and_writes_foreign_tensors(void **state) {
    (void)state;
    Foreign input, output;
    make_foreign(&input);
    input.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
    struct DLManagedTensor old = {*make_foreign(&output), &output, count_old_deletion};
    old.dl_tensor.strides = NULL;
    weft_binding x = {"x"}, y = {"y"};
    expect_ok(weft_tensor_from_dlpack(&input.managed, NULL, &x.tensor));
    expect_ok(weft_tensor_from_dlpack_unversioned(&old, NULL, &y.tensor));
    assert_ptr_equal(weft_tensor_data(x.tensor), input.elements + 1);
    assert_ptr_equal(weft_tensor_data(y.tensor), output.elements + 1);

    weft_session *session = open_adder(NULL);
    expect_ok(weft_session_run(session, &x, 1, &y, 1, NULL));
    assert_true(is_sum(y.tensor, 2, 0, 1));
    expect_status(weft_session_run(session, &(weft_binding){"x", y.tensor}, 1,
                                   &(weft_binding){"y", x.tensor}, 1, NULL),
                  WEFT_BAD_ARGUMENT, "output \"y\" is read-only");
    weft_session_free(session);

    assert_int_equal(input.deleted + output.deleted, 0);
    weft_tensor_free(x.tensor);
    weft_tensor_free(y.tensor);
    assert_true(input.deleted == 1 && output.deleted == 1);
}

static void the_last_holder_calls_the_deleter(void **state) {
    (void)state;
    Foreign foreign;
    make_foreign(&foreign);
    foreign.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
    weft_tensor *tensor = NULL;
    struct DLManagedTensorVersioned *lent = NULL;
    struct DLManagedTensor *old = NULL;
    expect_ok(weft_tensor_from_dlpack(&foreign.managed, NULL, &tensor));
    expect_ok(weft_tensor_to_dlpack(tensor, &lent));
    expect_status(weft_tensor_to_dlpack_unversioned(tensor, &old), WEFT_BAD_ARGUMENT, "read-only");
    weft_tensor_free(tensor);
    assert_int_equal(foreign.deleted, 0);
    assert_int_equal(lent->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
    assert_ptr_equal(lent->dl_tensor.data, foreign.elements + 1);
    lent->deleter(lent);
    assert_int_equal(foreign.deleted, 1);
}

static void every_type_goes_out_and_comes_back(void **state) {
    (void)state;
    const struct {
        weft_type type;
        uint8_t code, bits;
    } types[] = {
        {WEFT_FLOAT16, kDLFloat, 16},   {WEFT_FLOAT32, kDLFloat, 32}, {WEFT_FLOAT64, kDLFloat, 64},
        {WEFT_BFLOAT16, kDLBfloat, 16}, {WEFT_BOOL, kDLBool, 8},      {WEFT_INT8, kDLInt, 8},
        {WEFT_INT16, kDLInt, 16},       {WEFT_INT32, kDLInt, 32},     {WEFT_INT64, kDLInt, 64},
        {WEFT_UINT8, kDLUInt, 8},       {WEFT_UINT16, kDLUInt, 16},   {WEFT_UINT32, kDLUInt, 32},
        {WEFT_UINT64, kDLUInt, 64}};
    const int64_t dims[] = {2, 3, 5}, strides[] = {15, 5, 1};
    for (size_t i = 0; i < sizeof types / sizeof types[0]; i++) {
        weft_tensor *tensor = NULL, *back = NULL;
        struct DLManagedTensor *lent = NULL;
        expect_ok(weft_tensor_create(types[i].type, 3, dims, &tensor));
        expect_ok(weft_tensor_to_dlpack_unversioned(tensor, &lent));
        const void *data = weft_tensor_data(tensor);
        weft_tensor_free(tensor);
        const DLTensor *view = &lent->dl_tensor;
        assert_true(view->dtype.code == types[i].code && view->dtype.bits == types[i].bits);
        assert_true(view->device.device_type == kDLCPU && view->ndim == 3);
        assert_memory_equal(view->shape, dims, sizeof dims);
        assert_memory_equal(view->strides, strides, sizeof strides);
        expect_ok(weft_tensor_from_dlpack_unversioned(lent, NULL, &back));
        assert_int_equal(weft_tensor_type(back), types[i].type);
        assert_ptr_equal(weft_tensor_data(back), data);
        weft_tensor_free(back);
    }
}

static void expect_taken(Foreign *foreign, weft_status status, const char *words) {
    weft_tensor *tensor = NULL;
    expect_status(weft_tensor_from_dlpack(&foreign->managed, NULL, &tensor), status, words);
    weft_tensor_free(tensor);
    assert_int_equal(foreign->deleted, status == WEFT_OK);
}

static void strides_that_lead_nowhere_may_be_anything(void **state) {
    (void)state;
    Foreign foreign;
    make_foreign(&foreign);
    foreign.dims[0] = 1;
    foreign.strides[0] = -7;
    expect_taken(&foreign, WEFT_OK, "");
    make_foreign(&foreign)->data = NULL;
    foreign.dims[0] = foreign.strides[1] = 0;
    expect_taken(&foreign, WEFT_OK, "");
    make_foreign(&foreign)->ndim = 0;
    foreign.managed.dl_tensor.shape = NULL;
    expect_taken(&foreign, WEFT_OK, "");
}

static void what_weft_cannot_take_stays_the_callers(void **state) {
    (void)state;
    Foreign foreign;
    make_foreign(&foreign);
    foreign.strides[0] = 1;
    foreign.strides[1] = 2;
    expect_taken(&foreign, WEFT_BAD_INPUT, "expected the stride 1 for axis 1, found 2");
    make_foreign(&foreign);
    foreign.strides[0] = 0;
    expect_taken(&foreign, WEFT_BAD_INPUT, "[2,4096] is not dense and row-major");
    make_foreign(&foreign)->dtype = (DLDataType){kDLComplex, 64, 1};
    expect_taken(&foreign, WEFT_UNSUPPORTED, "type code 5 with 64 bits");
    make_foreign(&foreign)->dtype.lanes = 4;
    expect_taken(&foreign, WEFT_UNSUPPORTED, "4 lanes");
    make_foreign(&foreign)->device.device_type = kDLROCM;
    expect_taken(&foreign, WEFT_UNSUPPORTED, "device type 10");
    make_foreign(&foreign)->byte_offset = 1;
    expect_taken(&foreign, WEFT_BAD_ARGUMENT, "aligned to 4 bytes");
    make_foreign(&foreign)->ndim = -1;
    expect_taken(&foreign, WEFT_BAD_ARGUMENT, "-1 axes");
    make_foreign(&foreign);
    foreign.managed.version.major = 2;
    expect_taken(&foreign, WEFT_UNSUPPORTED, "expected DLPack 1, found 2.0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cpu_works_in_the_callers_buffers),
        cmocka_unit_test(the_kernel_is_the_only_step),
        cmocka_unit_test(a_run_reads_and_writes_foreign_tensors),
        cmocka_unit_test(the_last_holder_calls_the_deleter),
        cmocka_unit_test(every_type_goes_out_and_comes_back),
        cmocka_unit_test(strides_that_lead_nowhere_may_be_anything),
        cmocka_unit_test(what_weft_cannot_take_stays_the_callers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Reduce, scan and AllReduce. Each result takes its elements in row-major order, whichever loop is
 * the inner one. */
#include "kernels/portable/bodies/combine.h"
#include "kernels/portable/instruction.h"
#include "kernels/portable/kernels.h"
#include "kernels/portable/rows.h"
#include "kernels/portable/walk.h"

typedef struct {
    Walk kept, reduced;
    int64_t terms; /* of each result */
    Combine combine;
    bool counts;
    DType wide;
    Number identity;
} Reduction;

static void load_terms(const Work *work, int64_t offset, Number *terms, int64_t count) {
    const Reduction *reduction = work->state;
    DType dtype = work->inputs[0].dtype;
    const void *row = input_at(work, 0, offset);
    uint8_t flags[ROW_BLOCK];
    if (reduction->counts) {
        convert_row(dtype, row, DTYPE_BOOL, flags, count);
        convert_row(DTYPE_U8, flags, reduction->wide, terms, count);
    } else {
        convert_row(dtype, row, reduction->wide, terms, count);
    }
}

static int64_t count_nonzero(const Work *work, int64_t offset, int64_t count) {
    uint8_t flags[ROW_BLOCK];
    convert_row(work->inputs[0].dtype, input_at(work, 0, offset), DTYPE_BOOL, flags, count);
    uint16_t total = 0;
    for (int64_t i = 0; i < count; i++)
        total += flags[i];
    return total;
}

SPECIALIZED Number fold_as(Combine combine, DType wide, Number total, const Number *terms,
                           int64_t count) {
    for (int64_t i = 0; i < count; i++)
        total = combine_numbers(combine, wide, total, terms[i]);
    return total;
}

static Number fold_block(const Work *work, Number total, int64_t offset, int64_t count) {
    const Reduction *reduction = work->state;
    if (reduction->counts)
        return (Number){.integer = total.integer + count_nonzero(work, offset, count)};
    if (work->inputs[0].dtype == DTYPE_BOOL) {
        int64_t needed = reduction->combine == COMBINE_MIN ? count : 1;
        Number verdict = {.integer = count_nonzero(work, offset, count) >= needed};
        return combine_numbers(reduction->combine, DTYPE_I64, total, verdict);
    }
    Number terms[ROW_BLOCK];
    load_terms(work, offset, terms, count);
    if (reduction->wide == DTYPE_F64)
        return fold_as(reduction->combine, DTYPE_F64, total, terms, count);
    if (reduction->combine == COMBINE_SUM)
        return fold_as(COMBINE_SUM, DTYPE_I64, total, terms, count);
    return fold_as(reduction->combine, reduction->wide, total, terms, count);
}

/* For when the terms of a result are neighbours. */
static void reduce_one_by_one(const Work *work, int64_t begin, int64_t end) {
    const Reduction *reduction = work->state;
    Cursor result = cursor_at(&reduction->kept, begin), term = cursor_at(&reduction->reduced, 0);
    for (int64_t i = begin; i < end; i++, cursor_advance(&result, 1)) {
        Number total = reduction->identity;
        for (int64_t left = reduction->terms, run; left > 0; left -= run) {
            run = cursor_run(&term, ROW_BLOCK);
            total = fold_block(work, total, result.offset[0] + term.offset[0], run);
            cursor_advance(&term, run);
        }
        store_number(work->outputs[0].dtype, work->out[0], i, total);
    }
}

/* For when neighbouring results have neighbouring terms. */
static void reduce_side_by_side(const Work *work, int64_t begin, int64_t end) {
    const Reduction *reduction = work->state;
    Cursor result = cursor_at(&reduction->kept, begin), term = cursor_at(&reduction->reduced, 0);
    Number totals[ROW_BLOCK], terms[ROW_BLOCK];
    for (int64_t run; begin < end; begin += run, cursor_advance(&result, run)) {
        run = cursor_run(&result, min_int(end - begin, ROW_BLOCK));
        for (int64_t i = 0; i < run; i++)
            totals[i] = reduction->identity;
        for (int64_t i = 0; i < reduction->terms; i++, cursor_advance(&term, 1)) {
            load_terms(work, result.offset[0] + term.offset[0], terms, run);
            combine_row(reduction->combine, reduction->wide, totals, terms, run);
        }
        convert_row(reduction->wide, totals, work->outputs[0].dtype, output_at(work, 0, begin),
                    run);
    }
}

static bool prepare_reduce(CpuKernel *kernel, Error *error) {
    const Call *call = &kernel->call;
    Walk all;
    walk_start(&all, &call->inputs[0].shape);
    walk_add(&all, &call->inputs[0]);
    Reduction reduction;
    walk_split(&all, call->attrs->axes, &reduction.reduced, &reduction.kept);
    reduction.terms = shape_elements(&reduction.reduced.shape);
    reduction.counts = call->attrs->combine == COMBINE_COUNT;
    reduction.combine = reduction.counts ? COMBINE_SUM : call->attrs->combine;
    reduction.wide = wide_type(call->outputs[0].dtype);
    reduction.identity = combine_identity(reduction.combine, call->outputs[0].dtype);
    bool neighbours = reduction.terms > 1 && walk_step(&reduction.reduced, 0) == 1;
    Division division = {neighbours ? reduce_one_by_one : reduce_side_by_side,
                         shape_elements(&call->outputs[0].shape), 1 + 0.5 * (double)reduction.terms,
                         WITH_STATE(reduction)};
    return divide_work(kernel, &division, error);
}

SPECIALIZED void scan_lines_as(Combine combine, DType dtype, const Work *work, int64_t begin,
                               int64_t end) {
    const Attrs *attrs = work->attrs;
    Lines lines = lines_along(&work->inputs[0].shape, attrs->axis);
    Number identity = combine_identity(combine, dtype);
    for (int64_t line = begin; line < end; line++) {
        int64_t start = line_start(&lines, line);
        Number total = identity;
        for (int64_t i = 0; i < lines.length; i++) {
            int64_t offset = start + (attrs->scan.reverse ? lines.length - 1 - i : i) * lines.inner;
            Number before = total, term = load_number(dtype, work->in[0], offset);
            total = combine_numbers(combine, wide_type(dtype), total, term);
            store_number(dtype, work->out[0], offset, attrs->scan.exclusive ? before : total);
        }
    }
}

static void scan_lines(const Work *work, int64_t begin, int64_t end) {
    Combine combine = work->attrs->combine;
    DType dtype = work->inputs[0].dtype;
    if (combine == COMBINE_SUM && dtype == DTYPE_F32)
        scan_lines_as(COMBINE_SUM, DTYPE_F32, work, begin, end);
    else if (combine == COMBINE_SUM && dtype == DTYPE_I64)
        scan_lines_as(COMBINE_SUM, DTYPE_I64, work, begin, end);
    else
        scan_lines_as(combine, dtype, work, begin, end);
}

static bool prepare_scan(CpuKernel *kernel, Error *error) {
    Lines lines = lines_along(&kernel->call.inputs[0].shape, kernel->call.attrs->axis);
    return divide_work(kernel, &(Division){scan_lines, lines.count, 2 * (double)lines.length},
                       error);
}

static void combine_terms(const Work *work, int64_t begin, int64_t end) {
    enum { CACHED_ELEMENTS = 2048 };
    for (int64_t first = begin; first < end; first += CACHED_ELEMENTS)
        for (int term = 0; term < work->input_count; term++)
            combine_row(term == 0 ? COMBINE_REPLACE : work->attrs->combine, work->outputs[0].dtype,
                        output_at(work, 0, first), input_at(work, term, first),
                        min_int(end - first, CACHED_ELEMENTS));
}

static bool prepare_all_reduce(CpuKernel *kernel, Error *error) {
    int64_t elements = shape_elements(&kernel->call.outputs[0].shape);
    double cost = 0.3 * kernel->call.input_count;
    return divide_work(kernel, &(Division){combine_terms, elements, cost}, error);
}

PORTABLE_KERNEL(REDUCE, reduce, run_work);
PORTABLE_KERNEL(SCAN, scan, run_work);
PORTABLE_KERNEL(DEVICE_ALL_REDUCE, all_reduce, run_work);

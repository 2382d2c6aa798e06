/* Lists the positions of the non-zero elements. Few are, as a rule, so it skips from one to the
 * next. */
#include "kernels/portable/instruction.h"
#include "kernels/portable/kernels.h"

#include <string.h>

enum { BLOCK = 4096, GROUP = sizeof(uint64_t) };

typedef struct {
    const Shape *shape;
    int64_t position[MAX_RANK];
    int64_t index; /* of the element at `position` */
    int64_t *next, *end;
} Listing;

static void list_element(Listing *listing, int64_t index) {
    int64_t carry = index - listing->index;
    for (int axis = listing->shape->rank - 1; axis >= 0; axis--) {
        int64_t length = listing->shape->dim[axis], position = listing->position[axis] + carry;
        carry = position < length ? 0 : position / length;
        listing->next[axis] = listing->position[axis] = position - carry * length;
    }
    listing->index = index;
    listing->next += listing->shape->rank;
}

/* Each byte of `flags` is 0 or 1, the lowest being that of element `first`. */
static void list_group(Listing *listing, int64_t first, uint64_t flags) {
    for (; flags != 0 && listing->next < listing->end; flags &= flags - 1)
        list_element(listing, first + __builtin_ctzll(flags) / 8);
}

static void list_nonzero(const Work *work, int64_t begin, int64_t end) {
    (void)begin;
    (void)end;
    const Operand *x = &work->inputs[0];
    int64_t elements = shape_elements(&x->shape), *y = work->out[0];
    Listing listing = {
        .shape = &x->shape, .next = y, .end = y + shape_elements(&work->outputs[0].shape)};
    uint8_t flags[BLOCK + GROUP];
    for (int64_t first = 0; first < elements && listing.next < listing.end; first += BLOCK) {
        int64_t count = min_int(elements - first, BLOCK);
        convert_row(x->dtype, input_at(work, 0, first), DTYPE_BOOL, flags, count);
        memset(flags + count, 0, GROUP);
        for (int64_t i = 0; i < count; i += GROUP) {
            uint64_t group;
            memcpy(&group, flags + i, GROUP);
            list_group(&listing, first + i, group);
        }
    }
    /* The count is off only after an earlier failure; even then the output is defined. */
    memset(listing.next, 0, (size_t)(listing.end - listing.next) * sizeof *y);
}

static bool prepare_nonzero(CpuKernel *kernel, Error *error) {
    return divide_work(kernel, &(Division){list_nonzero, 1}, error);
}

PORTABLE_KERNEL(NONZERO, nonzero, run_work);

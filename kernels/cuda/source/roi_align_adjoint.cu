/* The adjoint of RoiAlign. A thread spreads one channel of one bin. */
#include "kernels/cuda/source/roi_bins.cuh"
#include "kernels/cuda/source/spread.cuh"

#if TAKES_MAXIMUM

/* The first of the largest weighted corners. */
struct Visitor {
    const Element *pictures;
    Sum value, weight;
    INDEX offset;
};

SPECIALIZED void visit_corner(Visitor *visitor, Sum weight, INDEX offset) {
    Sum value = weight * TO_VALUE(TYPE, visitor->pictures[offset]);
    if (value > visitor->value) {
        visitor->value = value;
        visitor->weight = weight;
        visitor->offset = offset;
    }
}

SPECIALIZED void spread_bin(const RoiAlignArguments *a, const Bin *bin, Sum gradient) {
    Visitor best = {(const Element *)a->at.input[PICTURES], -INFINITY, 0, 0};
    visit_corners(a, bin, &best);
    Tally tally = tally_of(&a->at, &a->spreading, 0);
    if (best.value > -INFINITY)
        spread_term(&tally, best.offset, best.weight * gradient);
}

#else

struct Visitor {
    Tally tally;
    Sum gradient;
};

SPECIALIZED void visit_corner(Visitor *visitor, Sum weight, INDEX offset) {
    spread_term(&visitor->tally, offset, weight * visitor->gradient);
}

SPECIALIZED void spread_bin(const RoiAlignArguments *a, const Bin *bin, Sum gradient) {
    uint64_t corners = 4 * (uint64_t)(bin->rows.end - bin->rows.first) *
                       (uint64_t)(bin->columns.end - bin->columns.first);
    Visitor visitor = {tally_of(&a->at, &a->spreading, bits_to_count(corners)), gradient};
    visit_corners(a, bin, &visitor);
}

#endif

KERNEL(roi_align_adjoint, RoiAlignArguments, PIXEL_BOUNDS) {
    EACH_ITEM (INDEX, i, a.count) {
        Bin bin;
        if (find_bin(&a, i, &bin))
            spread_bin(&a, &bin, TO_VALUE(TYPE, ((const Element *)a.at.input[GRADIENT])[i]));
    }
}

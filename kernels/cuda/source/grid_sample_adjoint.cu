/* The gradient of GridSample by the pictures. A thread spreads one channel of one point. */
#include "kernels/cuda/source/grid_points.cuh"
#include "kernels/cuda/source/spread.cuh"

enum { GRADIENT = 2, POINT_TAPS = TAPS_ALONG(0) * TAPS_ALONG(1) * TAPS };

struct Visitor {
    Tally tally;
    INDEX first, channels;
    Sum gradient;
};

SPECIALIZED void visit_tap(Visitor *visitor, Tap tap) {
    if (tap.counts)
        spread_term(&visitor->tally, visitor->first + tap.pixel * visitor->channels,
                    tap.weight * visitor->gradient);
}

KERNEL(grid_sample_adjoint, GridSampleArguments, PIXEL_BOUNDS) {
    EACH_ITEM (INDEX, i, a.count) {
        INDEX point = i, channel = take_position(&point, &a.packs);
        Visitor visitor = {tally_of(&a.at, &a.spreading, bits_to_count(POINT_TAPS)),
                           picture_offset(&a, point, channel), (INDEX)a.packs.length,
                           TO_VALUE(TYPE, ((const Element *)a.at.input[GRADIENT])[i])};
        visit_taps(&a, point, NO_SLOPE, &visitor);
    }
}

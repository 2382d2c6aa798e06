/* The taps of RoiAlign, for a thread that has LANES channels of one bin. */
#ifndef WEFT_KERNELS_CUDA_SOURCE_ROI_BINS_CUH
#define WEFT_KERNELS_CUDA_SOURCE_ROI_BINS_CUH

#include "kernels/cuda/source/pixels.cuh"
#include "kernels/cuda/source/sampling.h"
#include "kernels/portable/bodies/positions.h"
#include "kernels/portable/bodies/roi_align.h"

enum { PICTURES, BOXES, OWNERS, GRADIENT };

typedef struct {
    INDEX row, column;
    RoiAxis down, across;
    SampleRange rows, columns;
    INDEX first; /* the offset of the thread's channels in the first pixel of the box's picture */
} Bin;

/* A box is (left, top, right, bottom). */
SPECIALIZED RoiAxis box_axis(const RoiAlignArguments *a, INDEX box, int coordinate, int64_t bins,
                             int64_t length) {
    const Element *corners = (const Element *)a->at.input[BOXES] + 4 * box + coordinate;
    return roi_axis(&a->roi, (float)TO_VALUE(TYPE, corners[0]), (float)TO_VALUE(TYPE, corners[2]),
                    bins, length);
}

/* Reports the fault if the box has no picture. */
SPECIALIZED bool find_bin(const RoiAlignArguments *a, INDEX item, Bin *bin) {
    INDEX pack = take_position(&item, &a->packs);
    bin->column = take_position(&item, &a->columns);
    bin->row = take_position(&item, &a->rows);
    int64_t owner = ((const int64_t *)a->at.input[OWNERS])[item];
    if (!index_is_valid(owner, a->pictures)) {
        report_fault(a->at.faults, (int64_t)item, owner);
        return false;
    }
    INDEX picture_packs = (INDEX)a->height * (INDEX)a->width * (INDEX)a->packs.length;
    bin->first = ((INDEX)index_position(owner, a->pictures) * picture_packs + pack) * LANES;
    bin->down = box_axis(a, item, 1, a->roi.height, a->height);
    bin->across = box_axis(a, item, 0, a->roi.width, a->width);
    bin->rows = roi_sample_range(&bin->down, (int64_t)bin->row);
    bin->columns = roi_sample_range(&bin->across, (int64_t)bin->column);
    return true;
}

/* The kernel's file defines these. The offset counts from the start of all pictures. */
typedef struct Visitor Visitor;
SPECIALIZED void visit_corner(Visitor *visitor, Sum weight, INDEX offset);

SPECIALIZED void visit_sample(const RoiAlignArguments *a, INDEX first, const RoiSample *y,
                              const RoiSample *x, Sum scale, Visitor *visitor) {
    INDEX channels = (INDEX)a->packs.length * LANES;
    UNROLL
    for (int corner = 0; corner < 4; corner++) {
        INDEX pixel =
            (INDEX)y->position[corner / 2] * (INDEX)a->width + (INDEX)x->position[corner % 2];
        visit_corner(visitor, y->weight[corner / 2] * x->weight[corner % 2] * scale,
                     first + pixel * channels);
    }
}

/* ONNX's maximum is over the weighted corners, not over the interpolated samples. False if there is
 * none. */
SPECIALIZED bool visit_corners(const RoiAlignArguments *a, const Bin *bin, Visitor *visitor) {
    double samples = (double)bin->down.samples * (double)bin->across.samples;
    Sum scale = TAKES_MAXIMUM || samples == 0 ? 1 : 1 / (Sum)samples;
    int64_t inside = 0;
    for (int64_t i = bin->rows.first; i < bin->rows.end; i++) {
        RoiSample y = roi_sample(&bin->down, (int64_t)bin->row, i);
        for (int64_t j = bin->columns.first; y.inside && j < bin->columns.end; j++) {
            RoiSample x = roi_sample(&bin->across, (int64_t)bin->column, j);
            if (x.inside) {
                visit_sample(a, bin->first, &y, &x, scale, visitor);
                inside++;
            }
        }
    }
    if (TAKES_MAXIMUM && inside > 0 && (double)inside < samples)
        visit_corner(visitor, 0, bin->first);
    return inside > 0;
}

#endif

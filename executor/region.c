#include "executor/region.h"

static Region spaced_rows(size_t offset, size_t rows, size_t row_bytes, size_t pitch) {
    if (rows == 1 || row_bytes == pitch)
        return region_dense(offset, rows * row_bytes);
    return (Region){offset, rows, row_bytes, pitch};
}

bool region_equal(Region a, Region b) {
    return a.offset == b.offset && a.rows == b.rows && a.row_bytes == b.row_bytes &&
           a.pitch == b.pitch;
}

Region region_cut(Region whole, Cut cut) {
    if (region_is_dense(whole))
        return spaced_rows(whole.offset + cut.first, cut.outer, cut.count, cut.length);
    if (cut.outer == whole.rows)
        return spaced_rows(whole.offset + cut.first, whole.rows, cut.count, whole.pitch);
    size_t offset = whole.offset + cut.first / whole.row_bytes * whole.pitch;
    return spaced_rows(offset, cut.count / whole.row_bytes, whole.row_bytes, whole.pitch);
}

static size_t bytes_below(Region region, size_t address) {
    if (address <= region.offset)
        return 0;
    if (address >= region_end(region))
        return region_bytes(region);
    size_t rows = (address - region.offset) / region.pitch;
    size_t rest = (address - region.offset) % region.pitch;
    return rows * region.row_bytes + (rest < region.row_bytes ? rest : region.row_bytes);
}

size_t region_overlap(Region a, Region b) {
    if (region_end(a) <= b.offset || region_end(b) <= a.offset)
        return 0;
    Region walked = a.rows <= b.rows ? a : b, other = a.rows <= b.rows ? b : a;
    size_t bytes = 0;
    for (size_t row = 0; row < walked.rows; row++) {
        size_t start = walked.offset + row * walked.pitch;
        bytes += bytes_below(other, start + walked.row_bytes) - bytes_below(other, start);
    }
    return bytes;
}

Copy region_copy(Region to, Region from) {
    Region rows = region_is_dense(to) ? from : to;
    return (Copy){
        .rows = rows.rows,
        .row_bytes = rows.row_bytes,
        .to_pitch = region_is_dense(to) ? rows.row_bytes : to.pitch,
        .from_pitch = region_is_dense(from) ? rows.row_bytes : from.pitch,
    };
}

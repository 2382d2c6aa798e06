/* Where the page draws a stage's boxes and edges.
 *
 * dot's time grows much faster than a graph. So a large one is cut, where few edges cross, into
 * bands that are laid out apart and stacked. */
#ifndef WEFT_TOOLS_INSPECT_LAYOUT_H
#define WEFT_TOOLS_INSPECT_LAYOUT_H

#include "tools/weft/inspect/drawing.h"
#include "tools/weft/inspect/graphviz.h"

/* In the page's pixels. */
enum { BOX_WIDTH = 168, BOX_HEIGHT = 40 };

typedef struct {
    Drawing drawing;
    int *order;      /* the boxes from top to bottom */
    int *places;     /* by box: its position in that */
    int *band_ends;  /* positions too */
    size_t *layouts; /* by band: its index among the Layouts */
    int band_count;
} StageLayout;

/* Adds the stage's bands to `layouts`. It borrows from the stage. */
StageLayout layout_request(const json_t *stage, Layouts *layouts);

/* Once those are computed: an object with "boxes", each [key, x, y, band] for its centre, and
 * "edges", each [from, to] followed by the x and y of a spline's points, if it lies in one band. */
json_t *layout_assemble(const StageLayout *layout, const Layouts *layouts);

void layout_free(StageLayout *layout);

#endif

#include "tools/weft/inspect/layout.h"

#include "tools/weft/memory.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { POINTS_PER_INCH = 72, ROW_GAP = 26, COLUMN_GAP = 22, BAND_GAP = 56 };

/* dot's work grows with the boxes, and with the rows that each edge passes. */
enum { BOX_WORK = 2, MOST_BAND_WORK = 3000 };

/* ---- Bands ---- */

/* A box lies just below its lowest source or, if it has none, just above its highest reader. */
static int *find_rows(const Drawing *drawing) {
    int *rows = allocate((size_t)drawing->box_count + 1, sizeof *rows);
    int *readers = allocate((size_t)drawing->box_count + 1, sizeof *readers);
    const Edge *end = drawing->edges + drawing->edge_count;
    for (const Edge *edge = drawing->edges; edge < end; edge++)
        if (rows[edge->to] <= rows[edge->from])
            rows[edge->to] = rows[edge->from] + 1;
    for (const Edge *edge = drawing->edges; edge < end; edge++)
        if (readers[edge->from] == 0 || rows[edge->to] < readers[edge->from])
            readers[edge->from] = rows[edge->to];
    for (int box = 0; box < drawing->box_count; box++)
        if (rows[box] == 0 && readers[box] > 0)
            rows[box] = readers[box] - 1;
    free(readers);
    return rows;
}

static int compare_rows(const void *left, const void *right, void *context) {
    const int *rows = context;
    int a = *(const int *)left, b = *(const int *)right;
    return rows[a] != rows[b] ? rows[a] - rows[b] : a - b;
}

/* What cutting needs to know of the edges. */
typedef struct {
    const StageLayout *layout;
    const int *rows;
    int *first_edges; /* by box: of those that lead to it; and last their count */
    int *crossing;    /* by position: how many a cut just before it would cut */
} Cutter;

static Cutter survey_edges(const StageLayout *layout, const int *rows) {
    const Drawing *drawing = &layout->drawing;
    size_t room = (size_t)drawing->box_count + 1;
    Cutter cutter = {layout, rows, allocate(room, sizeof(int)), allocate(room, sizeof(int))};
    for (const Edge *edge = drawing->edges; edge < drawing->edges + drawing->edge_count; edge++) {
        cutter.first_edges[edge->to + 1]++;
        cutter.crossing[layout->places[edge->from] + 1]++;
        cutter.crossing[layout->places[edge->to] + 1]--;
    }
    for (size_t i = 1; i < room; i++) {
        cutter.first_edges[i] += cutter.first_edges[i - 1];
        cutter.crossing[i] += cutter.crossing[i - 1];
    }
    return cutter;
}

/* What the box at a position adds to a band that begins at `first`. */
static long added_work(const Cutter *cutter, int first, int place) {
    const StageLayout *layout = cutter->layout;
    int box = layout->order[place];
    long work = BOX_WORK;
    for (int i = cutter->first_edges[box]; i < cutter->first_edges[box + 1]; i++) {
        int from = layout->drawing.edges[i].from;
        work += layout->places[from] >= first ? cutter->rows[box] - cutter->rows[from] : 0;
    }
    return work;
}

/* The narrowest place in the second half of what fits into a band. */
static int find_band_end(const Cutter *cutter, int first) {
    int count = cutter->layout->drawing.box_count, end = first + 1;
    for (long work = 0; end < count; end++) {
        work += added_work(cutter, first, end);
        if (work > MOST_BAND_WORK)
            break;
    }
    int narrowest = end;
    for (int place = end; end < count && place > (first + end) / 2; place--)
        if (cutter->crossing[place] < cutter->crossing[narrowest])
            narrowest = place;
    return narrowest;
}

static void cut_into_bands(StageLayout *layout) {
    int count = layout->drawing.box_count, *rows = find_rows(&layout->drawing);
    layout->order = allocate((size_t)count + 1, sizeof(int));
    layout->places = allocate((size_t)count + 1, sizeof(int));
    layout->band_ends = allocate((size_t)count + 1, sizeof(int));
    for (int box = 0; box < count; box++)
        layout->order[box] = box;
    qsort_r(layout->order, (size_t)count, sizeof(int), compare_rows, rows);
    for (int place = 0; place < count; place++)
        layout->places[layout->order[place]] = place;
    Cutter cutter = survey_edges(layout, rows);
    for (int first = 0; first < count;) {
        first = find_band_end(&cutter, first);
        layout->band_ends[layout->band_count++] = first;
    }
    free(cutter.first_edges);
    free(cutter.crossing);
    free(rows);
}

/* ---- One band for dot, which knows a box by its position there ---- */

typedef struct {
    const StageLayout *layout;
    int first, end;
    FILE *stream;
    int clusters;
} Band;

static Band band_at(const StageLayout *layout, int index) {
    return (Band){layout, index > 0 ? layout->band_ends[index - 1] : 0, layout->band_ends[index]};
}

/* Negative for a box of another band. */
static int position_in(const Band *band, int box) {
    int place = band->layout->places[box];
    return place < band->end ? place - band->first : -1;
}

static bool has_boxes_in(const Band *band, const Group *group) {
    for (int box = group->first; box < group->end; box++)
        if (position_in(band, box) >= 0)
            return true;
    return false;
}

static void enter_group(void *context, const Group *group) {
    Band *band = context;
    if (has_boxes_in(band, group))
        fprintf(band->stream, "subgraph cluster_%d { margin=22;\n", band->clusters++);
}

static void write_box(void *context, int box) {
    const Band *band = context;
    if (position_in(band, box) >= 0)
        fprintf(band->stream, "%d;\n", position_in(band, box));
}

static void leave_group(void *context, const Group *group) {
    const Band *band = context;
    if (has_boxes_in(band, group))
        fputs("}\n", band->stream);
}

static double inches(int points) {
    return (double)points / POINTS_PER_INCH;
}

static char *write_band(Band band) {
    const Drawing *drawing = &band.layout->drawing;
    TextBuilder builder;
    band.stream = builder_start(&builder);
    fprintf(band.stream,
            "digraph {\ngraph [ranksep=%f, nodesep=%f, nslimit=8, nslimit1=8];\n"
            "node [shape=box, label=\"\", fixedsize=true, width=%f, height=%f];\n"
            "edge [arrowhead=none];\n",
            inches(ROW_GAP), inches(COLUMN_GAP), inches(BOX_WIDTH), inches(BOX_HEIGHT));
    visit_boxes(drawing, &(BoxVisitor){enter_group, write_box, leave_group, &band});
    for (const Edge *edge = drawing->edges; edge < drawing->edges + drawing->edge_count; edge++) {
        int from = position_in(&band, edge->from), to = position_in(&band, edge->to);
        if (from >= 0 && to >= 0)
            fprintf(band.stream, "%d -> %d;\n", from, to);
    }
    fputs("}\n", band.stream);
    return builder_finish(&builder);
}

StageLayout layout_request(const json_t *stage, Layouts *layouts) {
    StageLayout layout = {draw_stage(stage, false)};
    cut_into_bands(&layout);
    layout.layouts = allocate((size_t)layout.band_count + 1, sizeof(size_t));
    for (int i = 0; i < layout.band_count; i++)
        layout.layouts[i] = layouts_add(layouts, write_band(band_at(&layout, i)));
    return layout;
}

/* ---- Reading what dot has made, which is in inches and counts upwards ---- */

typedef struct {
    Band band;
    int index;
    double middle, bottom; /* in points: of the band's x, and where its y is 0 */
    const char *next;
    json_t *boxes, *splines; /* the latter by "FROM TO" */
} Reader;

static double read_number(Reader *reader) {
    char *end;
    double number = strtod(reader->next, &end);
    reader->next = end;
    return number;
}

static int read_box(Reader *reader) {
    double place = reader->band.first + read_number(reader);
    bool is_known = place >= reader->band.first && place < reader->band.end;
    return is_known ? reader->band.layout->order[(int)place] : NO_BOX;
}

static void read_point(Reader *reader, json_t *array) {
    double x = read_number(reader) * POINTS_PER_INCH - reader->middle;
    double y = reader->bottom - read_number(reader) * POINTS_PER_INCH;
    json_add(array, json_integer(llround(x)));
    json_add(array, json_integer(llround(y)));
}

static void read_node(Reader *reader) {
    json_t *box = json_array_get(reader->boxes, (size_t)read_box(reader));
    if (json_array_size(box) != 1)
        return;
    read_point(reader, box);
    json_add(box, json_integer(reader->index));
}

static void read_edge(Reader *reader) {
    int from = read_box(reader), to = read_box(reader);
    json_t *points = json_array();
    for (int count = (int)read_number(reader); count > 0 && *reader->next == ' '; count--)
        read_point(reader, points);
    char *key = format_text("%d %d", from, to);
    json_put(reader->splines, key, points);
    free(key);
}

static bool take_word(Reader *reader, const char *word) {
    bool found = strncmp(reader->next, word, strlen(word)) == 0;
    reader->next += found ? strlen(word) : 0;
    return found;
}

static void read_band(Reader *reader) {
    for (; *reader->next; reader->next += strspn(reader->next, "\n")) {
        if (take_word(reader, "graph ")) {
            read_number(reader); /* the scale */
            reader->middle = read_number(reader) * POINTS_PER_INCH / 2;
            reader->bottom += read_number(reader) * POINTS_PER_INCH;
        } else if (take_word(reader, "node ")) {
            read_node(reader);
        } else if (take_word(reader, "edge ")) {
            read_edge(reader);
        }
        reader->next += strcspn(reader->next, "\n");
    }
    reader->bottom += BAND_GAP;
}

static json_t *list_edges(const Drawing *drawing, const json_t *splines) {
    json_t *edges = json_array();
    for (const Edge *edge = drawing->edges; edge < drawing->edges + drawing->edge_count; edge++) {
        json_t *item = json_pack("[ii]", edge->from, edge->to);
        char *key = format_text("%d %d", edge->from, edge->to);
        json_array_extend(item, member(splines, key));
        json_add(edges, item);
        free(key);
    }
    return edges;
}

json_t *layout_assemble(const StageLayout *layout, const Layouts *layouts) {
    const Drawing *drawing = &layout->drawing;
    Reader reader = {.boxes = json_array(), .splines = json_object()};
    for (int box = 0; box < drawing->box_count; box++)
        json_add(reader.boxes, json_pack("[s]", drawing->boxes[box].key));
    for (; reader.index < layout->band_count; reader.index++) {
        reader.band = band_at(layout, reader.index);
        reader.next = layouts->layouts[layout->layouts[reader.index]];
        read_band(&reader);
    }
    json_t *assembled = json_object();
    json_put(assembled, "boxes", reader.boxes);
    json_put(assembled, "edges", list_edges(drawing, reader.splines));
    json_decref(reader.splines);
    return assembled;
}

void layout_free(StageLayout *layout) {
    drawing_free(&layout->drawing);
    free(layout->order);
    free(layout->places);
    free(layout->band_ends);
    free(layout->layouts);
}

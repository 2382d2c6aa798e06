#include "tools/weft/inspect/page.h"

#include "tools/weft/inspect/layout.h"
#include "tools/weft/inspect/summary.h"
#include "tools/weft/memory.h"

#include <stdlib.h>
#include <string.h>

/* A pass changes few nodes but renumbers all. So the page has a table of what nodes and tensors are
 * apart from their numbers, and the stages refer to that. */
typedef struct {
    json_t *entries;
    json_t *indices; /* by an entry's text */
} Shared;

static json_t *share(const Shared *shared, json_t *entry) {
    char *text = json_dumps(entry, JSON_COMPACT);
    if (!text)
        out_of_memory();
    if (!member(shared->indices, text)) {
        json_put(shared->indices, text, json_integer((json_int_t)json_array_size(shared->entries)));
        json_add(shared->entries, json_incref(entry));
    }
    json_t *index = json_incref(member(shared->indices, text));
    free(text);
    return index;
}

/* Each item becomes [entry, id] or, for a node, [entry, id, inputs, outputs]. */
static json_t *share_items(const Shared *shared, const json_t *items) {
    static const char *const numbers[] = {"id", "inputs", "outputs"};
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *entry = json_copy(json_array_get(items, i)), *row = json_array();
        for (size_t key = 0; key < COUNT_OF(numbers) && member(entry, numbers[key]); key++) {
            json_add(row, json_incref(member(entry, numbers[key])));
            json_object_del(entry, numbers[key]);
        }
        if (json_array_insert_new(row, 0, share(shared, entry)) != 0)
            out_of_memory();
        json_add(rows, row);
        json_decref(entry);
    }
    return rows;
}

static const json_t *stage_at(const PageContents *contents, size_t index) {
    return index == 0 ? contents->model : json_array_get(contents->stages, index - 1);
}

/* A member that is as in the stage before is written as "same". */
static void append_stage(json_t *stages, json_t *stage, json_t *latest) {
    static const char *const keys[] = {"nodes", "tensors", "layout"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (json_equal(member(stage, keys[i]), member(latest, keys[i])))
            json_put(stage, keys[i], json_string("same"));
        else
            json_put(latest, keys[i], json_incref(member(stage, keys[i])));
    }
    json_add(stages, stage);
}

static bool add_stages(json_t *data, const PageContents *contents) {
    size_t count = 1 + json_array_size(contents->stages);
    StageLayout *requests = allocate(count, sizeof *requests);
    Layouts layouts = {0};
    for (size_t i = 0; i < count; i++)
        requests[i] = layout_request(stage_at(contents, i), &layouts);
    bool ok = layouts_compute(&layouts);

    Shared shared = {json_array(), json_object()};
    json_t *stages = json_array(), *latest = json_object();
    for (size_t i = 0; i < count; i++) {
        if (ok) {
            json_t *stage = json_copy((json_t *)stage_at(contents, i));
            json_put(stage, "nodes", share_items(&shared, member(stage, "nodes")));
            json_put(stage, "tensors", share_items(&shared, member(stage, "tensors")));
            json_put(stage, "layout", layout_assemble(&requests[i], &layouts));
            append_stage(stages, stage, latest);
        }
        layout_free(&requests[i]);
    }
    json_put(data, "shared", shared.entries);
    json_put(data, "stages", stages);
    json_decref(shared.indices);
    json_decref(latest);
    layouts_free(&layouts);
    free(requests);
    return ok;
}

static json_t *summary_text(const json_t *model) {
    TextBuilder builder;
    write_summary(builder_start(&builder), model, true);
    char *text = builder_finish(&builder);
    json_t *string = json_string(text);
    free(text);
    return string;
}

/* Writes the markup up to a placeholder, and gives what follows that. */
static const char *write_until(FILE *stream, const char *markup, const char *placeholder) {
    const char *found = strstr(markup, placeholder);
    fwrite(markup, 1, (size_t)(found - markup), stream);
    return found + strlen(placeholder);
}

static bool write_filled_markup(OutputFile *file, const json_t *data) {
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    const char *rest = write_until(stream, (const char *)PAGE_MARKUP, "@STYLE@");
    fputs((const char *)PAGE_STYLE, stream);
    rest = write_until(stream, rest, "@DATA@");
    write_json(stream, data);
    rest = write_until(stream, rest, "@SCRIPT@");
    fputs((const char *)PAGE_SCRIPT, stream);
    fputs(rest, stream);
    char *page = builder_finish(&builder);
    bool written = output_write(file, page, strlen(page));
    free(page);
    return written;
}

bool write_page(OutputFile *file, const PageContents *contents) {
    json_t *data = json_pack("{s:[ii], s:s?, s:O?}", "box", BOX_WIDTH, BOX_HEIGHT, "first",
                             contents->first, "events", member(contents->trace, "traceEvents"));
    json_put(data, "summary", summary_text(contents->model));
    bool ok = add_stages(data, contents) && write_filled_markup(file, data) &&
              output_finish(file) && output_commit(file);
    json_decref(data);
    return ok;
}

/* What the ranks must have in common, written so that a difference can be put into words. */
#include "api/ranks.h"

#include "graph/descriptor.h"
#include "onnx/files.h"

#include <inttypes.h>
#include <string.h>

static void mix_in(void *context, Bytes bytes) {
    hash_bytes(context, bytes.data, bytes.size);
}

void state_model(const Model *model, Text *facts) {
    Hash hash = {0};
    files_visit(model->files, mix_in, &hash);
    text_format(facts, "weft's version\t%s\n", weft_version());
    text_format(facts, "the model\ta file of %zu bytes with the hash %016" PRIx64 "\n",
                model->files->main.size, hash.low ^ hash.high);
}

void state_options(const weft_options *options, const char *const *keys, Text *facts) {
    for (const char *const *key = keys; *key; key++) {
        /* Neither has a bearing on the plan, and machines differ. */
        if (strcmp(*key, "threads") == 0 || strcmp(*key, "timeout") == 0)
            continue;
        const char *value = option_text(options, *key);
        text_format(facts, "the option %s\t", *key);
        if (value)
            text_quote(facts, value);
        text_append(facts, value ? "\n" : "the default\n");
    }
}

void state_contents(const char *subject, const void *data, size_t bytes, Text *facts) {
    Hash hash = {0};
    hash_bytes(&hash, data, bytes);
    text_format(facts, "%s\telements with the hash %016" PRIx64 "\n", subject,
                hash.low ^ hash.high);
}

void state_type(const char *subject, const Type *type, int open_axis, Text *facts) {
    text_format(facts, "%s\t%s [", subject, dtype_name(type->dtype));
    for (int axis = 0; axis < type->shape.rank; axis++) {
        text_append(facts, axis > 0 ? "," : "");
        if (axis == open_axis)
            text_append(facts, "*");
        else
            text_format(facts, "%" PRId64, type->shape.dim[axis]);
    }
    text_append(facts, "]\n");
}

static const char *value_of(const char *line) {
    const char *tab = line + strcspn(line, "\t\n");
    return *tab == '\t' ? tab + 1 : "nothing";
}

static bool match_facts(const char *first, const char *other, int rank, Error *error) {
    size_t line = 0, at = 0;
    for (; first[at] == other[at]; at++) {
        if (!first[at])
            return true;
        line = first[at] == '\n' ? at + 1 : line;
    }
    const char *subject = (first[line] ? first : other) + line;
    const char *ours = value_of(first + line), *theirs = value_of(other + line);
    return FAIL(error, STATUS_RANKS_DISAGREE,
                "the ranks disagree on %.*s: rank 0 has %.*s, but rank %d has %.*s",
                (int)strcspn(subject, "\t"), subject, (int)strcspn(ours, "\n"), ours, rank,
                (int)strcspn(theirs, "\n"), theirs);
}

bool compare_facts(Peers *peers, Topic topic, bool ok, Text *facts, Error *error) {
    ok = ok && (!facts->failed || FAIL_MEMORY(error));
    const Statement *all =
        peers_meet(peers, topic, ok, (Statement){facts->data, facts->length}, error);
    text_release(facts);
    for (int rank = 1; all && rank < peers_count(peers); rank++)
        if (!match_facts(all[0].data, all[rank].data, rank, error))
            return false;
    return all && ok;
}

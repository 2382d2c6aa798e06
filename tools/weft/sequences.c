#include "tools/weft/sequences.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <stdlib.h>
#include <string.h>

const weft_port *sequence_of_item(const weft_model *model, const char *name) {
    const char *bracket = strrchr(name, '[');
    if (!bracket || strcmp(bracket + 1 + strspn(bracket + 1, "0123456789"), "]") != 0 ||
        find_input(model, name))
        return NULL;
    char *whole = format_text("%.*s", (int)(bracket - name), name);
    const weft_port *port = find_input(model, whole);
    free(whole);
    return weft_port_is_sequence(port) ? port : NULL;
}

static const weft_binding *find_item(const Bindings *inputs, const char *name, size_t index) {
    char *item_name = format_text("%s[%zu]", name, index);
    const weft_binding *item = bindings_find(inputs, item_name);
    free(item_name);
    return item;
}

static bool gather_sequence(const weft_model *model, const weft_port *port, const Bindings *inputs,
                            Bindings *gathered) {
    const char *name = weft_port_name(port);
    size_t count = 0;
    bool is_given = false;
    for (const weft_binding *input = inputs->items; input < inputs->items + inputs->count;
         input++) {
        if (sequence_of_item(model, input->name) != port)
            continue;
        is_given = true;
        bool is_item = strcmp(strrchr(input->name, '['), "[]") != 0;
        if (!is_item && weft_tensor_bytes(input->tensor) > 0)
            return fail("'%s' stands for an empty sequence, but has elements", input->name);
        count += is_item;
    }
    if (!is_given)
        return true;
    weft_tensor **items = (weft_tensor **)allocate(count, sizeof *items), *sequence;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        const weft_binding *item = find_item(inputs, name, i);
        ok = item || fail("input '%s' has %zu items, but none is '%s[%zu]'", name, count, name, i);
        items[i] = item ? item->tensor : NULL;
    }
    ok = ok && succeeded(weft_sequence_create(items, count, &sequence)) &&
         bindings_add(gathered, name, sequence);
    free((void *)items);
    return ok;
}

/* The tensor is gone from `from` also after a failure. */
static bool move_binding(weft_binding *from, Bindings *to) {
    weft_tensor *tensor = from->tensor;
    from->tensor = NULL;
    return bindings_add(to, from->name, tensor);
}

bool gather_sequences(const weft_model *model, Bindings *inputs) {
    Bindings gathered = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < weft_model_input_count(model); i++)
        ok = gather_sequence(model, weft_model_input(model, i), inputs, &gathered);
    for (size_t i = 0; ok && i < inputs->count; i++) {
        const char *name = inputs->items[i].name;
        if (weft_port_is_sequence(find_input(model, name)))
            ok = fail("input '%s' is a sequence; call its items '%s[0]', '%s[1]' and so on", name,
                      name, name);
        else if (!sequence_of_item(model, name))
            ok = move_binding(&inputs->items[i], &gathered);
    }
    bindings_free(inputs);
    *inputs = gathered;
    return ok;
}

static bool add_item(Bindings *spread, char *name, weft_status made, weft_tensor *const *item) {
    bool ok = succeeded(made) && bindings_add(spread, name, *item);
    free(name);
    return ok;
}

static bool spread_sequence(const weft_binding *sequence, Bindings *spread) {
    size_t count = (size_t)weft_sequence_length(sequence->tensor);
    weft_tensor *item;
    if (count == 0)
        return add_item(spread, format_text("%s[]", sequence->name),
                        weft_tensor_create(WEFT_FLOAT32, 1, (int64_t[]){0}, &item), &item);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = add_item(spread, format_text("%s[%zu]", sequence->name, i),
                      weft_sequence_item(sequence->tensor, i, &item), &item);
    return ok;
}

bool spread_sequences(Bindings *outputs) {
    Bindings spread = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < outputs->count; i++) {
        weft_binding *output = &outputs->items[i];
        if (!output->tensor)
            note("output '%s' is an empty optional", output->name);
        else if (weft_sequence_length(output->tensor) >= 0)
            ok = spread_sequence(output, &spread);
        else
            ok = move_binding(output, &spread);
    }
    bindings_free(outputs);
    *outputs = spread;
    return ok;
}

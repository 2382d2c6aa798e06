/* A sequence behind a weft_tensor handle. */
#include "api/handles.h"

#include <stdlib.h>

static void release_items(void *owner) {
    weft_tensor *sequence = owner;
    for (size_t i = 0; i < sequence->length; i++)
        weft_tensor_free(sequence->items[i]);
    free((void *)sequence->items);
}

weft_tensor *sequence_handle(size_t capacity) {
    weft_tensor *sequence = tensor_handle(&(Tensor){0}, false);
    weft_tensor **items = (weft_tensor **)calloc(capacity > 0 ? capacity : 1, sizeof *items);
    if (!sequence || !items) {
        weft_tensor_free(sequence);
        free((void *)items);
        return NULL;
    }
    sequence->is_sequence = true;
    sequence->items = items;
    sequence->release = release_items;
    sequence->owner = sequence;
    return sequence;
}

weft_status weft_sequence_create(weft_tensor *const *items, size_t count, weft_tensor **sequence) {
    if (!GIVEN(sequence))
        return WEFT_BAD_ARGUMENT;
    *sequence = NULL;
    if (count > 0 && !GIVEN(items))
        return WEFT_BAD_ARGUMENT;
    for (size_t i = 0; i < count; i++)
        if (!items[i] || items[i]->is_sequence)
            return status_of(FAIL(thread_error(), STATUS_BAD_ARGUMENT,
                                  "expected a tensor as item %zu of a sequence, found %s", i,
                                  items[i] ? "a sequence" : "null"));
    weft_tensor *made = *sequence = sequence_handle(count);
    for (; made && made->length < count; made->length++)
        made->items[made->length] = tensor_retain(items[made->length]);
    return status_of(made || FAIL_MEMORY(thread_error()));
}

int64_t weft_sequence_length(const weft_tensor *sequence) {
    return sequence && sequence->is_sequence ? (int64_t)sequence->length : -1;
}

weft_status weft_sequence_item(const weft_tensor *sequence, size_t index, weft_tensor **item) {
    if (!GIVEN(item))
        return WEFT_BAD_ARGUMENT;
    *item = NULL;
    if (!GIVEN(sequence))
        return WEFT_BAD_ARGUMENT;
    if (!sequence->is_sequence)
        return status_of(
            FAIL(thread_error(), STATUS_BAD_ARGUMENT, "expected a sequence, found a tensor"));
    if (index >= sequence->length)
        return status_of(FAIL(thread_error(), STATUS_BAD_ARGUMENT,
                              "expected the index of one of the sequence's %zu items, found %zu",
                              sequence->length, index));
    *item = tensor_retain(sequence->items[index]);
    return WEFT_OK;
}

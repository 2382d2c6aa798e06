/* The all-gather of tensors with different lengths. */
#include "api/ranks.h"

#include <stdlib.h>
#include <string.h>

bool ranges_join(Ranges *ranges, const Type *own, int axis, const int64_t *lengths, int rank_count,
                 Error *error) {
    *ranges = (Ranges){*own, axis};
    /* No length is past the limit of a tensor's elements, so the sum cannot overflow. */
    for (int rank = 0; rank < rank_count; rank++)
        ranges->starts[rank + 1] = ranges->starts[rank] + lengths[rank];
    ranges->type.shape.dim[axis] = ranges->starts[rank_count];
    return shape_check(&ranges->type.shape, error);
}

static size_t outer_count(const Ranges *ranges) {
    return (size_t)shape_span(&ranges->type.shape, 0, ranges->axis);
}

/* Of so many steps along the axis. */
static size_t step_bytes(const Ranges *ranges, int64_t steps) {
    const Shape *shape = &ranges->type.shape;
    return (size_t)(steps * shape_span(shape, ranges->axis + 1, shape->rank)) *
           dtype_size(ranges->type.dtype);
}

static size_t part_bytes(const Ranges *ranges, int rank) {
    return outer_count(ranges) *
           step_bytes(ranges, ranges->starts[rank + 1] - ranges->starts[rank]);
}

void ranges_insert(const Ranges *ranges, int rank, const void *part, void *whole) {
    size_t bytes = step_bytes(ranges, ranges->starts[rank + 1] - ranges->starts[rank]);
    size_t pitch = step_bytes(ranges, ranges->type.shape.dim[ranges->axis]);
    char *first = (char *)whole + step_bytes(ranges, ranges->starts[rank]);
    for (size_t row = 0; bytes > 0 && row < outer_count(ranges); row++)
        memcpy(first + row * pitch, (const char *)part + row * bytes, bytes);
}

/* Leaves the others' parts in `parts`, each dense and after those of the lower ranks. */
static bool swap_parts(const Ranges *ranges, Peers *peers, Topic topic, const void *own,
                       char *parts, Error *error) {
    Message messages[2 * MAX_RANKS];
    int count = 0;
    for (int rank = 0; rank < peers_count(peers); parts += part_bytes(ranges, rank++)) {
        if (rank == peers_rank(peers))
            continue;
        messages[count++] = (Message){rank, false, parts, part_bytes(ranges, rank)};
        messages[count++] =
            (Message){rank, true, (void *)own, part_bytes(ranges, peers_rank(peers))};
    }
    return peers_exchange(peers, topic, messages, count, error);
}

bool ranges_complete(const Ranges *ranges, Peers *peers, Topic topic, bool ok, const void *own,
                     void *whole, Error *error) {
    bool interleaved = ok && outer_count(ranges) > 1;
    char *parts = interleaved ? buffer_allocate(type_bytes(&ranges->type) + 1) : whole;
    ok = peers_agree(peers, topic, ok && (parts || FAIL_MEMORY(error)), error) &&
         swap_parts(ranges, peers, topic, own, parts, error);
    if (!interleaved)
        return ok;
    const char *part = parts;
    for (int rank = 0; ok && rank < peers_count(peers); part += part_bytes(ranges, rank++))
        if (rank != peers_rank(peers))
            ranges_insert(ranges, rank, part, whole);
    buffer_free(parts);
    return ok;
}

static bool check_part(const weft_tensor *part, size_t axis, Error *error) {
    if (!part || (!part->tensor.data && tensor_bytes(&part->tensor) > 0))
        return FAIL(error, STATUS_BAD_ARGUMENT, "the tensor to gather has no data");
    if (part->tensor.dtype == DTYPE_STRING_VIEW)
        return FAIL(error, STATUS_UNSUPPORTED, "weft cannot gather a tensor of strings");
    return axis < (size_t)part->tensor.shape.rank ||
           FAIL(error, STATUS_BAD_ARGUMENT, "cannot gather along axis %zu of the shape %s", axis,
                shape_text(&part->tensor.shape).text);
}

static bool agree_on_ranges(Peers *peers, bool ok, const weft_tensor *part, int axis,
                            Ranges *ranges, Error *error) {
    Text facts = {0};
    Type own = {0};
    if (ok) {
        own = (Type){.dtype = part->tensor.dtype, .shape = part->tensor.shape};
        text_format(&facts, "the axis to gather along\taxis %d\n", axis);
        state_type("the tensor to gather", &own, axis, &facts);
    }
    int64_t lengths[MAX_RANKS];
    return compare_facts(peers, TOPIC_ALL_GATHER, ok, &facts, error) &&
           ranks_collect(peers, TOPIC_ALL_GATHER, true, &own.shape.dim[axis], sizeof(int64_t),
                         lengths, error) &&
           ranges_join(ranges, &own, axis, lengths, peers_count(peers), error);
}

static bool gather(Peers *peers, const Ranges *ranges, const void *own, weft_tensor **whole,
                   Error *error) {
    const Shape *shape = &ranges->type.shape;
    bool made = weft_tensor_create((weft_type)ranges->type.dtype, (size_t)shape->rank, shape->dim,
                                   whole) == WEFT_OK;
    void *data = weft_tensor_data(*whole);
    if (made)
        ranges_insert(ranges, peers_rank(peers), own, data);
    if (ranges_complete(ranges, peers, TOPIC_ALL_GATHER, made, own, data, error))
        return true;
    weft_tensor_free(*whole);
    *whole = NULL;
    return false;
}

weft_status weft_ranks_all_gather(const weft_communicator *communicator, const weft_tensor *part,
                                  size_t axis, const weft_options *options, weft_tensor **whole) {
    Error *error = thread_error();
    if (whole)
        *whole = NULL;
    Watch watch = {0};
    if (!GIVEN(communicator) || !ranks_open(&watch, communicator, error))
        return status_of(false);
    bool valid = GIVEN(whole) && check_part(part, axis, error) &&
                 options_check(options, (const char *const[]){"timeout", NULL}, error) &&
                 read_timeout(options, &watch, error);
    watch_start(&watch);
    Ranges ranges;
    bool ok = agree_on_ranges(watch.peers, valid, part, (int)axis, &ranges, error) && valid &&
              gather(watch.peers, &ranges, part->tensor.data, whole, error);
    ranks_close(&watch);
    return status_of(ok);
}

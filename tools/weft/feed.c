#include "tools/weft/feed.h"

#include "tools/weft/conversion.h"
#include "tools/weft/elements.h"

bool holds_labels(const Feed *feed) {
    return weft_port_type(feed->port) == WEFT_UNDEFINED && weft_port_rank(feed->port) < 0;
}

/* Labels are often kept in bytes. */
weft_type feed_type(const Feed *feed) {
    weft_type from = feed->array->header.type, to = weft_port_type(feed->port);
    if (holds_labels(feed) && !is_floating(from) && !is_index_type(from))
        return WEFT_INT64;
    return converted_type(from, to);
}

static bool convert(const Feed *feed, weft_tensor **tensor) {
    return convert_tensor(feed->array->label, feed_type(feed), tensor);
}

static bool read_whole(const Feed *feed, weft_tensor **tensor) {
    return array_read(feed->array, (SampleRange){NO_AXIS}, tensor);
}

static bool sort_rows(Feed *feed, int64_t samples) {
    weft_tensor *all = NULL;
    return read_whole(feed, &all) &&
           rows_sort(&feed->rows, all, feed->column, samples, feed->array->label);
}

bool feed_read(Feed *feed, Picks picks, weft_tensor **tensor) {
    if (feed->is_ragged)
        return (feed->rows.all || sort_rows(feed, picks.in_file)) &&
               rows_take(&feed->rows, picks.samples, picks.filled, tensor) && convert(feed, tensor);
    if (feed->axis == NO_AXIS)
        return read_whole(feed, tensor) && convert(feed, tensor);
    return array_gather(feed->array, feed->axis, picks.samples, picks.count, tensor) &&
           convert(feed, tensor) && fill_samples(tensor, feed->axis, picks.filled);
}

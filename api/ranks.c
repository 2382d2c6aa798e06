#include "api/ranks.h"

#include <string.h>

/* A year. */
enum { MAX_TIMEOUT_SECONDS = 366 * 24 * 3600, NANOSECONDS_PER_MILLISECOND = 1000000 };

/* The members that the first version of the struct had. */
static const size_t smallest_communicator =
    offsetof(weft_communicator, abandon) + sizeof(void (*)(void));

static bool check_communicator(const weft_communicator *c, Error *error) {
    if (c->size < smallest_communicator)
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "a communicator's size must be sizeof(weft_communicator), but is %zu", c->size);
    if (c->rank_count < 1 || c->rank_count > MAX_RANKS)
        return FAIL(error, STATUS_BAD_ARGUMENT, "expected 1 to %d ranks, found %d", MAX_RANKS,
                    c->rank_count);
    if (c->rank < 0 || c->rank >= c->rank_count)
        return FAIL(error, STATUS_BAD_ARGUMENT, "expected a rank from 0 to %d, found %d",
                    c->rank_count - 1, c->rank);
    return (c->send && c->receive && c->test && c->abandon) ||
           FAIL(error, STATUS_BAD_ARGUMENT, "a communicator needs send, receive, test and abandon");
}

bool ranks_open(Watch *watch, const weft_communicator *communicator, Error *error) {
    const weft_communicator *c = communicator;
    if (!c)
        return true;
    if (!check_communicator(c, error))
        return false;
    Transport transport = {c->rank,    c->rank_count, c->context, c->send,
                           c->receive, c->test,       c->abandon};
    watch->peers = peers_create(&transport, watch, error);
    return watch->peers != NULL;
}

void ranks_close(Watch *watch) {
    peers_free(watch->peers);
    watch->peers = NULL;
}

/* Not with strtod, which follows the locale of the program that embeds weft. */
static bool parse_milliseconds(const char *text, int64_t *milliseconds) {
    const char *point = text + strcspn(text, "."), *end = text + strlen(text);
    int whole = 0, fraction = 0, digits = *point ? (int)(end - point - 1) : 0;
    if (!parse_integer(text, point, 0, MAX_TIMEOUT_SECONDS, &whole) ||
        (*point && (digits > 3 || !parse_integer(point + 1, end, 0, 999, &fraction))))
        return false;
    for (; digits < 3; digits++)
        fraction *= 10;
    *milliseconds = (int64_t)whole * 1000 + fraction;
    return true;
}

bool read_timeout(const weft_options *options, Watch *watch, Error *error) {
    const char *text = option_text(options, "timeout");
    int64_t milliseconds = 0;
    if (text && (!parse_milliseconds(text, &milliseconds) || milliseconds == 0))
        return FAIL(error, STATUS_BAD_ARGUMENT,
                    "timeout must be seconds from 0.001 to %d, such as 30 or 2.5, but is \"%s\"",
                    MAX_TIMEOUT_SECONDS, text);
    watch->timeout = milliseconds * NANOSECONDS_PER_MILLISECOND;
    return true;
}

bool ranks_collect(Peers *peers, Topic topic, bool ok, const void *mine, size_t bytes, void *all,
                   Error *error) {
    const Statement *statements = peers_meet(peers, topic, ok, (Statement){mine, bytes}, error);
    for (int rank = 0; statements && rank < peers_count(peers); rank++) {
        if (statements[rank].bytes != bytes)
            return FAIL(error, STATUS_RANKS_DISAGREE, "rank %d is out of step with rank %d", rank,
                        peers_rank(peers));
        memcpy((char *)all + (size_t)rank * bytes, statements[rank].data, bytes);
    }
    return statements && ok;
}

weft_status weft_ranks_agree(const weft_communicator *communicator, weft_status status,
                             const char *message, const weft_options *options) {
    Error *error = thread_error();
    Error failure; /* the message may be this thread's latest */
    error_set(&failure, (Status)status, "%s", message ? message : "failed");
    Watch watch = {0};
    if (!GIVEN(communicator) || !ranks_open(&watch, communicator, error))
        return status_of(false);
    bool ok = options_check(options, (const char *const[]){"timeout", NULL}, error) &&
              read_timeout(options, &watch, error);
    if (status != WEFT_OK)
        *error = failure;
    watch_start(&watch);
    ok = peers_agree(watch.peers, TOPIC_AGREE, ok && status == WEFT_OK, error);
    ranks_close(&watch);
    return status_of(ok);
}

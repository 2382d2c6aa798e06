#include "executor/watch.h"

#include "executor/peers.h"
#include "kernels/cpu/waiting.h"

#include <stdio.h>

/* Asking the communicator may cost a system call, so it is not done for every launch. */
enum { POLL_NANOSECONDS = 5000000 };

_Static_assert(ATOMIC_INT_LOCK_FREE == 2, "a signal handler may cancel");

static void raise_cause(Watch *watch, StopCause cause) {
    int none = STOP_NONE;
    atomic_compare_exchange_strong(&watch->cause, &none, (int)cause);
}

void watch_cancel(Watch *watch) {
    raise_cause(watch, STOP_CANCELLED);
}

static bool hears_of_failure(Watch *watch) {
    if (!watch->peers || !pthread_equal(pthread_self(), watch->caller))
        return false;
    int64_t now = monotonic_time();
    if (now < watch->next_poll)
        return false;
    watch->next_poll = now + POLL_NANOSECONDS;
    return peers_overhear(watch->peers);
}

StopCause watch_cause(Watch *watch) {
    if (watch->withdrawn && atomic_load(watch->withdrawn))
        raise_cause(watch, STOP_CANCELLED);
    else if (watch->deadline && monotonic_time() > watch->deadline)
        raise_cause(watch, STOP_LATE);
    else if (hears_of_failure(watch))
        raise_cause(watch, STOP_ELSEWHERE);
    return (StopCause)atomic_load(&watch->cause);
}

static bool is_raised(void *context) {
    return watch_cause(context) != STOP_NONE;
}

void watch_start(Watch *watch) {
    int64_t now = watch->timeout || watch->peers ? monotonic_time() : 0;
    watch->interrupt = (Interrupt){is_raised, watch};
    watch->deadline = watch->timeout ? now + watch->timeout : 0;
    watch->caller = pthread_self();
    watch->next_poll = now + POLL_NANOSECONDS;
    atomic_store(&watch->cause, STOP_NONE);
    watch_resume(watch);
}

void watch_resume(Watch *watch) {
    int elsewhere = STOP_ELSEWHERE;
    atomic_compare_exchange_strong(&watch->cause, &elsewhere, STOP_NONE);
    if (watch->peers)
        peers_start(watch->peers);
}

bool watch_check(Watch *watch, Error *error) {
    StopCause cause = watch_cause(watch);
    if (cause == STOP_LATE)
        return FAIL(error, STATUS_TIMED_OUT, "the run did not end within the timeout of %s",
                    seconds_text(watch->timeout).text);
    return cause == STOP_NONE || FAIL(error, STATUS_CANCELLED, "the run was cancelled");
}

bool watch_explain(Watch *watch, Error *error) {
    Error cause;
    bool is_stuck =
        watch && error->status == STATUS_TIMED_OUT && watch_cause(watch) != STOP_ELSEWHERE;
    if (!watch || (error->status != STATUS_CANCELLED && !is_stuck) || watch_check(watch, &cause))
        return true;
    if (cause.status == STATUS_TIMED_OUT || is_stuck)
        error_prefix(error, "%s", cause.message);
    else
        *error = cause;
    error->status = cause.status;
    return watch_cause(watch) != STOP_ELSEWHERE;
}

/* Written as integers, since "%f" follows the locale of the program that embeds weft. */
SecondsText seconds_text(int64_t nanoseconds) {
    SecondsText result;
    long long whole = nanoseconds / 1000000000;
    int fraction = (int)(nanoseconds / 1000000 % 1000), digits = 3;
    char decimals[16];
    (void)snprintf(decimals, sizeof decimals, ".%03d", fraction);
    for (; digits > 0 && fraction % 10 == 0; digits--)
        fraction /= 10;
    decimals[digits ? 1 + digits : 0] = '\0';
    (void)snprintf(result.text, sizeof result.text, "%lld%s s", whole, decimals);
    return result;
}

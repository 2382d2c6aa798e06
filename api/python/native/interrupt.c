/* Ctrl-C during a run. Python's handler only notes the signal for when the run has returned, so
 * another stands before it for as long as the run lasts. */
#include "native.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

static _Atomic(weft_session *) running;
static atomic_int handlers_at_work;
static struct sigaction previous;

static bool is_handler(const struct sigaction *action) {
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

static void cancel_run(int number, siginfo_t *info, void *context) {
    atomic_fetch_add(&handlers_at_work, 1);
    if (is_handler(&previous) && (previous.sa_flags & SA_SIGINFO))
        previous.sa_sigaction(number, info, context);
    else if (is_handler(&previous))
        previous.sa_handler(number);
    weft_session_cancel(atomic_load(&running));
    atomic_fetch_sub(&handlers_at_work, 1);
}

bool interrupt_arm(weft_session *session) {
    struct sigaction action = {.sa_sigaction = cancel_run, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    if (!is_main_thread())
        return false;
    /* Where the signal is ignored or fatal it stays so. Asking first would cost every run a third
     * system call, so that is done only if the latest run found it that way. */
    if (!is_handler(&previous) &&
        (sigaction(SIGINT, NULL, &previous) != 0 || !is_handler(&previous)))
        return false;
    if (sigaction(SIGINT, &action, &previous) != 0)
        return false;
    if (is_handler(&previous)) {
        atomic_store(&running, session);
        return true;
    }
    interrupt_disarm();
    return false;
}

void interrupt_disarm(void) {
    sigaction(SIGINT, &previous, NULL);
    atomic_store(&running, NULL);
    /* A handler in another thread may still hold the session. */
    while (atomic_load(&handlers_at_work) > 0)
        sched_yield();
}

void interrupt_forget(void) {
    struct sigaction present;
    atomic_store(&handlers_at_work, 0);
    if (sigaction(SIGINT, NULL, &present) == 0 && present.sa_sigaction == cancel_run)
        interrupt_disarm();
}

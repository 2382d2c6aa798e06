/* The runs that have been started on a session, and the thread that does them in order.
 *
 * The thread starts with the first run. The queue lives until its session and all of its runs have
 * been freed. */
#ifndef WEFT_API_RUN_QUEUE_H
#define WEFT_API_RUN_QUEUE_H

#include "api/handles.h"

typedef struct RunQueue RunQueue;

RunQueue *run_queue_create(weft_session *session, Error *error);

/* Waits for the runs, and gives up the session's hold on the queue. On the queue's own thread it is
 * false at once: that thread then calls session_destroy after the last run. */
bool run_queue_close(RunQueue *queue);

#endif

/* The threads of a CPU device. A free one helps an open job if there is one, and otherwise takes a
 * ready stream, so that streams never compete for cores and branches fill each other's tails.
 *
 * The place of worker 0 goes to whoever comes first: its own thread after a flush, or the caller
 * of workers_finish. So no more threads compute than were asked for, and a run that is not flushed
 * changes no threads on its way. */
#ifndef WEFT_KERNELS_CPU_WORKERS_H
#define WEFT_KERNELS_CPU_WORKERS_H

#include "kernels/backend.h"

typedef struct Workers Workers;

/* `crowded` says that the process has more threads than cores. */
Workers *workers_start(int threads, int streams, bool crowded, Error *error);

/* For idle workers, or null. */
void workers_stop(Workers *workers);

/* As in Backend. */
bool workers_enqueue(Workers *workers, int stream, const Command *command, Error *error);
void workers_flush(Workers *workers);
bool workers_finish(Workers *workers, int *failed_tag, Error *error);

#endif

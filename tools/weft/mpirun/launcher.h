/* What the command needs of MPI. It lies in a module of its own, so that a command which mpirun has
 * not started loads no MPI. */
#ifndef WEFT_TOOLS_LAUNCHER_H
#define WEFT_TOOLS_LAUNCHER_H

#include <weft.h>

#define LAUNCHER_MODULE "weft_mpirun.so"
#define LAUNCHER_SYMBOL "weft_launcher"

/* Both wait for all ranks, without a limit. */
typedef struct {
    weft_communicator *(*start)(void); /* null on failure */
    void (*finish)(weft_communicator *communicator);
} Launcher;

#endif

#include "tools/weft/mpirun/launcher.h"

#include <weft_mpi.h>

static weft_communicator *start(void) {
    int provided = 0;
    weft_communicator *communicator = NULL;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided) == MPI_SUCCESS)
        weft_mpi_create(MPI_COMM_WORLD, &communicator);
    return communicator;
}

static void finish(weft_communicator *communicator) {
    weft_mpi_free(communicator);
    MPI_Finalize();
}

WEFT_API const Launcher weft_launcher = {start, finish};

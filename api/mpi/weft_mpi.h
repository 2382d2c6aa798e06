/* libweft_mpi: a weft_communicator over MPI.
 *
 *     MPI_Init(&argc, &argv);
 *     weft_communicator *ranks;
 *     weft_mpi_create(MPI_COMM_WORLD, &ranks);
 *     weft_session_create_on_ranks(model, ranks, options, &session);
 *
 * The caller owns MPI_Init and MPI_Finalize. weft calls MPI only from the thread that calls weft,
 * so MPI_THREAD_FUNNELED is enough if that is the main thread, and otherwise MPI_THREAD_SERIALIZED.
 * After WEFT_RANK_LOST, leave with MPI_Abort or exit: MPI_Finalize would wait for the lost rank. */
#ifndef WEFT_MPI_H
#define WEFT_MPI_H

#include <mpi.h>
#include <weft.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Works on a duplicate of `comm`, so weft's messages never meet the caller's. Like MPI_Comm_dup it
 * is collective and waits without a limit. Returns MPI_SUCCESS, or MPI's error code and null. */
WEFT_API int weft_mpi_create(MPI_Comm comm, weft_communicator **communicator);

/* After the sessions that use it, and before MPI_Finalize. Freeing null is harmless. */
WEFT_API void weft_mpi_free(weft_communicator *communicator);

#ifdef __cplusplus
}
#endif

#endif

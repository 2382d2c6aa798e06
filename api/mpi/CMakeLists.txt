# It needs only weft.h, so it goes with either the static or the shared library.
add_library(weft_mpi SHARED communicator.c)
set_target_properties(weft_mpi PROPERTIES VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(weft_mpi PRIVATE ${PROJECT_SOURCE_DIR})
weft_public_header(weft_mpi weft_mpi.h)
target_link_libraries(weft_mpi PUBLIC MPI::MPI_C)
add_library(weft::mpi ALIAS weft_mpi)

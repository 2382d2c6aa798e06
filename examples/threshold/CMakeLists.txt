add_executable(threshold threshold.c)
target_link_libraries(threshold PRIVATE weft weft_mpi)

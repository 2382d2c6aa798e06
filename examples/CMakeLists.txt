add_executable(detect detect.c)
target_link_libraries(detect PRIVATE weft_shared)

add_executable(serve serve.c)
target_link_libraries(serve PRIVATE weft_shared Threads::Threads)

add_executable(calibrate calibrate.c)
target_link_libraries(calibrate PRIVATE weft_shared)

add_executable(fine_tune fine_tune.c)
target_link_libraries(fine_tune PRIVATE weft_shared)

if(TARGET weft_mpi)
  add_subdirectory(threshold)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c cudnn/*.c nccl/*.c own/*.c)
target_sources(weft_kernels PRIVATE ${sources})
target_link_libraries(weft_kernels PUBLIC weft_cuda_headers ${CMAKE_DL_LIBS})

# What NVRTC may include is part of the library.
file(GLOB embedded CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} source/*
     ${PROJECT_SOURCE_DIR}/kernels/portable/bodies/*)
list(APPEND embedded graph/error.h graph/half.h graph/narrow.h graph/ops.h graph/scalar.h
     graph/tensor.h)
list(TRANSFORM embedded PREPEND ${PROJECT_SOURCE_DIR}/ OUTPUT_VARIABLE embedded_files)
set(script ${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake)
add_custom_command(
  OUTPUT embedded.c
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded.c -DROOT=${PROJECT_SOURCE_DIR} "-DFILES=${embedded}"
          "-DEMPTY=math.h;stdarg.h;stdbool.h;stddef.h;stdint.h" -P ${script}
  DEPENDS ${embedded_files} ${script}
  VERBATIM)
add_library(weft_cuda_embedded OBJECT embedded.c)
target_include_directories(weft_cuda_embedded PRIVATE ${PROJECT_SOURCE_DIR})
target_sources(weft_kernels PRIVATE $<TARGET_OBJECTS:weft_cuda_embedded>)

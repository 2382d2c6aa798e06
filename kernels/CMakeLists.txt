weft_part(kernels cpu/*.c portable/*.c)
target_link_libraries(weft_kernels PUBLIC weft_graph Threads::Threads)

# The portable kernels leave their inner loops to the vectorizer, which does little below -O3 or
# where a comparison of floats may trap.
file(GLOB portable_sources CONFIGURE_DEPENDS portable/*.c)
if(NOT WEFT_SANITIZE)
  set_source_files_properties(${portable_sources} PROPERTIES COMPILE_OPTIONS
                              "$<$<CONFIG:Release,RelWithDebInfo>:-O3>;-fno-trapping-math")
  # These two have a loop for each type and function, which -O3 would also unroll.
  set_source_files_properties(portable/convert.c portable/instruction.c PROPERTIES COMPILE_OPTIONS
                              "-ftree-vectorize;-fno-trapping-math")
endif()

# The files of cpu/simd/ are compiled once for each instruction set. Nothing else gets these flags,
# so the binary runs on any processor of its architecture.
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS cpu/simd/*.c)
file(GLOB integer_sources CONFIGURE_DEPENDS cpu/simd/integer/*.c cpu/simd/kernels.c)

# On x86 GCC leaves independent chains one after the other, further apart than a processor looks
# ahead. These files have the long formulas, and want them interleaved.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND NOT WEFT_SANITIZE)
  set_source_files_properties(cpu/simd/tile.c cpu/simd/attention.c cpu/simd/integer/epilogue.c
                              PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()

function(weft_instruction_set name sources)
  string(TOUPPER ${name} macro)
  add_library(weft_simd_${name} OBJECT ${${sources}})
  target_include_directories(weft_simd_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(weft_simd_${name} PRIVATE SIMD_${macro})
  if(WEFT_SANITIZE)
    target_compile_definitions(weft_simd_${name} PRIVATE SIMD_SANITIZED)
  endif()
  target_compile_options(weft_simd_${name} PRIVATE ${ARGN})
  target_sources(weft_kernels PRIVATE $<TARGET_OBJECTS:weft_simd_${name}>)
endfunction()

weft_instruction_set(generic simd_sources)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  weft_instruction_set(avx2 simd_sources -mavx2 -mfma)
  set(avx512_flags -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
  weft_instruction_set(avx512 simd_sources ${avx512_flags})
  # Only the integer kernels gain from VNNI. The others are those of avx512.
  weft_instruction_set(avx512vnni integer_sources ${avx512_flags} -mavx512vnni)
else()
  weft_instruction_set(neondot integer_sources -march=armv8.2-a+dotprod)
endif()

if(TARGET weft_cuda_headers)
  add_subdirectory(cuda)
endif()

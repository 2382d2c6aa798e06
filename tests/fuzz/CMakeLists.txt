# With WEFT_FUZZ these are libFuzzer programs. Otherwise they are only compiled, for the warnings
# and clang-tidy.
pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip)

function(weft_fuzzer name)
  if(WEFT_FUZZ)
    add_executable(${name} ${ARGN})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${ARGN})
  endif()
endfunction()

weft_fuzzer(fuzz_model fuzz_model.c mutate.c mutate_fields.c mutate_graph.c mutate_tensors.c)
target_link_libraries(fuzz_model PRIVATE weft_api weft_onnx_schema)

weft_fuzzer(fuzz_arrays fuzz_arrays.c)
target_link_libraries(fuzz_arrays PRIVATE weft PkgConfig::ZIP)
target_include_directories(fuzz_arrays PRIVATE ${PROJECT_SOURCE_DIR})
if(WEFT_FUZZ)
  set(reader array_file conversion elements input_file memory message narrow npy npz output_file
             samples strings values)
  list(TRANSFORM reader REPLACE ".+" "${PROJECT_SOURCE_DIR}/tools/weft/\\0.c")
  target_sources(fuzz_arrays PRIVATE ${reader})
  # A header is text, which libFuzzer learns from the comparisons.
  target_compile_options(fuzz_arrays PRIVATE -fsanitize=fuzzer-no-link)
endif()

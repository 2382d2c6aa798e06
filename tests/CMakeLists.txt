pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

set(parts weft_api)

# Each unit/test_*.c is a cmocka program; the other files there are shared by them.
file(GLOB programs CONFIGURE_DEPENDS unit/test_*.c)
file(GLOB support CONFIGURE_DEPENDS unit/*.c)
list(FILTER support EXCLUDE REGEX "/test_[^/]*$")
if(support)
  add_library(test_support STATIC ${support} property/reference.c)
  target_link_libraries(test_support PUBLIC ${parts} PkgConfig::CMOCKA)
  list(PREPEND parts test_support)
endif()

foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${parts} PkgConfig::CMOCKA)
  target_compile_definitions(${name} PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")
  add_test(NAME ${name} COMMAND ${name})
  # The default is every GPU, and these tests are about the CPU.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
endforeach()

foreach(function malloc calloc realloc aligned_alloc posix_memalign strdup asprintf realpath free
        mmap munmap pthread_create pthread_join
        arena_array arena_copy arena_string arena_format arena_grow)
  target_link_options(test_allocation_failures PRIVATE LINKER:--wrap=${function})
endforeach()

if(WEFT_TOOLS) # whose libraries the fuzzer of arrays needs
  add_subdirectory(fuzz)
endif()
add_subdirectory(node)
add_subdirectory(property)

# What emulated/run builds.
list(FILTER programs INCLUDE REGEX "/test_(simd|fast)_[^/]*$")
list(TRANSFORM programs REPLACE "^.*/|\\.c$" "")
add_custom_target(kernel_tests)
add_dependencies(kernel_tests node_tests ${programs})

if(TARGET weft_cuda_headers)
  add_subdirectory(cuda)
  # For the warnings and clang-tidy. The tests use the copy that cuda_sim/run builds.
  if(NOT WEFT_SANITIZE)
    add_subdirectory(cuda_sim)
    add_subdirectory(cuda_real)
  endif()
else()
  add_test(NAME cuda COMMAND ${CMAKE_COMMAND} -E echo "Skipped: weft was built without CUDA")
  set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
endif()

# With these words cuda_sim/test_planted_faults.py links a command of its own.
if(TARGET weft_command AND NOT WEFT_SANITIZE)
  set(words $<TARGET_OBJECTS:weft_command> ${COMMAND_LIBRARIES_LDFLAGS} ${PROTOBUF_C_LDFLAGS}
            -pthread -ldl -lm)
  file(GENERATE OUTPUT command_parts.txt CONTENT "\"$<JOIN:${words},\"\n\">\"\n")
endif()

cmake_minimum_required(VERSION 3.20)
project(weft VERSION 0.1.0 LANGUAGES C
        DESCRIPTION "Runs, quantizes and fine-tunes ONNX models across devices")

# Inside another project weft is only its library, and leaves that project's settings alone.
string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" weft_is_top_level)

option(WEFT_TOOLS "Build the weft command and the examples" ${weft_is_top_level})
option(WEFT_MPI "Build libweft_mpi, and let mpirun start the command, if MPI is found"
       ${weft_is_top_level})
option(WEFT_INSTALL "Add the rules that install weft" ${weft_is_top_level})
option(WEFT_CUDA "Build the CUDA back end, if NVIDIA's headers are found" ON)
option(WEFT_PYTHON "Build the Python package" OFF)
option(WEFT_TESTS "Build the tests" OFF)
option(WEFT_FUZZ "Build the fuzzers, with clang; tests/fuzz/run sets it" OFF)
option(WEFT_WERROR "Treat warnings as errors" OFF)
set(WEFT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

if(weft_is_top_level)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
elseif(NOT CMAKE_C_FLAGS MATCHES "(^| )-O")
  # Where nobody has chosen, unoptimized kernels would be many times slower for no reason.
  add_compile_options($<$<CONFIG:>:-O2>)
endif()
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# Settings from outside that weft cannot take. Fast math changes its answers, `ld -r` cannot hide
# symbols in objects for link-time optimization, and its files reuse each other's static names.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
set(CMAKE_UNITY_BUILD OFF)
string(TOUPPER "${CMAKE_BUILD_TYPE}" build_type)
if(NOT weft_is_top_level OR "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${build_type}}" MATCHES "-f|-Ofast")
  add_compile_options(-fno-fast-math -fno-lto)
endif()

add_compile_definitions(_GNU_SOURCE)
# Equal bits on any number of devices need the compiler to fuse no multiply and add on its own.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wvla -Wformat=2
                    -Wno-format-nonliteral -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-missing-field-initializers)
if(WEFT_WERROR)
  add_compile_options(-Werror)
endif()
if(WEFT_SANITIZE)
  # Reports need only the lines, and the places of variables are slow to work out. -O2 would take
  # longer to compile than it saves in the tests.
  add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1
                      $<$<CONFIG:Release>:-O1>)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()
if(WEFT_FUZZ)
  # ASan sees what these three checks would, and they take a third of the compiler's time.
  add_compile_options(-fno-sanitize=null,object-size,pointer-overflow -gline-tables-only
                      -fsanitize-coverage=inline-8bit-counters,pc-table)
endif()

if(WEFT_INSTALL OR WEFT_TOOLS)
  include(GNUInstallDirs)
endif()
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
if(WEFT_MPI)
  find_package(MPI COMPONENTS C)
endif()
if(WEFT_CUDA)
  include(cmake/CudaHeaders.cmake)
endif()

# Each folder of the library is a static library weft_FOLDER of the C files that match the patterns.
function(weft_part name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(weft_${name} STATIC ${sources})
  target_include_directories(weft_${name} PUBLIC ${PROJECT_SOURCE_DIR})
endfunction()

# For a part whose code runs only while a model is loaded or planned.
function(weft_keep_small name)
  if(NOT WEFT_SANITIZE)
    target_compile_options(weft_${name} PRIVATE $<$<CONFIG:Release,RelWithDebInfo>:-Os>)
  endif()
endfunction()

# Gives the target's users a folder with this header alone, since the names of its neighbours, such
# as session.h, could be those of their own.
function(weft_public_header target header)
  set(folder ${PROJECT_BINARY_DIR}/include)
  file(MAKE_DIRECTORY ${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${header} ${folder}/${header} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${folder}>)
endfunction()

foreach(folder graph onnx passes kernels executor api)
  add_subdirectory(${folder})
endforeach()
if(WEFT_MPI AND MPI_C_FOUND)
  add_subdirectory(api/mpi)
endif()
if(WEFT_TOOLS)
  add_subdirectory(tools)
  add_subdirectory(examples)
endif()
if(WEFT_INSTALL)
  include(cmake/Install.cmake)
endif()
if(WEFT_INSTALL AND weft_is_top_level)
  include(cmake/Packages.cmake)
endif()
if(WEFT_PYTHON)
  add_subdirectory(api/python)
endif()
if(WEFT_TESTS)
  enable_testing()
  add_subdirectory(tests)
elseif(WEFT_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

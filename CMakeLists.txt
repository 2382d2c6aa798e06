cmake_minimum_required(VERSION 3.20)
project(weft VERSION 0.1.0 LANGUAGES C)

option(WEFT_TOOLS "Build the weft command" ON)
option(WEFT_TESTS "Build the tests" OFF)
option(WEFT_WERROR "Treat warnings as errors" OFF)
set(WEFT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
string(REPLACE "-O3" "-O2" CMAKE_C_FLAGS_RELEASE "${CMAKE_C_FLAGS_RELEASE}")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE)
# Equal bits on any number of devices need the compiler to fuse no multiply and add on its own.
add_compile_options(-ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow -Wvla -Wformat=2
                    -Wno-format-nonliteral -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-missing-field-initializers)
if(WEFT_WERROR)
  add_compile_options(-Werror)
endif()
if(WEFT_SANITIZE)
  add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# Each folder of the library is a static library weft_FOLDER of the C files that match the patterns.
function(weft_part name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_library(weft_${name} STATIC ${sources})
  target_include_directories(weft_${name} PUBLIC ${PROJECT_SOURCE_DIR})
endfunction()

foreach(folder graph onnx passes kernels executor api)
  add_subdirectory(${folder})
endforeach()
if(WEFT_TOOLS)
  add_subdirectory(tools)
endif()
if(WEFT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

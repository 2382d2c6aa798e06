# Runs first in a build by pip, and names all that the system lacks in one message.

set(missing "")
find_package(PkgConfig QUIET)
find_package(Python3 QUIET COMPONENTS Interpreter Development.Module)
find_program(WEFT_PROTOC_C protoc-c)
if(NOT PkgConfig_FOUND)
  list(APPEND missing pkg-config)
endif()
if(NOT Python3_FOUND)
  list(APPEND missing python3-dev)
endif()
if(NOT WEFT_PROTOC_C)
  list(APPEND missing protobuf-c-compiler)
endif()

set(modules libprotobuf-c)
if(WEFT_TOOLS OR NOT DEFINED WEFT_TOOLS)
  list(APPEND modules jansson libjpeg libpng libzip)
endif()
foreach(module ${modules})
  if(PkgConfig_FOUND)
    pkg_check_modules(WEFT_HAS_${module} QUIET ${module})
  endif()
  if(NOT WEFT_HAS_${module}_FOUND)
    string(REGEX REPLACE "^lib" "" name ${module})
    list(APPEND missing lib${name}-dev)
  endif()
endforeach()

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "Building weft needs packages that this system lacks. On Debian and Ubuntu:\n"
                      "  apt-get install ${missing}\n"
                      "Only the command needs Jansson, libjpeg, libpng and libzip. To leave it out:\n"
                      "  pip install . --config-settings cmake.define.WEFT_TOOLS=OFF\n")
endif()

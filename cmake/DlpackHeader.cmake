# Defines weft_dlpack_header: the folder with dlpack/dlpack.h, of version 1.
#
# Debian 12 and Ubuntu 24.04 have only 0.6, which lacks the versioned tensor. Without a newer one the
# header comes from apache-tvm-ffi, the package in which DLPack's makers ship it.

include(${CMAKE_CURRENT_LIST_DIR}/FetchFromWheel.cmake)

set(WEFT_DLPACK_HEADERS "" CACHE PATH "A folder with dlpack/dlpack.h, of version 1")

function(weft_is_dlpack_1 folder result)
  set(version "")
  if(EXISTS ${folder}/dlpack/dlpack.h)
    file(STRINGS ${folder}/dlpack/dlpack.h version REGEX "^#define DLPACK_MAJOR_VERSION 1$")
  endif()
  string(COMPARE NOTEQUAL "${version}" "" found)
  set(${result} ${found} PARENT_SCOPE)
endfunction()

function(weft_fetch_dlpack folder)
  set(file tvm_ffi/include/dlpack/dlpack.h)
  set(scratch ${folder}/download)
  weft_fetch_from_wheel(apache-tvm-ffi 0.1.16 ${file} ${scratch}
                        "set WEFT_DLPACK_HEADERS to a folder with dlpack/dlpack.h of version 1")
  file(SHA256 ${scratch}/${file} sha256)
  if(NOT sha256 STREQUAL 61d04d0898d4eda1b7fca6a63d8076892c24d04d2dd44aca16452b13acef0ef2)
    message(FATAL_ERROR "${scratch}/${file} is not the expected file: its SHA-256 is ${sha256}.")
  endif()
  file(COPY ${scratch}/${file} DESTINATION ${folder}/dlpack)
  file(REMOVE_RECURSE ${scratch})
endfunction()

function(weft_find_dlpack)
  set(fetched ${PROJECT_BINARY_DIR}/dlpack-header)
  set(named "${WEFT_DLPACK_HEADERS}")
  if(NOT named)
    set(named "$ENV{WEFT_DLPACK_HEADERS}")
  endif()
  find_path(WEFT_SYSTEM_DLPACK dlpack/dlpack.h)
  mark_as_advanced(WEFT_SYSTEM_DLPACK)

  foreach(folder ${named} ${fetched} ${WEFT_SYSTEM_DLPACK})
    weft_is_dlpack_1(${folder} found)
    if(found)
      target_include_directories(weft_dlpack_header SYSTEM INTERFACE ${folder})
      return()
    elseif(named)
      message(FATAL_ERROR "WEFT_DLPACK_HEADERS: ${named} has no dlpack/dlpack.h of version 1.")
    endif()
  endforeach()
  weft_fetch_dlpack(${fetched})
  target_include_directories(weft_dlpack_header SYSTEM INTERFACE ${fetched})
endfunction()

add_library(weft_dlpack_header INTERFACE)
weft_find_dlpack()

# Defines weft_onnx_schema: the C code that protoc-c generates from ONNX's official schema.
#
# The schema comes from the onnx package, through pip, so the user's index settings hold. For a
# build without a network, WEFT_ONNX_PROTO names a local copy.

include(${CMAKE_CURRENT_LIST_DIR}/FetchFromWheel.cmake)

set(onnx_version 1.22.0)
set(onnx_schema_sha256 f5996bda8d5c46d29e9ea5dd5f56465dfa7e98c22cb31529ebcbce7cbe9bbaba)
set(onnx_schema_folder ${PROJECT_BINARY_DIR}/onnx-schema)
set(onnx_schema ${onnx_schema_folder}/onnx-ml.proto)

set(WEFT_ONNX_PROTO "" CACHE FILEPATH "A local copy of onnx-ml.proto from onnx ${onnx_version}")

function(onnx_schema_is_current file result)
  set(sha256 "")
  if(EXISTS ${file})
    file(SHA256 ${file} sha256)
  endif()
  string(COMPARE EQUAL "${sha256}" ${onnx_schema_sha256} equal)
  set(${result} ${equal} PARENT_SCOPE)
endfunction()

function(onnx_schema_install file)
  onnx_schema_is_current(${file} current)
  if(NOT current)
    message(FATAL_ERROR "${file} is missing, or is not the onnx-ml.proto of onnx ${onnx_version} "
                        "(SHA-256 ${onnx_schema_sha256}).")
  endif()
  file(READ ${file} schema)
  file(WRITE ${onnx_schema} "${schema}")
endfunction()

function(onnx_schema_download)
  set(scratch ${onnx_schema_folder}/download)
  weft_fetch_from_wheel(onnx ${onnx_version} onnx/onnx-ml.proto ${scratch}
                        "set WEFT_ONNX_PROTO to a copy of that file")
  onnx_schema_install(${scratch}/onnx/onnx-ml.proto)
  file(REMOVE_RECURSE ${scratch})
endfunction()

onnx_schema_is_current(${onnx_schema} have_schema)
if(NOT have_schema)
  if(WEFT_ONNX_PROTO)
    onnx_schema_install(${WEFT_ONNX_PROTO})
  elseif(NOT "$ENV{WEFT_ONNX_PROTO}" STREQUAL "")
    onnx_schema_install($ENV{WEFT_ONNX_PROTO})
  else()
    onnx_schema_download()
  endif()
endif()

pkg_check_modules(PROTOBUF_C IMPORTED_TARGET GLOBAL libprotobuf-c)
find_program(WEFT_PROTOC_C protoc-c)
if(NOT PROTOBUF_C_FOUND OR NOT WEFT_PROTOC_C)
  message(FATAL_ERROR "weft needs protobuf-c and its compiler "
                      "(Debian and Ubuntu: libprotobuf-c-dev protobuf-c-compiler).")
endif()

# Generating at configure time lets linters read the header before anything is built.
set(onnx_schema_code ${onnx_schema_folder}/onnx-ml.pb-c.c)
if(${onnx_schema} IS_NEWER_THAN ${onnx_schema_code})
  execute_process(COMMAND ${WEFT_PROTOC_C} --c_out=. onnx-ml.proto
                  WORKING_DIRECTORY ${onnx_schema_folder} COMMAND_ERROR_IS_FATAL ANY)
endif()

add_library(weft_onnx_schema STATIC ${onnx_schema_code})
target_include_directories(weft_onnx_schema SYSTEM PUBLIC ${onnx_schema_folder})
target_link_libraries(weft_onnx_schema PUBLIC PkgConfig::PROTOBUF_C)

include(${PROJECT_SOURCE_DIR}/cmake/DlpackHeader.cmake)

weft_part(api *.c)
target_link_libraries(weft_api PUBLIC weft_onnx weft_passes weft_executor weft_kernels weft_graph
                                      weft_dlpack_header)
target_include_directories(weft_api INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(weft_api PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

# Both libraries are made of one object in which only weft_* is global. Otherwise the static one
# would clash with a program's own graph_create or error_set.
set(parts weft_api weft_onnx weft_onnx_schema weft_passes weft_executor weft_kernels weft_graph)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)
set(object ${CMAKE_CURRENT_BINARY_DIR}/weft.o)
add_custom_command(
  OUTPUT ${object}
  COMMAND ${CMAKE_LINKER} -r -o ${object} --whole-archive ${archives}
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=weft_* ${object}
  DEPENDS ${parts}
  VERBATIM)
add_custom_target(weft_object DEPENDS ${object})

add_library(weft STATIC ${object})
add_library(weft_shared SHARED ${object})
set_target_properties(weft_shared PROPERTIES OUTPUT_NAME weft VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR})
foreach(library weft weft_shared)
  add_dependencies(${library} weft_object)
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(${library} PRIVATE $<BUILD_INTERFACE:PkgConfig::PROTOBUF_C>
                                           $<BUILD_INTERFACE:Threads::Threads> ${CMAKE_DL_LIBS} m)
  weft_public_header(${library} weft.h)
endforeach()

# The names that an installed weft has too.
add_library(weft::static ALIAS weft)
add_library(weft::shared ALIAS weft_shared)
if(BUILD_SHARED_LIBS)
  add_library(weft::weft ALIAS weft_shared)
else()
  add_library(weft::weft ALIAS weft)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
set(parts weft_onnx weft_passes weft_executor weft_kernels weft_graph Threads::Threads)

add_library(weft_api OBJECT ${sources})
target_link_libraries(weft_api PRIVATE ${parts})
target_compile_definitions(weft_api PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

add_library(weft STATIC $<TARGET_OBJECTS:weft_api>)
add_library(weft_shared SHARED $<TARGET_OBJECTS:weft_api>)
set_target_properties(weft_shared PROPERTIES OUTPUT_NAME weft VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR})
foreach(library weft weft_shared)
  target_link_libraries(${library} PRIVATE ${parts})
  target_include_directories(${library} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

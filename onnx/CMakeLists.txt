include(${PROJECT_SOURCE_DIR}/cmake/OnnxSchema.cmake)

weft_part(onnx *.c ops/*.c)
target_link_libraries(weft_onnx PUBLIC weft_graph PRIVATE weft_onnx_schema)

# A lowering only calls the builder, so nothing is gained by inlining.
file(GLOB lowerings ops/*.c)
set_source_files_properties(${lowerings} PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-Os>)

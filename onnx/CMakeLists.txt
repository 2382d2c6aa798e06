include(${PROJECT_SOURCE_DIR}/cmake/OnnxSchema.cmake)

weft_part(onnx *.c ops/*.c)
target_link_libraries(weft_onnx PUBLIC weft_graph PRIVATE weft_onnx_schema)
weft_keep_small(onnx)

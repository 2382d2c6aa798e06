set(WEFT_ONNX_TEST_DATA "" CACHE PATH "The folder onnx/backend/test/data/node of onnx 1.22.0")

add_executable(node_tests main.c compare.c values.c)
target_include_directories(node_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(node_tests PRIVATE weft m)

function(add_node_tests name devices)
  add_test(NAME ${name} COMMAND node_tests ${CMAKE_CURRENT_SOURCE_DIR}/expected_failures.txt
                                ${devices} ${WEFT_ONNX_TEST_DATA})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_node_tests(onnx_nodes_one_device cpu)
add_node_tests(onnx_nodes_two_devices cpu:0,cpu:1)
if(NOT WEFT_ONNX_TEST_DATA)
  message(STATUS "ONNX's node tests will be skipped: WEFT_ONNX_TEST_DATA is not set")
endif()

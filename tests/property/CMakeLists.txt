file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(random_graphs ${sources})
target_link_libraries(random_graphs PRIVATE test_support m)

add_test(NAME random_graphs COMMAND random_graphs)

# This one races on purpose.
if(NOT WEFT_SANITIZE MATCHES thread)
  add_test(NAME random_graphs_notice_a_dropped_wait COMMAND random_graphs --drop-waits)
endif()

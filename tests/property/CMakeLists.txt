file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(random_graphs ${sources})
target_link_libraries(random_graphs PRIVATE test_support m)

if(WEFT_SANITIZE MATCHES thread)
  # TSan is slow, and the other test races on purpose.
  add_test(NAME random_graphs COMMAND random_graphs 250)
else()
  add_test(NAME random_graphs COMMAND random_graphs)
  add_test(NAME random_graphs_notice_a_dropped_wait COMMAND random_graphs --drop-waits)
endif()

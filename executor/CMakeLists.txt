weft_part(executor *.c)
target_link_libraries(weft_executor PUBLIC weft_graph)

weft_part(passes *.c)
target_link_libraries(weft_passes PUBLIC weft_graph)
weft_keep_small(passes)

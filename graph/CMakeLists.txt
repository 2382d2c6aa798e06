weft_part(graph *.c ops/*.c)
target_link_libraries(weft_graph PUBLIC m)

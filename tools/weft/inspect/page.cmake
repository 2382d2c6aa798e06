# Compiles the sources of the page into the command.

set(page ${CMAKE_CURRENT_LIST_DIR}/page)
set(embed ${CMAKE_CURRENT_LIST_DIR}/embed.cmake)
set(markup ${page}/page.html)
set(style ${page}/page.css)
# They become one script, in this order.
set(scripts format stages changes profile colours graph_view minimap panel search timeline main)
list(TRANSFORM scripts REPLACE ".+" "${page}/\\0.js")

add_custom_command(
  OUTPUT page_sources.c
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=page_sources.c -DMARKUP=${markup} -DSTYLE=${style}
          "-DSCRIPT=${scripts}" -P ${embed}
  DEPENDS ${embed} ${markup} ${style} ${scripts}
  VERBATIM)
target_sources(weft_command PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_sources.c)

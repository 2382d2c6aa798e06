# What `weft inspect` writes, with the page's sources compiled in.

set(page ${CMAKE_CURRENT_SOURCE_DIR}/page)
set(markup ${page}/page.html)
set(style ${page}/page.css)
# They become one script, in this order.
set(scripts format stages changes profile colours graph_view minimap panel search timeline main)
list(TRANSFORM scripts REPLACE ".+" "${page}/\\0.js")

add_custom_command(
  OUTPUT page_sources.c
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=page_sources.c -DMARKUP=${markup} -DSTYLE=${style}
          "-DSCRIPT=${scripts}" -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${markup} ${style} ${scripts}
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(weft_inspect OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/page_sources.c)
target_include_directories(weft_inspect PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weft_inspect PRIVATE weft PkgConfig::COMMAND_LIBRARIES)

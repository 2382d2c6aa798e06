# A script that writes the C file OUTPUT, with the arrays that page.h declares. MARKUP, STYLE and
# SCRIPT each list the files whose texts are joined for one of them.

set(arrays "")
foreach(part MARKUP STYLE SCRIPT)
  string(APPEND arrays "const unsigned char PAGE_${part}[] = {")
  foreach(file ${${part}})
    file(READ ${file} digits HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
    string(APPEND arrays "${bytes}\n")
  endforeach()
  string(APPEND arrays "0};\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"tools/weft/inspect/page.h\"\n\n${arrays}")

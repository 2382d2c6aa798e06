/* The self-contained page. Its markup, style and script are the files in page/. */
#ifndef WEFT_TOOLS_INSPECT_PAGE_H
#define WEFT_TOOLS_INSPECT_PAGE_H

#include "tools/weft/inspect/description.h"
#include "tools/weft/output_file.h"

/* All is borrowed. */
typedef struct {
    const json_t *model;  /* as --json prints it, and so also the first stage */
    const json_t *stages; /* the descriptions of the others */
    const json_t *trace;  /* of a run, or null */
    const char *first;    /* the stage to open with, or null for the page's choice */
} PageContents;

bool write_page(OutputFile *file, const PageContents *contents);

/* Made from page/ by embed.cmake. */
extern const unsigned char PAGE_MARKUP[], PAGE_STYLE[], PAGE_SCRIPT[];

#endif

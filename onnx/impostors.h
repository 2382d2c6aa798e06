/* Tells what a file is that was given in place of a model, a tensor or external data. */
#ifndef WEFT_ONNX_IMPOSTORS_H
#define WEFT_ONNX_IMPOSTORS_H

#include "onnx/files.h"

/* Sets the error to "expected WHAT, found ..." and returns false. `otherwise` describes a file that
 * is of no known kind. */
bool fail_as_impostor(Bytes file, const char *what, const char *otherwise, Error *error);

/* Whether the file is a Git LFS pointer or a web page, as a failed download leaves them. Raw
 * numbers do not begin like those. */
bool is_failed_download(Bytes file);

#endif

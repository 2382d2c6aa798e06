/* Arrays of a kindred type for an input: NumPy makes float64 and int64 unless it is told otherwise.
 */
#ifndef WEFT_TOOLS_CONVERSION_H
#define WEFT_TOOLS_CONVERSION_H

#include <stdbool.h>
#include <weft.h>

/* int32 or int64. */
bool is_index_type(weft_type type);

/* `wanted` if both are floating-point or both are index types; else `given`. A narrow integer also
 * takes any other, and every narrow type takes uint8 as its codes. */
weft_type converted_type(weft_type given, weft_type wanted);

/* Replaces the tensor by one of that type, which is the caller's even after a failure. Floats are
 * rounded. A number beyond the type's range is an error about `label`. */
bool convert_tensor(const char *label, weft_type type, weft_tensor **tensor);

#endif

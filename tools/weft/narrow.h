/* The types that NumPy lacks and that take one byte: the 8-bit floats, and those of fewer bits. */
#ifndef WEFT_TOOLS_NARROW_H
#define WEFT_TOOLS_NARROW_H

#include <stdbool.h>
#include <weft.h>

bool is_narrow(weft_type type);

/* The one of float32, int8 and uint8 that holds a narrow type's values; else the type itself. */
weft_type carrier_of(weft_type type);

/* The rest are for narrow types only. */
bool is_narrow_code(weft_type type, uint8_t code);
double narrow_value(weft_type type, uint8_t code);

/* Of the nearest value; ties go to the even code. What lies outside the range gives infinity or NaN
 * if the type has one, and else saturates. */
uint8_t narrow_code(weft_type type, double value);

#endif

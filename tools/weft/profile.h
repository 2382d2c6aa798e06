/* The profile of weft bench, as tables or as JSON. */
#ifndef WEFT_TOOLS_PROFILE_H
#define WEFT_TOOLS_PROFILE_H

#include <jansson.h>
#include <stdbool.h>
#include <weft.h>

/* Unless `all`, the quickest nodes of a long list share one line. */
void print_profile(const weft_report *profile, bool all);

/* A new object. */
json_t *profile_as_json(const weft_report *profile);

#endif

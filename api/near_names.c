#include "api/near_names.h"

#include "graph/memory.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

/* Of a longer name only the end counts, which is where exporters' paths differ. */
enum { LONGEST_COMPARED = 127 };

static const char *compared_part(const char *name) {
    size_t length = strlen(name);
    return length > LONGEST_COMPARED ? name + length - LONGEST_COMPARED : name;
}

/* The fewest insertions, deletions and replacements that turn one into the other, whatever the
 * case. */
static int count_edits(const char *a, const char *b) {
    int length = (int)strlen(b), row[LONGEST_COMPARED + 1];
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            bool differs = tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]);
            int best = (int)min_int(diagonal + differs, min_int(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

/* A name that contains the wanted one ranks between one slip and two, and the shortest first. */
static double distance_to(const char *wanted, const char *name) {
    int edits = count_edits(compared_part(wanted), compared_part(name));
    if (edits > 1 && *wanted && strcasestr(name, wanted))
        return 2 - 1.0 / edits;
    int length = (int)strlen(compared_part(wanted));
    return edits <= (length + 2) / 3 ? edits : INFINITY;
}

void near_names_consider(NearNames *near, const char *name) {
    double distance = distance_to(near->wanted, name);
    bool is_full = near->count == MOST_NEAR_NAMES;
    if (isinf(distance) || (is_full && distance >= near->distances[MOST_NEAR_NAMES - 1]))
        return;
    int place = is_full ? MOST_NEAR_NAMES - 1 : near->count++;
    for (; place > 0 && near->distances[place - 1] > distance; place--) {
        near->names[place] = near->names[place - 1];
        near->distances[place] = near->distances[place - 1];
    }
    near->names[place] = name;
    near->distances[place] = distance;
}

void near_names_write(const NearNames *near, Text *text) {
    for (int i = 0; i < near->count; i++) {
        if (i > 0)
            text_append(text, i + 1 < near->count ? ", " : " or ");
        text_format(text, "\"%s\"", near->names[i]);
    }
}

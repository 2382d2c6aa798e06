/* Reads the limits that control groups, of either version, put on the process. */
#ifndef WEFT_KERNELS_CPU_CGROUP_H
#define WEFT_KERNELS_CPU_CGROUP_H

#include <stdint.h>

/* The limit that one group's folder sets, or 0 for none. `version` is 1 or 2. */
typedef int64_t GroupLimit(const char *folder, int version);

/* The tightest limit of the process's group and its ancestors; 0 if there is none. `membership`
 * names a file like /proc/self/cgroup, and `root` a folder like /sys/fs/cgroup. */
int64_t cgroup_limit(const char *membership, const char *root, const char *controller,
                     GroupLimit *limit);

/* From the first line of the file that begins with `label`: the number at `position` among the
 * words that follow. 0 if there is no such line or the word is no number, as "max" is. */
int64_t read_file_number(const char *folder, const char *name, const char *label, int position);

/* The smaller of two limits, of which 0 means none. */
static inline int64_t tighter(int64_t a, int64_t b) {
    return a == 0 || (b != 0 && b < a) ? b : a;
}

#endif

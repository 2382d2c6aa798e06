/* How much memory the process may still take. */
#ifndef WEFT_KERNELS_CPU_RAM_H
#define WEFT_KERNELS_CPU_RAM_H

#include <stddef.h>
#include <stdint.h>

/* What the system has available, within what the process's cgroups leave. Cached files count as
 * free, since they give way. */
size_t cpu_available_memory(void);

/* The least room that a cgroup leaves, or 0 if none has a limit. The arguments are those of
 * cgroup_limit. */
int64_t cgroup_free_memory(const char *membership, const char *root);

#endif

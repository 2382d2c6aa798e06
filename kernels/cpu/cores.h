/* How many cores the process may use. */
#ifndef WEFT_KERNELS_CPU_CORES_H
#define WEFT_KERNELS_CPU_CORES_H

/* The tightest CPU quota of the process's cgroup and its ancestors, in cores rounded up; 0 if there
 * is none. `membership` names a file like /proc/self/cgroup, and `root` a folder like
 * /sys/fs/cgroup. Both versions of cgroups are understood. */
int cgroup_core_limit(const char *membership, const char *root);

#endif

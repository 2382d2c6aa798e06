#include "kernels/cpu/cores.h"

#include "graph/memory.h"
#include "kernels/backend.h"
#include "kernels/cpu/cgroup.h"

#include <limits.h>
#include <sched.h>
#include <unistd.h>

/* Where each version of cgroups keeps the two numbers. */
static const struct {
    const char *quota_file, *period_file;
    int period_position; /* among the words of its file */
} files[] = {
    [1] = {"cpu.cfs_quota_us", "cpu.cfs_period_us", 0},
    [2] = {"cpu.max", "cpu.max", 1},
};

static int64_t cores_of_group(const char *folder, int version) {
    int64_t quota = read_file_number(folder, files[version].quota_file, "", 0);
    int64_t period =
        read_file_number(folder, files[version].period_file, "", files[version].period_position);
    return quota > 0 && period > 0 ? min_int((quota - 1) / period + 1, INT_MAX) : 0;
}

int cgroup_core_limit(const char *membership, const char *root) {
    return (int)cgroup_limit(membership, root, "cpu", cores_of_group);
}

static int affinity_cores(void) {
    enum { MOST_CORES = 8192 };
    cpu_set_t sets[MOST_CORES / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof sets, sets) == 0)
        return CPU_COUNT_S(sizeof sets, sets);
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
}

int cpu_available_threads(void) {
    int quota = cgroup_core_limit("/proc/self/cgroup", "/sys/fs/cgroup");
    return (int)tighter(max_int(affinity_cores(), 1), quota);
}

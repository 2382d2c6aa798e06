#include "kernels/cpu/ram.h"

#include "graph/memory.h"
#include "kernels/cpu/cgroup.h"

/* By version of cgroups. The last two are lines of memory.stat. */
static const struct {
    const char *limit, *usage, *active_files, *inactive_files;
} names[] = {
    [1] = {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file ",
           "total_inactive_file "},
    [2] = {"memory.max", "memory.current", "active_file ", "inactive_file "},
};

static int64_t room_in_group(const char *folder, int version) {
    int64_t limit = read_file_number(folder, names[version].limit, "", 0);
    if (limit <= 0)
        return 0;
    int64_t used = read_file_number(folder, names[version].usage, "", 0) -
                   read_file_number(folder, "memory.stat", names[version].active_files, 0) -
                   read_file_number(folder, "memory.stat", names[version].inactive_files, 0);
    return max_int(limit - max_int(used, 0), 1);
}

int64_t cgroup_free_memory(const char *membership, const char *root) {
    return cgroup_limit(membership, root, "memory", room_in_group);
}

size_t cpu_available_memory(void) {
    int64_t bytes = tighter(read_file_number("/proc", "meminfo", "MemAvailable:", 0) * 1024,
                            cgroup_free_memory("/proc/self/cgroup", "/sys/fs/cgroup"));
    return bytes > 0 ? (size_t)bytes : SIZE_MAX / 4;
}

#include "kernels/cpu/cores.h"

#include "graph/memory.h"
#include "kernels/backend.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Where each version of cgroups keeps the two numbers. */
typedef struct {
    const char *quota_file, *period_file;
    int period_position; /* among the words of its file */
} QuotaFiles;

static const QuotaFiles version_1 = {"cpu.cfs_quota_us", "cpu.cfs_period_us", 0};
static const QuotaFiles version_2 = {"cpu.max", "cpu.max", 1};

/* 0 if the file is missing or the word is no number, as "max" is. */
static int64_t read_number(const char *folder, const char *name, int position) {
    char path[PATH_MAX], line[128];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return 0;
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *next = fgets(line, sizeof line, file);
    (void)fclose(file);
    int64_t number = 0;
    for (int i = 0; next && i <= position; i++)
        number = strtoll(next, &next, 10);
    return number;
}

/* The smaller of two limits, of which 0 means none. */
static int tighter(int a, int b) {
    return a == 0 || (b != 0 && b < a) ? b : a;
}

static int folder_limit(const char *folder, const QuotaFiles *files) {
    int64_t quota = read_number(folder, files->quota_file, 0);
    int64_t period = read_number(folder, files->period_file, files->period_position);
    if (quota <= 0 || period <= 0)
        return 0;
    return (int)min_int((quota - 1) / period + 1, INT_MAX);
}

/* A container often sees only its own group, mounted at the top, so missing folders are normal. */
static int path_limit(const char *root, const char *hierarchy, const char *group,
                      const QuotaFiles *files) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s/%s%s", root, hierarchy, group) >= (int)sizeof folder)
        return 0;
    char *top = folder + strlen(folder) - strlen(group);
    int limit = folder_limit(folder, files);
    for (char *slash = strrchr(top, '/'); slash; slash = strrchr(top, '/')) {
        *slash = '\0';
        limit = tighter(limit, folder_limit(folder, files));
    }
    return limit;
}

static bool lists_cpu(const char *controllers) {
    while (*controllers) {
        size_t length = strcspn(controllers, ",");
        if (length == strlen("cpu") && strncmp(controllers, "cpu", length) == 0)
            return true;
        controllers += length + (controllers[length] == ',');
    }
    return false;
}

/* A line is "number:controllers:path"; version 2 lists no controllers. */
static int line_limit(char *line, const char *root) {
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':');
    char *group = controllers ? strchr(controllers + 1, ':') : NULL;
    if (!group)
        return 0;
    controllers++;
    *group++ = '\0';
    if (controllers[0] == '\0')
        return path_limit(root, "", group, &version_2);
    if (!lists_cpu(controllers))
        return 0;
    return tighter(path_limit(root, controllers, group, &version_1),
                   path_limit(root, "cpu", group, &version_1));
}

int cgroup_core_limit(const char *membership, const char *root) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return 0;
    int limit = 0;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file))
        limit = tighter(limit, line_limit(line, root));
    (void)fclose(file);
    return limit;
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
    return tighter((int)max_int(affinity_cores(), 1), quota);
}

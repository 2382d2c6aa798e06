/* CPU quotas and memory limits, read from made-up cgroup trees. */
#include "kernels/cpu/cores.h"

#include "kernels/backend.h"
#include "kernels/cpu/ram.h"

#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

typedef struct {
    const char *name, *membership;
    int limit;
    const char *files[4][2]; /* path and content */
} Tree;

static const Tree trees[] = {
    {"no files", "0::/a/b\n", 0},
    {"unlimited", "0::/\n", 0, {{"cpu.max", "max 100000\n"}}},
    {"rounded up", "0::/\n", 3, {{"cpu.max", "250000 100000\n"}}},
    {"under one core", "0::/\n", 1, {{"cpu.max", "1000 100000\n"}}},
    {"a tighter ancestor",
     "0::/a/b/c\n",
     2,
     {{"a/b/c/cpu.max", "max 100000\n"},
      {"a/b/cpu.max", "800000 100000\n"},
      {"a/cpu.max", "100000 50000\n"},
      {"other/cpu.max", "1 100000\n"}}},
    {"only the own group is mounted", "0::/docker/1f:2e\n", 4, {{"cpu.max", "400000 100000\n"}}},
    {"version 1",
     "5:memory:/x\n4:cpu,cpuacct:/job\n0::/\n",
     6,
     {{"cpu,cpuacct/job/cpu.cfs_quota_us", "600000\n"},
      {"cpu,cpuacct/job/cpu.cfs_period_us", "100000\n"},
      {"cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
      {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}},
    {"version 1 under its short name",
     "4:cpuacct,cpu:/job\n",
     2,
     {{"cpu/cpu.cfs_quota_us", "200000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {"cpuset is another controller",
     "3:cpuset:/job\n",
     0,
     {{"cpu/job/cpu.cfs_quota_us", "200000\n"}, {"cpu/job/cpu.cfs_period_us", "100000\n"}}},
    {"nonsense", "words\n1:\n0::/\n", 0, {{"cpu.max", "100000 0\n"}}},
};

static const Tree memory_trees[] = {
    {"unlimited", "0::/\n", 0, {{"memory.max", "max\n"}, {"memory.current", "500\n"}}},
    {"cached files give way",
     "0::/\n",
     900,
     {{"memory.max", "1000\n"},
      {"memory.current", "600\n"},
      {"memory.stat", "file 550\ninactive_file 300\nactive_file 200\n"}}},
    {"a fuller ancestor",
     "0::/a/b\n",
     100,
     {{"a/b/memory.max", "1000\n"}, {"a/memory.max", "5000\n"}, {"a/memory.current", "4900\n"}}},
    {"over the limit", "0::/\n", 1, {{"memory.max", "1000\n"}, {"memory.current", "1200\n"}}},
    {"version 1",
     "5:memory:/job\n4:cpu:/job\n",
     700,
     {{"memory/job/memory.limit_in_bytes", "1000\n"},
      {"memory/job/memory.usage_in_bytes", "400\n"},
      {"memory/job/memory.stat", "inactive_file 7\ntotal_inactive_file 100\n"}}},
};

static void write_file(const char *root, const char *name, const char *content) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = strchr(path + strlen(root), '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(content, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status;
    (void)kind;
    (void)walk;
    return remove(path);
}

static void check_trees(const Tree *list, int count, bool of_memory) {
    for (const Tree *tree = list; tree < list + count; tree++) {
        char root[] = "cgroups-XXXXXX", membership[64];
        assert_non_null(mkdtemp(root));
        snprintf(membership, sizeof membership, "%s/membership", root);
        write_file(root, "membership", tree->membership);
        for (int i = 0; i < COUNT_OF(tree->files) && tree->files[i][0]; i++)
            write_file(root, tree->files[i][0], tree->files[i][1]);
        int limit = of_memory ? (int)cgroup_free_memory(membership, root)
                              : cgroup_core_limit(membership, root);
        nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        if (limit != tree->limit)
            fail_msg("%s: %d instead of %d", tree->name, limit, tree->limit);
    }
}

static void the_tightest_quota_on_the_path_counts(void **state) {
    (void)state;
    check_trees(trees, COUNT_OF(trees), false);
}

static void the_least_free_memory_on_the_path_counts(void **state) {
    (void)state;
    check_trees(memory_trees, COUNT_OF(memory_trees), true);
}

static void the_affinity_mask_counts(void **state) {
    (void)state;
    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    assert_in_range(cpu_available_threads(), 1, CPU_COUNT(&all));
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(cpu_available_threads(), 1);
    sched_setaffinity(0, sizeof all, &all);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_quota_on_the_path_counts),
        cmocka_unit_test(the_least_free_memory_on_the_path_counts),
        cmocka_unit_test(the_affinity_mask_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

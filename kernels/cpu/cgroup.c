#include "kernels/cpu/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *root, *controller;
    GroupLimit *limit;
} Query;

int64_t read_file_number(const char *folder, const char *name, const char *label, int position) {
    char path[PATH_MAX], line[128];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return 0;
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *next = NULL;
    while (!next && fgets(line, sizeof line, file))
        next = strncmp(line, label, strlen(label)) == 0 ? line + strlen(label) : NULL;
    (void)fclose(file);
    int64_t number = 0;
    for (int i = 0; next && i <= position; i++)
        number = strtoll(next, &next, 10);
    return number;
}

/* A container often sees only its own group, mounted at the top, so missing folders are normal. */
static int64_t path_limit(const Query *query, const char *hierarchy, const char *group,
                          int version) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s/%s%s", query->root, hierarchy, group) >=
        (int)sizeof folder)
        return 0;
    char *top = folder + strlen(folder) - strlen(group);
    int64_t limit = query->limit(folder, version);
    for (char *slash = strrchr(top, '/'); slash; slash = strrchr(top, '/')) {
        *slash = '\0';
        limit = tighter(limit, query->limit(folder, version));
    }
    return limit;
}

static bool lists(const char *controllers, const char *wanted) {
    while (*controllers) {
        size_t length = strcspn(controllers, ",");
        if (length == strlen(wanted) && strncmp(controllers, wanted, length) == 0)
            return true;
        controllers += length + (controllers[length] == ',');
    }
    return false;
}

/* A line is "number:controllers:path"; version 2 lists no controllers. */
static int64_t line_limit(const Query *query, char *line) {
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':');
    char *group = controllers ? strchr(controllers + 1, ':') : NULL;
    if (!group)
        return 0;
    controllers++;
    *group++ = '\0';
    if (controllers[0] == '\0')
        return path_limit(query, "", group, 2);
    if (!lists(controllers, query->controller))
        return 0;
    return tighter(path_limit(query, controllers, group, 1),
                   path_limit(query, query->controller, group, 1));
}

int64_t cgroup_limit(const char *membership, const char *root, const char *controller,
                     GroupLimit *limit) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return 0;
    Query query = {root, controller, limit};
    int64_t tightest = 0;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file))
        tightest = tighter(tightest, line_limit(&query, line));
    (void)fclose(file);
    return tightest;
}

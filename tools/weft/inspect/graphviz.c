#include "tools/weft/inspect/graphviz.h"

#include "tools/weft/memory.h"
#include "tools/weft/message.h"

#include <errno.h>
#include <sched.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_PROCESSES = 16, STREAM_COUNT = 3 };

/* A run of dot. Its standard streams are files in memory, so that neither side waits for the other.
 */
typedef struct {
    pid_t id; /* 0 unless it is running */
    int files[STREAM_COUNT];
} Process;

static bool write_all(int file, const char *text) {
    for (size_t done = 0, length = strlen(text); done < length;) {
        ssize_t written = pwrite(file, text + done, length - done, (off_t)done);
        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

static char *read_all(int file) {
    struct stat status;
    size_t size = fstat(file, &status) == 0 ? (size_t)status.st_size : 0;
    char *text = allocate(size + 1, 1);
    if (pread(file, text, size, 0) < 0)
        *text = '\0';
    return text;
}

static void close_files(const Process *process) {
    for (int i = 0; i < STREAM_COUNT; i++)
        if (process->files[i] >= 0)
            close(process->files[i]);
}

/* Gives 0, or the number of the error. */
static int spawn_dot(Process *process) {
    posix_spawn_file_actions_t actions;
    int problem = posix_spawn_file_actions_init(&actions);
    if (problem)
        return problem;
    for (int i = 0; !problem && i < STREAM_COUNT; i++)
        problem = posix_spawn_file_actions_adddup2(&actions, process->files[i], i);
    char *words[] = {"dot", "-Tplain", NULL};
    if (!problem)
        problem = posix_spawnp(&process->id, words[0], &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

static bool start(Process *process, const char *graph) {
    bool opened = true;
    for (int i = 0; i < STREAM_COUNT; i++) {
        process->files[i] = memfd_create("dot", MFD_CLOEXEC);
        opened = opened && process->files[i] >= 0;
    }
    int problem =
        opened && write_all(process->files[STDIN_FILENO], graph) ? spawn_dot(process) : errno;
    if (!problem)
        return true;
    process->id = 0;
    close_files(process);
    if (problem == ENOENT)
        return fail("--html needs Graphviz, but its program 'dot' is not on the PATH; install the "
                    "package graphviz");
    return fail("cannot run Graphviz's program 'dot': %s", strerror(problem));
}

/* Gives the layout, or null. Only a failure that `speaks` is reported. */
static char *finish(Process *process, bool speaks) {
    int status = 0;
    while (waitpid(process->id, &status, 0) < 0 && errno == EINTR)
        continue;
    process->id = 0;
    char *layout = read_all(process->files[STDOUT_FILENO]);
    char *complaint = read_all(process->files[STDERR_FILENO]);
    close_files(process);
    /* dot also exits with 1 where it has merely drawn an edge badly. */
    bool is_whole = strncmp(layout, "graph ", strlen("graph ")) == 0 && strstr(layout, "\nstop");
    if (!is_whole && speaks)
        report(STATUS_FAILED, "Graphviz's program 'dot' gave no layout: %.*s",
               *complaint ? (int)strcspn(complaint, "\n") : -1,
               *complaint            ? complaint
               : WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                     : "it did not say why");
    free(complaint);
    if (is_whole)
        return layout;
    free(layout);
    return NULL;
}

bool graphviz_check(void) {
    Process process;
    char *layout = start(&process, "digraph {}") ? finish(&process, true) : NULL;
    bool works = layout != NULL;
    free(layout);
    return works;
}

size_t layouts_add(Layouts *layouts, char *graph) {
    for (size_t i = 0; i < layouts->count; i++)
        if (strcmp(layouts->graphs[i], graph) == 0) {
            free(graph);
            return i;
        }
    layouts->graphs = reallocate((void *)layouts->graphs, layouts->count + 1, sizeof(char *));
    layouts->graphs[layouts->count] = graph;
    return layouts->count++;
}

static size_t process_limit(void) {
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return count < MOST_PROCESSES ? (size_t)count : MOST_PROCESSES;
}

bool layouts_compute(Layouts *layouts) {
    layouts->layouts = allocate(layouts->count + 1, sizeof(char *));
    Process processes[MOST_PROCESSES] = {0};
    size_t limit = process_limit();
    bool ok = true;
    for (size_t i = 0; i < layouts->count + limit; i++) {
        Process *process = &processes[i % limit];
        if (process->id) {
            layouts->layouts[i - limit] = finish(process, ok);
            ok = ok && layouts->layouts[i - limit];
        }
        if (ok && i < layouts->count)
            ok = start(process, layouts->graphs[i]);
    }
    return ok;
}

void layouts_free(Layouts *layouts) {
    for (size_t i = 0; i < layouts->count; i++) {
        free(layouts->graphs[i]);
        free(layouts->layouts ? layouts->layouts[i] : NULL);
    }
    free((void *)layouts->graphs);
    free((void *)layouts->layouts);
}

#include "onnx/new_file.h"

#include "graph/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_ATTEMPTS = 1000, ANYONE_MAY_WRITE = 0666, PERMISSIONS = 0777 };

static bool fail_writing(const NewFile *file, Error *error) {
    char words[128];
    return FAIL(error, errno == ENOMEM ? STATUS_NO_MEMORY : STATUS_FILE, "%s: cannot write it: %s",
                file->path, strerror_r(errno ? errno : EIO, words, sizeof words));
}

/* A writer locks its temporary file, so one without a lock is what a killed process has left. */
static bool is_held_by_another(int descriptor, const char *name) {
    struct stat opened, named;
    return (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
           fstat(descriptor, &opened) != 0 || lstat(name, &named) != 0 ||
           opened.st_ino != named.st_ino;
}

static void remove_if_stale(const char *name) {
    int descriptor = open(name, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0 && !is_held_by_another(descriptor, name))
        (void)unlink(name);
    close(descriptor);
}

/* mkstemp would ignore the umask. */
static int create_locked(const char *name) {
    remove_if_stale(name);
    int descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, ANYONE_MAY_WRITE);
    if (descriptor < 0 || !is_held_by_another(descriptor, name))
        return descriptor;
    close(descriptor);
    errno = EEXIST;
    return -1;
}

/* The name follows from the target's, so that the next writer meets what this one may leave. */
static int create_beside(NewFile *file) {
    const char *slash = strrchr(file->target, '/');
    int folder = slash ? (int)(slash + 1 - file->target) : 0;
    Hash hash = {0};
    hash_bytes(&hash, file->target + folder, strlen(file->target + folder));
    for (int attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
        char *name = NULL;
        if (asprintf(&name, "%.*s.weft-%016" PRIx64 "-%d", folder, file->target,
                     hash.low ^ hash.high, attempt) < 0)
            return -1;
        file->lock = create_locked(name);
        if (file->lock >= 0) {
            file->temporary = name;
            return fcntl(file->lock, F_DUPFD_CLOEXEC, 0);
        }
        int cause = errno;
        free(name);
        errno = cause;
        if (cause != EEXIST)
            break;
    }
    return -1;
}

bool new_file_open(NewFile *file, const char *path, Error *error) {
    *file = (NewFile){path, realpath(path, NULL)};
    if (!file->target && errno != ENOMEM)
        file->target = strdup(path);
    if (!file->target)
        return FAIL_MEMORY(error);
    struct stat old;
    bool exists = stat(path, &old) == 0;
    int descriptor =
        exists && !S_ISREG(old.st_mode) ? open(path, O_WRONLY | O_CLOEXEC) : create_beside(file);
    if (descriptor < 0)
        return fail_writing(file, error);
    if (exists && file->temporary)
        (void)fchmod(descriptor, old.st_mode & PERMISSIONS);
    file->stream = fdopen(descriptor, "wb");
    if (file->stream)
        return true;
    fail_writing(file, error);
    close(descriptor);
    return false;
}

bool new_file_close(NewFile *file, Error *error) {
    bool ok = (fflush(file->stream) == 0 && !ferror(file->stream) &&
               (!file->temporary || fsync(fileno(file->stream)) == 0)) ||
              fail_writing(file, error);
    bool closed = fclose(file->stream) == 0;
    file->stream = NULL;
    return ok && (closed || fail_writing(file, error));
}

bool new_file_put_in_place(NewFile *file, Error *error) {
    if (!file->temporary)
        return true;
    if (rename(file->temporary, file->target) != 0)
        return fail_writing(file, error);
    close(file->lock);
    free(file->temporary);
    file->temporary = NULL;
    return true;
}

void new_file_release(NewFile *file) {
    if (file->stream)
        (void)fclose(file->stream);
    if (file->temporary) {
        (void)unlink(file->temporary);
        close(file->lock);
    }
    free(file->temporary);
    free(file->target);
    *file = (NewFile){0};
}

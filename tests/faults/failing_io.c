/* Preloaded into a process, makes its Nth change to a file go wrong. For one thread at a time. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/uio.h>
#include <unistd.h>

enum manner { ONCE, FROM_THEN_ON, AFTER_TAKING_EFFECT, BY_DYING };

static long calls_to_go;
static enum manner manner;
static bool has_failed;

/* 0 disarms. Returns whether the previous setting made a call fail. */
bool fail_io(long nth, enum manner how) {
    bool result = has_failed;
    calls_to_go = nth, manner = how, has_failed = false;
    return result;
}

static bool is_due(void) {
    if (calls_to_go && --calls_to_go == 0) {
        if (manner == BY_DYING)
            raise(SIGKILL);
        return has_failed = true;
    }
    return has_failed && manner == FROM_THEN_ON;
}

#define INTERCEPT(type, name, parameters, arguments)                                               \
    type name parameters {                                                                         \
        type(*real) parameters = dlsym(RTLD_NEXT, #name);                                          \
        if (!is_due())                                                                             \
            return real arguments;                                                                 \
        if (manner == AFTER_TAKING_EFFECT)                                                         \
            real arguments;                                                                        \
        errno = manner == FROM_THEN_ON ? ENOSPC : EIO;                                             \
        return -1;                                                                                 \
    }

INTERCEPT(ssize_t, write, (int fd, const void *data, size_t size), (fd, data, size))
INTERCEPT(ssize_t, writev, (int fd, const struct iovec *v, int count), (fd, v, count))
INTERCEPT(ssize_t, pwrite, (int fd, const void *p, size_t size, off_t at), (fd, p, size, at))
INTERCEPT(ssize_t, pwrite64, (int fd, const void *p, size_t size, off64_t at), (fd, p, size, at))
INTERCEPT(int, fsync, (int fd), (fd))
INTERCEPT(int, fdatasync, (int fd), (fd))
INTERCEPT(int, ftruncate64, (int fd, off64_t size), (fd, size))
INTERCEPT(int, rename, (const char *from, const char *to), (from, to))

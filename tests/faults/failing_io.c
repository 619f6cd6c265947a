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

/* Told of each write at an offset, and of each sync. Its own changes to files never fail. */
typedef void observer(bool is_sync, int fd, long offset, long size, bool took_effect);
static observer *observe;
static bool is_observing;

void observe_io(observer *callback) {
    observe = callback;
}

static void report(bool is_sync, int fd, long offset, long size, bool took_effect) {
    if (observe && fd >= 0) {
        int before = errno;
        is_observing = true;
        observe(is_sync, fd, offset, size, took_effect);
        is_observing = false, errno = before;
    }
}

#define INTERCEPT(type, name, parameters, arguments, ...)                                          \
    type name parameters {                                                                         \
        type(*real) parameters = dlsym(RTLD_NEXT, #name);                                          \
        if (is_observing)                                                                          \
            return real arguments;                                                                 \
        bool fails = is_due(), takes_effect = !fails || manner == AFTER_TAKING_EFFECT;             \
        type result = takes_effect ? real arguments : -1;                                          \
        report(__VA_ARGS__, takes_effect);                                                         \
        if (fails)                                                                                 \
            errno = manner == FROM_THEN_ON ? ENOSPC : EIO;                                         \
        return fails ? -1 : result;                                                                \
    }
#define UNREPORTED false, -1, 0, 0

INTERCEPT(ssize_t, write, (int fd, const void *p, size_t size), (fd, p, size), UNREPORTED)
INTERCEPT(ssize_t, writev, (int fd, const struct iovec *v, int count), (fd, v, count), UNREPORTED)
INTERCEPT(ssize_t, pwrite, (int fd, const void *p, size_t size, off_t at), (fd, p, size, at), false,
          fd, at, size)
INTERCEPT(ssize_t, pwrite64, (int fd, const void *p, size_t size, off64_t at), (fd, p, size, at),
          false, fd, at, size)
INTERCEPT(int, fsync, (int fd), (fd), true, fd, 0, 0)
INTERCEPT(int, fdatasync, (int fd), (fd), true, fd, 0, 0)
INTERCEPT(int, ftruncate64, (int fd, off64_t size), (fd, size), UNREPORTED)
INTERCEPT(int, rename, (const char *from, const char *to), (from, to), UNREPORTED)

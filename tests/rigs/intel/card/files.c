/* Hooks on the C library, so that the cards' part of /dev and /sys is read from the folder XE_ROOT. */
#include "xe.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define MOVED(path) moved(path, (char[PATH_MAX]){0})

enum { DRM_MAJOR = 226, FIRST_RENDER_NODE = 128 };

static const char *const OURS[] = {
    "/dev/dri",     "/sys/class/drm",   "/sys/class/intel_pmt", "/sys/dev/char",
    "/sys/bus/pci", "/sys/devices/pci", "/sys/module/xe",
};

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

static const char *moved(const char *path, char *room) {
    for (size_t i = 0; path && i < COUNT(OURS); i++)
        if (starts_with(path, OURS[i]) && getenv("XE_ROOT")) {
            snprintf(room, PATH_MAX, "%s%s", getenv("XE_ROOT"), path);
            return room;
        }
    return path;
}

static bool is_node(int file) {
    return (unsigned)file < MAX_FILES && card_of[file];
}

static int minor_of(int node) {
    return FIRST_RENDER_NODE + (card_of[node] - cards);
}

/* A node's file holds its card's number and model. What the caller gets is the file of graphics memory. */
static int open_node(int file) {
    struct {
        uint32_t number;
        struct model model;
    } described;
    if (read(file, &described, sizeof described) != sizeof described) return file;
    REAL(close)(file);
    pthread_mutex_lock(&driver_lock);
    int node = fcntl(memory_file(), F_DUPFD_CLOEXEC, 0);
    if ((unsigned)node >= MAX_FILES || described.number >= MAX_CARDS) abort();
    card_of[node] = &cards[described.number];
    card_of[node]->model = described.model;
    pthread_mutex_unlock(&driver_lock);
    return node;
}

#define OPEN(name)                                                                   \
    int name(const char *path, int flags, ...) {                                     \
        va_list rest;                                                                \
        va_start(rest, flags);                                                       \
        int file = REAL(name)(MOVED(path), flags, va_arg(rest, int));                \
        va_end(rest);                                                                \
        return file >= 0 && starts_with(path, "/dev/dri/") ? open_node(file) : file; \
    }                                                                                \
    int __##name##_2(const char *path, int flags) {                                  \
        return name(path, flags);                                                    \
    }
OPEN(open)
OPEN(open64)

int close(int file) {
    if ((unsigned)file < MAX_FILES && (card_of[file] || exported[file])) {
        pthread_mutex_lock(&driver_lock);
        let_go(exported[file]);
        card_of[file] = NULL;
        exported[file] = NULL;
        pthread_mutex_unlock(&driver_lock);
    }
    return REAL(close)(file);
}

#define FSTAT(name, type)                                      \
    int name(int file, struct type *out) {                     \
        int status = REAL(name)(file, out);                    \
        if (is_node(file)) {                                   \
            out->st_mode = S_IFCHR | 0666;                     \
            out->st_rdev = makedev(DRM_MAJOR, minor_of(file)); \
        }                                                      \
        return status;                                         \
    }
FSTAT(fstat, stat)
FSTAT(fstat64, stat64)

#define BY_PATH(result, name, type)              \
    result name(const char *path, type second) { \
        return REAL(name)(MOVED(path), second);  \
    }
BY_PATH(int, access, int)
BY_PATH(int, stat, struct stat *)
BY_PATH(int, stat64, struct stat64 *)
BY_PATH(int, lstat, struct stat *)
BY_PATH(int, lstat64, struct stat64 *)
BY_PATH(FILE *, fopen, const char *)
BY_PATH(FILE *, fopen64, const char *)

int faccessat(int folder, const char *path, int mode, int flags) {
    return REAL(faccessat)(folder, MOVED(path), mode, flags);
}

DIR *opendir(const char *path) {
    return REAL(opendir)(MOVED(path));
}

ssize_t readlink(const char *path, char *out, size_t size) {
    int process, file; /* Sysman asks which node a descriptor is */
    if (sscanf(path, "/proc/%d/fd/%d", &process, &file) == 2 && process == getpid() && is_node(file))
        return snprintf(out, size, "/dev/dri/renderD%d", minor_of(file));
    return REAL(readlink)(MOVED(path), out, size);
}

char *realpath(const char *path, char *out) {
    const char *there = MOVED(path);
    char *found = REAL(realpath)(there, out);
    if (!found || there == path) return found;
    char *inside = found + strlen(getenv("XE_ROOT"));
    return memmove(found, inside, strlen(inside) + 1);
}

char *__realpath_chk(const char *path, char *out, size_t size) {
    (void)size;
    return realpath(path, out);
}

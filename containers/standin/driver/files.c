/* Takes over the C library's file calls: the driver's paths lead into the stand-in's root, and calls on its
 * device nodes are answered here. Everything else passes through. */
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "standin.h"

#define ALIAS_OF(function) __attribute__((alias(#function)))
#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define RENDER_NODE "/dev/dri/renderD"

static const struct {
    const char *prefix, *below_root;
} redirects[] = {
    {"/sys/devices/virtual/kfd/kfd/topology", TOPOLOGY},
    {TOPOLOGY, TOPOLOGY},
    {"/sys/module/amdgpu", "/sys/module/amdgpu"},
    {"/dev/kfd", "/dev/kfd"},
    {RENDER_NODE, RENDER_NODE},
};

/* By KFD_DEVICE or render minor. Inodes, unlike descriptors, stay true through dup and close. */
static struct {
    dev_t filesystem;
    ino_t inode;
} devices[256];
static atomic_bool any_device_opened;

static const char *redirect(const char *path, char buffer[PATH_MAX]) {
    for (size_t i = 0; path && i < sizeof redirects / sizeof *redirects; i++) {
        size_t length = strlen(redirects[i].prefix);
        if (strncmp(path, redirects[i].prefix, length) != 0)
            continue;
        if (!standin_root())
            break;
        snprintf(buffer, PATH_MAX, "%s%s%s", standin_root(), redirects[i].below_root, path + length);
        return buffer;
    }
    return path;
}

/* Tells the harness, which could miss a short process, that no real GPU did this work. */
static void leave_mark(void) {
    const char *mark = getenv("GFXMATRIX_STANDIN_MARK");
    if (mark)
        mknod(mark, S_IFREG | 0644, 0);
}

static void note_if_device(const char *path, int fd) {
    unsigned device = KFD_DEVICE;
    if (strcmp(path, "/dev/kfd") != 0 && sscanf(path, RENDER_NODE "%u", &device) != 1)
        return;
    struct stat status;
    if (device >= sizeof devices / sizeof *devices || fstat(fd, &status) != 0)
        return;
    devices[device].filesystem = status.st_dev;
    devices[device].inode = status.st_ino;
    any_device_opened = true;
    leave_mark();
}

int device_of(int fd) {
    struct stat status;
    if (fd < 0 || !any_device_opened || fstat(fd, &status) != 0 || status.st_ino == 0)
        return NOT_A_DEVICE;
    for (size_t device = 0; device < sizeof devices / sizeof *devices; device++)
        if (devices[device].inode == status.st_ino && devices[device].filesystem == status.st_dev)
            return device;
    return NOT_A_DEVICE;
}

EXPORT int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);

    char buffer[PATH_MAX];
    const char *target = redirect(path, buffer);
    int fd = openat(AT_FDCWD, target, flags, mode);
    if (fd >= 0 && target != path)
        note_if_device(path, fd);
    return fd;
}
EXPORT int open64(const char *path, int flags, ...) ALIAS_OF(open);

EXPORT FILE *fopen(const char *path, const char *mode) {
    char buffer[PATH_MAX];
    return NEXT(fopen)(redirect(path, buffer), mode);
}
EXPORT FILE *fopen64(const char *path, const char *mode) ALIAS_OF(fopen);

EXPORT DIR *opendir(const char *path) {
    char buffer[PATH_MAX];
    return NEXT(opendir)(redirect(path, buffer));
}

/* Device memory, doorbells and event pages are all plain zeroed memory. This goes straight to the kernel,
 * because an allocator may call it from inside dlsym. */
EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
    if (device_of(fd) != NOT_A_DEVICE) {
        flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        fd = -1;
        offset = 0;
    }
    return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}
EXPORT void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
    ALIAS_OF(mmap);

EXPORT int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *arguments = va_arg(rest, void *);
    va_end(rest);

    if (device_of(fd) != KFD_DEVICE)
        return syscall(SYS_ioctl, fd, request, arguments);
    int error = answer_kfd(request, arguments);
    if (error)
        errno = error;
    return error ? -1 : 0;
}

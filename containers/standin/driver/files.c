/* Takes over the C library's file calls: the driver's paths lead into the stand-in's root, and calls on its
 * device nodes are answered here. Everything else passes through. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "standin.h"

#define ALIAS_OF(function) __attribute__((alias(#function)))
#define RENDER_NODE "/dev/dri/renderD"
/* Where monitoring libraries such as amd-smi look for GPUs. */
#define DRM_SYSFS "/sys/class/drm"

static const struct {
    const char *prefix, *below_root;
} redirects[] = {
    {"/sys/devices/virtual/kfd", "/sys/class/kfd"},
    {"/sys/class/kfd", "/sys/class/kfd"},
    {"/sys/module/amdgpu", "/sys/module/amdgpu"},
    {"/dev/kfd", "/dev/kfd"},
    {"/dev/dri", "/dev/dri"},
    /* WSL's own GPU, which the runtime would take instead. The root has none. */
    {"/dev/dxg", "/dev/dxg"},
};

/* By KFD_DEVICE or render minor. Inodes, unlike descriptors, stay true through dup and close. */
static struct {
    dev_t filesystem;
    ino_t inode;
} devices[256];
static atomic_bool any_device_opened;

static bool is_within(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

static const char *redirect(const char *path, char buffer[PATH_MAX]) {
    if (!path)
        return path;
    if (is_within(path, DRM_SYSFS))
        record_unserved(DRM_SYSFS);
    for (size_t i = 0; i < COUNT_OF(redirects); i++) {
        if (!is_within(path, redirects[i].prefix) || !standin_root())
            continue;
        const char *rest = path + strlen(redirects[i].prefix);
        snprintf(buffer, PATH_MAX, "%s%s%s", standin_root(), redirects[i].below_root, rest);
        return buffer;
    }
    return path;
}

static void note_if_device(const char *path, int fd) {
    unsigned long long device = KFD_DEVICE;
    if (strncmp(path, RENDER_NODE, strlen(RENDER_NODE)) == 0)
        read_number(path + strlen(RENDER_NODE), &device);
    else if (strcmp(path, "/dev/kfd") != 0)
        return;
    struct stat status;
    if (device >= COUNT_OF(devices) || syscall(SYS_fstat, fd, &status) != 0)
        return;
    devices[device].filesystem = status.st_dev;
    devices[device].inode = status.st_ino;
    any_device_opened = true;
    record_opening();
}

int device_of(int fd) {
    struct stat status;
    if (fd < 0 || !any_device_opened || syscall(SYS_fstat, fd, &status) != 0 || status.st_ino == 0)
        return NOT_A_DEVICE;
    for (size_t device = 0; device < COUNT_OF(devices); device++)
        if (devices[device].inode == status.st_ino && devices[device].filesystem == status.st_dev)
            return device;
    return NOT_A_DEVICE;
}

/* This goes straight to the kernel, as `mmap` does, because an allocator may call it from inside dlsym. */
int open_plainly(const char *path, int flags, unsigned mode) {
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

static int open_in(int folder, const char *path, int flags, va_list *rest) {
    bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates && rest ? va_arg(*rest, mode_t) : 0;
    char buffer[PATH_MAX];
    const char *target = redirect(path, buffer);
    int fd = syscall(SYS_openat, folder, target, flags, mode);
    if (fd >= 0 && target != path)
        note_if_device(path, fd);
    return fd;
}

EXPORT int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int fd = open_in(AT_FDCWD, path, flags, &rest);
    va_end(rest);
    return fd;
}
EXPORT int open64(const char *path, int flags, ...) ALIAS_OF(open);

EXPORT int openat(int folder, const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int fd = open_in(folder, path, flags, &rest);
    va_end(rest);
    return fd;
}
EXPORT int openat64(int folder, const char *path, int flags, ...) ALIAS_OF(openat);

/* What `open` becomes in a program that was built with _FORTIFY_SOURCE. */
EXPORT int __open_2(const char *path, int flags) {
    return open_in(AT_FDCWD, path, flags, NULL);
}
EXPORT int __open64_2(const char *path, int flags) ALIAS_OF(__open_2);

EXPORT FILE *fopen(const char *path, const char *mode) {
    char buffer[PATH_MAX];
    return NEXT(fopen)(redirect(path, buffer), mode);
}
EXPORT FILE *fopen64(const char *path, const char *mode) ALIAS_OF(fopen);

EXPORT DIR *opendir(const char *path) {
    char buffer[PATH_MAX];
    return NEXT(opendir)(redirect(path, buffer));
}

/* Programs look for /dev/kfd before they try the GPU. Each of these has its own name for the linker, since the
 * headers define them differently from release to release. glibc had the `__xstat` forms until 2.33. */
#define REDIRECTED(name, parameters, arguments)                            \
    EXPORT int redirected_##name parameters __asm__(#name);                \
    int redirected_##name parameters {                                     \
        static __typeof__(&redirected_##name) next;                        \
        if (!next)                                                         \
            next = dlsym(RTLD_NEXT, #name);                                \
        char buffer[PATH_MAX];                                             \
        path = redirect(path, buffer);                                     \
        return next ? next arguments : (errno = ENOSYS, -1);               \
    }
REDIRECTED(access, (const char *path, int mode), (path, mode))
REDIRECTED(eaccess, (const char *path, int mode), (path, mode))
REDIRECTED(euidaccess, (const char *path, int mode), (path, mode))
REDIRECTED(faccessat, (int folder, const char *path, int mode, int flags), (folder, path, mode, flags))
REDIRECTED(stat, (const char *path, void *status), (path, status))
REDIRECTED(stat64, (const char *path, void *status), (path, status))
REDIRECTED(lstat, (const char *path, void *status), (path, status))
REDIRECTED(lstat64, (const char *path, void *status), (path, status))
REDIRECTED(__xstat, (int version, const char *path, void *status), (version, path, status))
REDIRECTED(__xstat64, (int version, const char *path, void *status), (version, path, status))
REDIRECTED(__lxstat, (int version, const char *path, void *status), (version, path, status))
REDIRECTED(__lxstat64, (int version, const char *path, void *status), (version, path, status))
REDIRECTED(statx, (int folder, const char *path, int flags, unsigned mask, void *status),
           (folder, path, flags, mask, status))

/* Device memory, doorbells and event pages are all plain zeroed memory, which costs nothing until it is written. */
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

    int device = device_of(fd);
    if (device >= FIRST_RENDER_MINOR && _IOC_TYPE(request) == 'd')
        record_unserved("a request to the render node");
    if (device != KFD_DEVICE || _IOC_TYPE(request) != 'K')
        return syscall(SYS_ioctl, fd, request, arguments);
    int error = answer_kfd(request, arguments);
    if (error)
        errno = error;
    return error ? -1 : 0;
}

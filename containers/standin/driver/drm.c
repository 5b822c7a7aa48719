/* Replaces the few libdrm calls through which the runtime asks about a render node. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "standin.h"

struct device {
    int fd;
};

/* The start of libdrm's `struct amdgpu_gpu_info`. */
struct gpu_info {
    uint32_t asic_id, chip_revision, chip_external_revision, family;
    uint64_t flags, max_engine_clock, max_memory_clock;
    uint32_t shader_layout[8];
    uint32_t counter_kilohertz;
};

/* The kernel's AMDGPU_FAMILY_* for each generation. */
static uint32_t family_of(int render_minor) {
    static const uint32_t by_major[] = {[8] = 130, [9] = 141, [10] = 143, [11] = 145, [12] = 152};
    for (int node = 0; node_value(node, NULL) >= 0; node++) {
        size_t major = node_value(node, "gfx_target_version") / 10000;
        if (node_value(node, "drm_render_minor") == render_minor && major < sizeof by_major / sizeof *by_major)
            return by_major[major];
    }
    return 0;
}

EXPORT int drmOpenRender(int minor) {
    char path[32];
    snprintf(path, sizeof path, "/dev/dri/renderD%d", minor);
    return open(path, O_RDWR | O_CLOEXEC);
}

EXPORT int drmClose(int fd) {
    return close(fd);
}

EXPORT int amdgpu_device_initialize(int fd, uint32_t *major, uint32_t *minor, struct device **device) {
    if (device_of(fd) < FIRST_RENDER_MINOR)
        return -ENODEV;
    if (!(*device = malloc(sizeof **device)))
        return -ENOMEM;
    (*device)->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    *major = 3;
    *minor = 57;
    return 0;
}

/* Leaves the descriptor open, as the runtime may keep the one that it got from `amdgpu_device_get_fd`. */
EXPORT int amdgpu_device_deinitialize(struct device *device) {
    free(device);
    return 0;
}

EXPORT int amdgpu_device_get_fd(struct device *device) {
    return device->fd;
}

EXPORT const char *amdgpu_get_marketing_name(struct device *device) {
    return "Stand-in GPU (computes nothing)";
}

EXPORT int amdgpu_query_gpu_info(struct device *device, struct gpu_info *info) {
    *info = (struct gpu_info){.family = family_of(device_of(device->fd)), .counter_kilohertz = 100000};
    return 0;
}

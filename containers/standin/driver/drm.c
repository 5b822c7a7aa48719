/* Replaces the libdrm calls that the runtime makes on a render node. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "standin.h"

#define IS_INTEGRATED 1
#define GEM_MMAP 1

struct device {
    int fd, node;
    char name[96];
};

/* The start of libdrm's `struct amdgpu_gpu_info`. */
struct gpu_info {
    uint32_t asic_id, chip_revision, chip_external_revision, family;
    uint64_t flags, max_engine_clock, max_memory_clock;
    uint32_t shader_layout[8];
    uint32_t counter_kilohertz;
};

struct imported_buffer {
    void *handle;
    uint64_t bytes;
};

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
    if (!(*device = calloc(1, sizeof **device)))
        return -ENOMEM;
    (*device)->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    (*device)->node = device_of(fd) - FIRST_RENDER_MINOR + 1;
    read_node_file((*device)->node, "standin_name", (*device)->name, sizeof (*device)->name);
    *major = 3;
    *minor = 57;
    return 0;
}

EXPORT int amdgpu_device_initialize2(int fd, bool shared, uint32_t *major, uint32_t *minor,
                                     struct device **device) {
    return amdgpu_device_initialize(fd, major, minor, device);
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
    return device->name;
}

EXPORT int amdgpu_query_gpu_info(struct device *device, struct gpu_info *info) {
    /* The kernel's AMDGPU_FAMILY_* for each generation. */
    static const uint32_t families[] = {[8] = 130, [9] = 141, [10] = 143, [11] = 145, [12] = 152};
    size_t major = node_value(device->node, "gfx_target_version") / 10000;
    *info = (struct gpu_info){
        .family = families[major < COUNT_OF(families) ? major : COUNT_OF(families) - 1],
        .flags = node_value(device->node, "standin_integrated") > 0 ? IS_INTEGRATED : 0,
        .counter_kilohertz = 100000,
    };
    return 0;
}

/* HIP's virtual memory, on which ROCm 7 builds its memory pools. Only a kernel would use these mappings. */
EXPORT int amdgpu_bo_import(struct device *device, int type, uint32_t shared, struct imported_buffer *buffer) {
    *buffer = (struct imported_buffer){.handle = device};
    return 0;
}

EXPORT int amdgpu_bo_export(void *buffer, int type, uint32_t *shared) {
    enum { AS_DESCRIPTOR = 2 };
    *shared = type == AS_DESCRIPTOR ? open_plainly("/dev/null", O_RDWR | O_CLOEXEC, 0) : 1;
    return 0;
}

EXPORT int amdgpu_bo_va_op(void) {
    return 0;
}

EXPORT int amdgpu_bo_va_op_raw(void) {
    return 0;
}

EXPORT int amdgpu_bo_free(void) {
    return 0;
}

EXPORT int drmCommandWriteRead(int fd, unsigned long command, uint64_t *answer, unsigned long size) {
    if (command != GEM_MMAP || device_of(fd) < FIRST_RENDER_MINOR) {
        record_unserved("drmCommandWriteRead");
        return -ENOSYS;
    }
    *answer = 4096;
    return 0;
}

/* The real library would crash on a handle of ours. */
#define UNSERVED(function)            \
    EXPORT int function(void) {       \
        record_unserved(#function);   \
        return -ENOSYS;               \
    }
UNSERVED(amdgpu_bo_alloc)
UNSERVED(amdgpu_bo_cpu_map)
UNSERVED(amdgpu_bo_query_info)
UNSERVED(amdgpu_bo_set_metadata)
UNSERVED(amdgpu_create_bo_from_user_mem)
UNSERVED(amdgpu_cs_create_syncobj2)
UNSERVED(amdgpu_cs_ctx_create)
UNSERVED(amdgpu_query_heap_info)
UNSERVED(amdgpu_query_hw_ip_info)
UNSERVED(amdgpu_query_info)
UNSERVED(amdgpu_query_sensor_info)
UNSERVED(amdgpu_va_range_alloc)

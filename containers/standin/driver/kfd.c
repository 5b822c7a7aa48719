/* Answers the requests that the runtime sends to /dev/kfd. One that is not listed fails, and is recorded.
 *
 * The structures give only the start of the kernel's, which never changes. They are here because the build machine's
 * own <linux/kfd_ioctl.h> may be years older than the runtime. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "standin.h"

/* ROCm 7 asks for 1.16 before it sets a memory policy, and for 1.12 before it maps virtual memory. */
#define INTERFACE_MINOR 17
/* Any page will do, since every mapping of a device is fresh memory. */
#define MMAP_OFFSET 4096
#define EVENT_LIMIT 4096
#define WAIT_TIMED_OUT 1
#define AQL_QUEUE 2
#define SVM_SET_ATTRIBUTES 0

enum request {
    GET_VERSION = 0x01,
    CREATE_QUEUE = 0x02,
    DESTROY_QUEUE = 0x03,
    SET_MEMORY_POLICY = 0x04,
    GET_CLOCK_COUNTERS = 0x05,
    UPDATE_QUEUE = 0x07,
    CREATE_EVENT = 0x08,
    DESTROY_EVENT = 0x09,
    SET_EVENT = 0x0a,
    RESET_EVENT = 0x0b,
    WAIT_EVENTS = 0x0c,
    SET_SCRATCH_BACKING = 0x11,
    GET_TILE_CONFIG = 0x12,
    SET_TRAP_HANDLER = 0x13,
    GET_APERTURES = 0x14,
    ACQUIRE_VM = 0x15,
    ALLOCATE_MEMORY = 0x16,
    FREE_MEMORY = 0x17,
    MAP_MEMORY = 0x18,
    UNMAP_MEMORY = 0x19,
    SET_CU_MASK = 0x1a,
    ALLOCATE_QUEUE_GWS = 0x1e,
    SVM = 0x20,
    SET_XNACK_MODE = 0x21,
    AVAILABLE_MEMORY = 0x23,
    EXPORT_DMABUF = 0x24,
    RUNTIME_ENABLE = 0x25,
    /* In AMD's own driver only. The runtime sends it at each start, to learn whether it can sample. */
    PC_SAMPLE = 0x85,
};

struct version {
    uint32_t major, minor;
};

struct apertures {
    uint64_t lds_base, lds_limit, scratch_base, scratch_limit, gpuvm_base, gpuvm_limit;
    uint32_t gpu_id, padding;
};

struct aperture_list {
    struct apertures *apertures;
    uint32_t count;
};

struct allocation {
    uint64_t address, size, handle, mmap_offset;
};

struct mapping {
    uint64_t handle, devices;
    uint32_t device_count, successes;
};

struct new_event {
    uint64_t page_offset;
    uint32_t trigger_data, type, auto_reset, node, id, slot;
};

struct wait {
    uint64_t events;
    uint32_t count, for_all, milliseconds, result;
};

struct clocks {
    uint64_t gpu, cpu, system, system_frequency;
};

struct tiling {
    uint32_t *tiles, *macro_tiles;
    uint32_t tile_count, macro_tile_count, gpu_id, address_config;
};

struct free_memory {
    uint64_t bytes;
    uint32_t gpu_id;
};

struct new_queue {
    void *ring;
    uint64_t *write_index, *read_index, doorbell_offset;
    uint32_t ring_bytes, gpu_id, type, percentage, priority, id;
};

struct shared_range {
    uint64_t start, size;
    uint32_t operation;
};

struct dmabuf {
    uint64_t handle;
    uint32_t flags;
    int32_t fd;
};

static void get_apertures(struct aperture_list *list) {
    const uint64_t lds = 1ull << 48, scratch = 2ull << 48;
    uint32_t count = 0;
    long long gpu_id;
    for (int node = 0; count < list->count && (gpu_id = node_value(node, NULL)) >= 0; node++) {
        if (gpu_id == 0)
            continue;
        list->apertures[count++] = (struct apertures){
            .lds_base = lds,
            .lds_limit = lds + UINT32_MAX,
            .scratch_base = scratch,
            .scratch_limit = scratch + UINT32_MAX,
            .gpuvm_base = 1 << 24,
            .gpuvm_limit = (1ull << 47) - 1,
            .gpu_id = gpu_id,
        };
    }
    list->count = count;
}

static void allocate_memory(struct allocation *memory) {
    static atomic_ullong last_handle;
    memory->handle = ++last_handle;
    memory->mmap_offset = MMAP_OFFSET;
}

static void map_memory(struct mapping *mapping) {
    mapping->successes = mapping->device_count;
}

static void create_event(struct new_event *event) {
    static atomic_uint last_id;
    event->id = event->slot = event->trigger_data = ++last_id % EVENT_LIMIT;
    event->page_offset = MMAP_OFFSET;
}

/* No event ever fires. After a timeout the runtime reads its signals itself. */
static void wait_for_events(struct wait *wait) {
    await_progress(wait->milliseconds);
    wait->result = WAIT_TIMED_OUT;
}

static void get_clocks(struct clocks *clocks) {
    clocks->gpu = clocks->cpu = clocks->system = now();
    clocks->system_frequency = NANOSECONDS;
}

static long long value_of_gpu(uint32_t gpu_id, const char *key) {
    long long found;
    for (int node = 1; (found = node_value(node, NULL)) >= 0; node++)
        if (found == gpu_id)
            return node_value(node, key);
    return -1;
}

/* A plausible memory layout. Without one that it accepts, the runtime's image library crashes. */
static void get_tiling(struct tiling *tiling) {
    bool has_tables = value_of_gpu(tiling->gpu_id, "gfx_target_version") < 90000;
    tiling->address_config = has_tables ? 0x22011003 : 0x242;
    if (has_tables && tiling->tile_count >= 32 && tiling->macro_tile_count >= 16) {
        memset(tiling->tiles, 0, (tiling->tile_count = 32) * sizeof *tiling->tiles);
        memset(tiling->macro_tiles, 0, (tiling->macro_tile_count = 16) * sizeof *tiling->macro_tiles);
    }
}

/* A negative mode asks for the current one. As in the kernel, one GPU that cannot retry keeps it off for all. */
static int set_xnack(int32_t *mode) {
    static atomic_int current;
    for (int node = 1; *mode > 0 && node_value(node, NULL) >= 0; node++)
        if (node_value(node, "standin_xnack") == 0)
            return EPERM;
    if (*mode >= 0)
        current = *mode;
    *mode = current;
    return 0;
}

static int get_free_memory(struct free_memory *memory) {
    long long bytes = value_of_gpu(memory->gpu_id, "standin_vram");
    memory->bytes = bytes;
    return bytes < 0 ? EINVAL : 0;
}

static int create_queue(struct new_queue *queue) {
    /* The copy engines have a packet format of their own. Without one, the runtime copies with a kernel. */
    int id = queue->type == AQL_QUEUE ? start_queue(queue->ring, queue->ring_bytes, queue->read_index) : -1;
    if (id < 0)
        return ENOMEM;
    queue->id = id;
    queue->doorbell_offset = id * sizeof(uint64_t);
    return 0;
}

/* The runtime only hands it back to libdrm, where drm.c answers. */
static int export_dmabuf(struct dmabuf *buffer) {
    buffer->fd = open_plainly("/dev/null", O_RDWR | O_CLOEXEC, 0);
    return buffer->fd < 0 ? errno : 0;
}

static int refuse(unsigned number) {
    char call[32];
    snprintf(call, sizeof call, "KFD request 0x%02x", number);
    record_unserved(call);
    return ENOTTY;
}

int answer_kfd(unsigned long request, void *arguments) {
    /* By number alone, because the size in a request grows from release to release. */
    switch (_IOC_NR(request)) {
    case GET_VERSION: *(struct version *)arguments = (struct version){1, INTERFACE_MINOR}; return 0;
    case GET_APERTURES: get_apertures(arguments); return 0;
    case ALLOCATE_MEMORY: allocate_memory(arguments); return 0;
    case MAP_MEMORY:
    case UNMAP_MEMORY: map_memory(arguments); return 0;
    case CREATE_EVENT: create_event(arguments); return 0;
    case SET_EVENT: announce_progress(); return 0;
    case WAIT_EVENTS: wait_for_events(arguments); return 0;
    case GET_CLOCK_COUNTERS: get_clocks(arguments); return 0;
    case GET_TILE_CONFIG: get_tiling(arguments); return 0;
    case SET_XNACK_MODE: return set_xnack(arguments);
    case AVAILABLE_MEMORY: return get_free_memory(arguments);
    case CREATE_QUEUE: return create_queue(arguments);
    case DESTROY_QUEUE: stop_queue(*(uint32_t *)arguments); return 0;
    case EXPORT_DMABUF: return export_dmabuf(arguments);
    case SVM: return ((struct shared_range *)arguments)->operation == SVM_SET_ATTRIBUTES ? 0 : refuse(SVM);
    case PC_SAMPLE: return ENOTTY;
    /* These set up what only a running kernel would need. */
    case SET_MEMORY_POLICY:
    case UPDATE_QUEUE:
    case DESTROY_EVENT:
    case RESET_EVENT:
    case SET_SCRATCH_BACKING:
    case SET_TRAP_HANDLER:
    case ACQUIRE_VM:
    case FREE_MEMORY:
    case SET_CU_MASK:
    case ALLOCATE_QUEUE_GWS:
    case RUNTIME_ENABLE: return 0;
    default: return refuse(_IOC_NR(request));
    }
}

/* Answers the requests that the runtime sends to /dev/kfd. One that is not listed succeeds and does nothing. */
#include <errno.h>
#include <linux/kfd_ioctl.h>
#include <stdatomic.h>
#include <stddef.h>
#include <time.h>
#include <unistd.h>

#include "standin.h"

/* Any page will do, since every mapping of a device is fresh memory. */
#define MMAP_OFFSET 4096
#define NANOSECONDS 1000000000ull

static void get_version(struct kfd_ioctl_get_version_args *version) {
    version->major_version = 1;
    version->minor_version = 11;
}

static void get_apertures(struct kfd_ioctl_get_process_apertures_new_args *request) {
    struct kfd_process_device_apertures *apertures = (void *)request->kfd_process_device_apertures_ptr;
    const uint64_t lds = 1ull << 48, scratch = 2ull << 48;
    uint32_t count = 0;
    long long gpu_id;
    for (int node = 0; count < request->num_of_nodes && (gpu_id = node_value(node, NULL)) >= 0; node++) {
        if (gpu_id == 0)
            continue;
        apertures[count++] = (struct kfd_process_device_apertures){
            .lds_base = lds,
            .lds_limit = lds + UINT32_MAX,
            .scratch_base = scratch,
            .scratch_limit = scratch + UINT32_MAX,
            .gpuvm_base = 1 << 24,
            .gpuvm_limit = (1ull << 47) - 1,
            .gpu_id = gpu_id,
        };
    }
    request->num_of_nodes = count;
}

static void allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *memory) {
    static atomic_ullong last_handle;
    memory->handle = ++last_handle;
    memory->mmap_offset = MMAP_OFFSET;
}

/* Unmapping takes the same arguments. */
static void map_memory(struct kfd_ioctl_map_memory_to_gpu_args *mapping) {
    mapping->n_success = mapping->n_devices;
}

static void create_event(struct kfd_ioctl_create_event_args *event) {
    static atomic_uint last_id;
    event->event_id = ++last_id % KFD_SIGNAL_EVENT_LIMIT;
    event->event_slot_index = event->event_trigger_data = event->event_id;
    event->event_page_offset = MMAP_OFFSET;
}

/* No interrupt ever comes. After a timeout the runtime reads the signal itself. */
static void wait_for_events(struct kfd_ioctl_wait_events_args *wait) {
    usleep(1000);
    wait->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
}

static void get_clocks(struct kfd_ioctl_get_clock_counters_args *clocks) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    clocks->system_clock_counter = now.tv_sec * NANOSECONDS + now.tv_nsec;
    clocks->gpu_clock_counter = clocks->cpu_clock_counter = clocks->system_clock_counter;
    clocks->system_clock_freq = NANOSECONDS;
}

/* A plausible memory layout, for the image library. */
static void get_tiling(struct kfd_ioctl_get_tile_config_args *tiling) {
    tiling->gb_addr_config = 0x242;
}

/* A negative mode asks for the current one. */
static void set_xnack(struct kfd_ioctl_set_xnack_mode_args *mode) {
    if (mode->xnack_enabled < 0)
        mode->xnack_enabled = 0;
}

static void get_free_memory(struct kfd_ioctl_get_available_memory_args *memory) {
    memory->available = VRAM_BYTES;
}

static int create_queue(struct kfd_ioctl_create_queue_args *queue) {
    /* The copy engines have a packet format of their own, and their work never ends. */
    void *ring = queue->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL ? (void *)queue->ring_base_address : NULL;
    int id = start_queue(ring, queue->ring_size, (uint64_t *)queue->read_pointer_address);
    if (id < 0)
        return ENOMEM;
    queue->queue_id = id;
    queue->doorbell_offset = id * sizeof(uint64_t);
    return 0;
}

static void destroy_queue(struct kfd_ioctl_destroy_queue_args *queue) {
    stop_queue(queue->queue_id);
}

int answer_kfd(unsigned long request, void *arguments) {
    /* By number alone, because the size in a request grows from release to release. */
    switch (_IOC_NR(request)) {
    case _IOC_NR(AMDKFD_IOC_GET_VERSION): get_version(arguments); break;
    case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW): get_apertures(arguments); break;
    case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU): allocate_memory(arguments); break;
    case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU):
    case _IOC_NR(AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU): map_memory(arguments); break;
    case _IOC_NR(AMDKFD_IOC_CREATE_EVENT): create_event(arguments); break;
    case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS): wait_for_events(arguments); break;
    case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS): get_clocks(arguments); break;
    case _IOC_NR(AMDKFD_IOC_GET_TILE_CONFIG): get_tiling(arguments); break;
    case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE): set_xnack(arguments); break;
    case _IOC_NR(AMDKFD_IOC_AVAILABLE_MEMORY): get_free_memory(arguments); break;
    case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE): return create_queue(arguments);
    case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE): destroy_queue(arguments); break;
    }
    return 0;
}

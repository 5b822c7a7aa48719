/* Writes the files through which the kernel describes GPUs: one CPU node, and one for each GPU. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "standin.h"

#define DEFAULT_DRIVER "6.16.13"
#define SIMD_ID_BASE 0x80001000u
/* Bits of `capability`: watch points, and doorbells of the kind that GPUs have had since Vega. */
#define CAPABILITY 0x2280
#define HAS_SRAMECC (1u << 26)
#define HAS_SHARED_MEMORY (1u << 27)
#define UNITS_PER_ARRAY 10
#define GIB (1ull << 30)

struct writer {
    const char *root;
    /* Below the root; `put` writes here. */
    char folder[128];
    bool failed;
};

static void complain(struct writer *writer, const char *path) {
    if (!writer->failed)
        fprintf(stderr, "standin: cannot write %s: %s\n", path, strerror(errno));
    writer->failed = true;
}

__attribute__((format(printf, 2, 3))) static void enter(struct writer *writer, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(writer->folder, sizeof writer->folder, format, values);
    va_end(values);
}

static void prepare(struct writer *writer, const char *name, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s%s/%s", writer->root, writer->folder, name);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
}

/* Appends to the file. */
__attribute__((format(printf, 3, 4))) static void put(struct writer *writer, const char *name,
                                                      const char *format, ...) {
    char path[PATH_MAX];
    prepare(writer, name, path);
    int fd = syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    va_list values;
    va_start(values, format);
    if (fd < 0 || vdprintf(fd, format, values) < 0)
        complain(writer, path);
    va_end(values);
    if (fd >= 0)
        close(fd);
}

static void property(struct writer *writer, const char *key, unsigned long long value) {
    put(writer, "properties", "%s %llu\n", key, value);
}

/* The character device is a second /dev/null, which is harmless and which `docker --device` accepts. */
static void write_device(struct writer *writer, const char *name, bool character_device) {
    char path[PATH_MAX];
    prepare(writer, name, path);
    bool made = character_device && syscall(SYS_mknodat, AT_FDCWD, path, S_IFCHR, makedev(1, 3)) == 0;
    if ((!made && syscall(SYS_mknodat, AT_FDCWD, path, S_IFREG, 0) != 0) || chmod(path, 0666) != 0)
        complain(writer, path);
}

static void write_link(struct writer *writer, int from, int number, int to) {
    enter(writer, TOPOLOGY "/nodes/%d/io_links/%d", from, number);
    put(writer, "properties", "type 2\nnode_from %d\nnode_to %d\nweight 20\nflags 1\n", from, to);
}

static void write_memory(struct writer *writer, int node, int heap_type, unsigned long long bytes) {
    enter(writer, TOPOLOGY "/nodes/%d/mem_banks/0", node);
    put(writer, "properties", "heap_type %d\nsize_in_bytes %llu\nflags 0\nwidth 256\nmem_clk_max 1000\n",
        heap_type, bytes);
}

static void write_cpu(struct writer *writer, int gpus) {
    enter(writer, TOPOLOGY "/nodes/0");
    put(writer, "gpu_id", "0\n");
    property(writer, "cpu_cores_count", sysconf(_SC_NPROCESSORS_ONLN));
    property(writer, "simd_count", 0);
    property(writer, "mem_banks_count", 1);
    property(writer, "io_links_count", gpus);
    property(writer, "gfx_target_version", 0);
    property(writer, "max_engine_clk_ccompute", 3000);
    write_memory(writer, 0, 0, (unsigned long long)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

static void write_gpu(struct writer *writer, int node, const struct gpu *gpu) {
    const bool rdna = gpu->version >= 100000;
    const unsigned simds_per_unit = rdna ? 2 : 4;
    const unsigned units_per_die = (gpu->units + gpu->dies - 1) / gpu->dies;
    const unsigned arrays_per_die = (units_per_die + UNITS_PER_ARRAY - 1) / UNITS_PER_ARRAY;
    const struct {
        const char *key;
        unsigned long long value;
    } properties[] = {
        {"cpu_cores_count", 0},
        {"simd_count", gpu->units * simds_per_unit},
        {"mem_banks_count", 1},
        {"caches_count", 1},
        {"io_links_count", 1},
        {"simd_id_base", SIMD_ID_BASE},
        {"max_waves_per_simd", rdna ? 16 : 8},
        {"lds_size_in_kb", gpu->lds},
        {"num_gws", 64},
        {"wave_front_size", gpu->wave},
        {"array_count", arrays_per_die * gpu->dies},
        {"simd_arrays_per_engine", 1},
        {"cu_per_simd_array", (units_per_die + arrays_per_die - 1) / arrays_per_die},
        {"simd_per_cu", simds_per_unit},
        {"max_slots_scratch_cu", 32},
        {"gfx_target_version", gpu->version},
        {"vendor_id", 0x1002},
        /* No real board's, so that the runtime takes the target from the version above. */
        {"device_id", 1},
        {"location_id", node << 8},
        {"domain", 0},
        {"drm_render_minor", FIRST_RENDER_MINOR + node - 1},
        {"num_sdma_engines", 2},
        {"num_sdma_queues_per_engine", 8},
        {"num_cp_queues", 8},
        {"max_engine_clk_fcompute", 2000},
        {"fw_version", 900},
        {"capability", CAPABILITY | HAS_SHARED_MEMORY | (gpu->sramecc ? HAS_SRAMECC : 0)},
        {"sdma_fw_version", 90},
        {"unique_id", 0x57a0d000 + node},
        {"num_xcc", gpu->dies},
        /* The kernel keeps these to itself. The runtime skips a key that it does not know. */
        {"standin_xnack", gpu->xnack},
        {"standin_integrated", gpu->integrated},
        {"standin_vram", gpu->vram * GIB},
    };
    enter(writer, TOPOLOGY "/nodes/%d", node);
    put(writer, "gpu_id", "%d\n", 1000 + node);
    put(writer, "standin_name", "%s (virtual)", gpu->name);
    char text[COUNT_OF(properties) * 64], *end = text;
    for (size_t i = 0; i < COUNT_OF(properties); i++)
        end += sprintf(end, "%s %llu\n", properties[i].key, properties[i].value);
    put(writer, "properties", "%s", text);

    enter(writer, TOPOLOGY "/nodes/%d/caches/0", node);
    put(writer, "properties", "processor_id_low %u\nlevel 1\nsize 32\ncache_line_size 64\ntype 9\n",
        SIMD_ID_BASE);
    write_memory(writer, node, 1, gpu->vram * GIB);
    write_link(writer, node, 0, 0);
    write_link(writer, 0, node - 1, node);
}

bool write_topology(const char *root, const char *list, const char *driver, bool character_devices) {
    struct gpu described[MAX_GPUS];
    int gpus = parse_gpus(list, described);
    if (gpus == 0) {
        fprintf(stderr, "standin: \"%s\" is not a list of 1 to %d targets such as gfx1100,gfx1036\n", list,
                MAX_GPUS);
        return false;
    }

    struct writer writer = {.root = root};
    enter(&writer, "/dev");
    write_device(&writer, "kfd", character_devices);
    /* Stops here in a folder that has a topology already. */
    if (writer.failed)
        return false;
    for (int gpu = 0; gpu < gpus; gpu++) {
        char name[32];
        snprintf(name, sizeof name, "dri/renderD%d", FIRST_RENDER_MINOR + gpu);
        write_device(&writer, name, character_devices);
    }

    enter(&writer, "/sys/module/amdgpu");
    put(&writer, "initstate", "live\n");
    put(&writer, "version", "%s\n", driver && *driver ? driver : DEFAULT_DRIVER);
    enter(&writer, TOPOLOGY);
    put(&writer, "generation_id", "1\n");
    put(&writer, "system_properties", "platform_oem 0\nplatform_id 0\nplatform_rev 0\n");
    write_cpu(&writer, gpus);
    for (int gpu = 0; gpu < gpus; gpu++)
        write_gpu(&writer, gpu + 1, &described[gpu]);
    return !writer.failed;
}

/* Writes the files through which the kernel describes GPUs: one CPU node, and a small GPU for each target. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "standin.h"

#define DEFAULT_DRIVER "6.16.13"
#define SIMD_ID_BASE 0x80001000u
/* Among other bits, doorbells of the kind that GPUs have had since Vega. */
#define CAPABILITY 0x04002280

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
    int fd = openat(AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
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
    bool made = character_device && mknod(path, S_IFCHR, makedev(1, 3)) == 0;
    if ((!made && mknod(path, S_IFREG, 0) != 0) || chmod(path, 0666) != 0)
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
    write_memory(writer, 0, 0, 2 * VRAM_BYTES);
}

static void write_gpu(struct writer *writer, int node, unsigned version) {
    const bool rdna = version >= 100000;
    const unsigned compute_units = 8, simds_per_unit = rdna ? 2 : 4;
    const struct {
        const char *key;
        unsigned long long value;
    } properties[] = {
        {"cpu_cores_count", 0},
        {"simd_count", compute_units * simds_per_unit},
        {"mem_banks_count", 1},
        {"caches_count", 1},
        {"io_links_count", 1},
        {"simd_id_base", SIMD_ID_BASE},
        {"max_waves_per_simd", rdna ? 16 : 8},
        {"lds_size_in_kb", 64},
        {"num_gws", 64},
        {"wave_front_size", rdna ? 32 : 64},
        {"array_count", 1},
        {"simd_arrays_per_engine", 1},
        {"cu_per_simd_array", compute_units},
        {"simd_per_cu", simds_per_unit},
        {"max_slots_scratch_cu", 32},
        {"gfx_target_version", version},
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
        {"capability", CAPABILITY},
        {"sdma_fw_version", 90},
        {"unique_id", 0x57a0d000 + node},
        {"num_xcc", 1},
    };
    enter(writer, TOPOLOGY "/nodes/%d", node);
    put(writer, "gpu_id", "%d\n", 1000 + node);
    for (size_t i = 0; i < sizeof properties / sizeof *properties; i++)
        property(writer, properties[i].key, properties[i].value);

    enter(writer, TOPOLOGY "/nodes/%d/caches/0", node);
    put(writer, "properties", "processor_id_low %u\nlevel 1\nsize 32\ncache_line_size 64\ntype 9\n",
        SIMD_ID_BASE);
    write_memory(writer, node, 1, VRAM_BYTES);
    write_link(writer, node, 0, 0);
    write_link(writer, 0, node - 1, node);
}

/* gfx90a is 90010: a decimal major, then a hex digit each for minor and stepping. Zero for a bad name. */
static unsigned version_of(const char *name, size_t length) {
    if (length < 6 || length > 7 || strncmp(name, "gfx", 3) != 0)
        return 0;
    const char *digits = name + 3;
    if (strspn(digits, "0123456789") < length - 5 || strspn(digits, "0123456789abcdef") != length - 3)
        return 0;
    unsigned all = strtoul(digits, NULL, 16);
    unsigned major = (all >> 12) * 10 + ((all >> 8) & 15);
    return major * 10000 + ((all >> 4) & 15) * 100 + (all & 15);
}

/* Returns how many there are, or zero. */
static int parse_targets(const char *targets, unsigned versions[MAX_GPUS]) {
    int count = 0;
    for (const char *name = targets; *(name += strspn(name, ", ")); count++) {
        size_t length = strcspn(name, ", ");
        if (count == MAX_GPUS || !(versions[count] = version_of(name, length)))
            return 0;
        name += length;
    }
    return count;
}

bool write_topology(const char *root, const char *targets, const char *driver, bool character_devices) {
    unsigned versions[MAX_GPUS];
    int gpus = parse_targets(targets, versions);
    if (gpus == 0) {
        fprintf(stderr, "standin: \"%s\" is not a list of 1 to %d targets such as gfx1100,gfx1036\n", targets,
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
        write_gpu(&writer, gpu + 1, versions[gpu]);
    return !writer.failed;
}

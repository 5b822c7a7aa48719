/* A stand-in for the amdgpu kernel driver, inside one process. It runs no GPU code.
 *
 * It must load on glibc 2.28, whichever glibc built it. So it calls nothing that newer headers rename or that older
 * releases lack (stat, mknod, scanf, strtol), and `build` links it with no symbol versions. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* The definition that this library's own hides, looked up once. */
#define NEXT(function)                                   \
    ({                                                   \
        static void *next;                               \
        if (!next)                                       \
            next = dlsym(RTLD_NEXT, #function);          \
        (__typeof__(&function))next;                     \
    })

#define TOPOLOGY "/sys/class/kfd/kfd/topology"
#define MAX_GPUS 64
#define FIRST_RENDER_MINOR 128
#define NANOSECONDS 1000000000ull

/* description.c: one GPU of a list such as "gfx1100,gfx942:units=304:lds=64". */
struct gpu {
    /* As the kernel's `gfx_target_version`. */
    unsigned version;
    unsigned units, dies, wave, lds, vram, xnack, sramecc, integrated;
    char name[64];
};
/* Returns how many there are, or zero for a bad list. */
int parse_gpus(const char *list, struct gpu gpus[MAX_GPUS]);
/* Reads the decimal digits at `text`, and returns where they end. */
const char *read_number(const char *text, unsigned long long *number);

/* topology.c: writes sys/ and dev/ under `root`. `driver` may be null. Says why on stderr when it returns false. */
bool write_topology(const char *root, const char *list, const char *driver, bool character_devices);

/* inherit.c: one of the driver's variables, as it was when the process started; null if unset or empty. */
const char *setting(const char *name);

/* root.c: the folder that stands in for `/`, or null when no stand-in was asked for. */
const char *standin_root(void);
/* root.c: the text of a file of a node. False if there is none. */
bool read_node_file(int node, const char *name, char *text, size_t size);
/* root.c: a line of a node's `properties`, or with a null key the number in its `gpu_id`; -1 if absent. */
long long node_value(int node, const char *key);

/* files.c */
enum { NOT_A_DEVICE = -1, KFD_DEVICE = 0 };
/* One of the two values above, or the minor of the render node that `fd` is open on. */
int device_of(int fd);
/* Opens a file with no redirection. */
int open_plainly(const char *path, int flags, unsigned mode);

/* kfd.c: returns 0 or an errno. */
int answer_kfd(unsigned long request, void *arguments);

/* queues.c: `start_queue` returns the queue's id, or -1. */
int start_queue(void *ring, uint64_t ring_bytes, uint64_t *read_index);
void stop_queue(uint32_t id);
/* queues.c: stand in for interrupts. A wait ends at any announcement since this thread's last wait. */
void announce_progress(void);
void await_progress(uint32_t milliseconds);
uint64_t now(void);

/* record.c: tells the harness what happened, through the file that GFXMATRIX_STANDIN_MARK names. */
void record_opening(void);
__attribute__((format(printf, 1, 2))) void record(const char *format, ...);
void record_unserved(const char *call);
void record_launch(bool is_the_runtimes_own);

/* loader.c: whether the kernel at this address is one that the runtime brings, to copy or fill memory. */
bool is_the_runtimes_kernel(uint64_t address);

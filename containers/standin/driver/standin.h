/* A stand-in for the amdgpu kernel driver, inside one process. It runs no GPU code. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

#define TOPOLOGY "/sys/class/kfd/kfd/topology"
#define MAX_GPUS 64
#define FIRST_RENDER_MINOR 128
#define VRAM_BYTES (8ull << 30)

/* topology.c: writes sys/ and dev/ under `root`. `targets` is a list such as "gfx1100,gfx1036", and `driver`
 * may be null. Says why on stderr when it returns false. */
bool write_topology(const char *root, const char *targets, const char *driver, bool character_devices);

/* root.c: the folder that stands in for `/`, or null when no stand-in was asked for. */
const char *standin_root(void);
/* root.c: a line of a node's `properties`, or with a null key the number in its `gpu_id`; -1 if absent. */
long long node_value(int node, const char *key);

/* files.c */
enum { NOT_A_DEVICE = -1, KFD_DEVICE = 0 };
/* One of the two values above, or the minor of the render node that `fd` is open on. */
int device_of(int fd);

/* kfd.c: returns 0 or an errno. */
int answer_kfd(unsigned long request, void *arguments);

/* queues.c: `start_queue` returns the queue's id, or -1. A null ring takes an id and is never served. */
int start_queue(void *ring, uint64_t ring_bytes, uint64_t *read_index);
void stop_queue(uint32_t id);

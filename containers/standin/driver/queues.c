/* Serves compute queues. A thread for each reports every packet as finished, without running it. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "standin.h"

#define MAX_QUEUES 256
/* The type of a free slot, in the low byte of the header. */
#define PACKET_INVALID 1

struct signal {
    int64_t kind;
    _Atomic int64_t value;
};

/* Every kind of AQL packet has these two fields in these places. */
struct packet {
    _Atomic uint16_t header;
    uint8_t body[54];
    struct signal *completion;
};
_Static_assert(sizeof(struct packet) == 64, "an AQL packet has 64 bytes");

struct queue {
    /* Null once the queue is destroyed, and its memory gone. */
    struct packet *ring;
    uint64_t slots;
    _Atomic uint64_t *read_index;
};

static struct queue queues[MAX_QUEUES];
static atomic_uint queue_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool retire_next_packet(struct queue *queue) {
    struct packet *packet = &queue->ring[*queue->read_index % queue->slots];
    if ((packet->header & 0xff) == PACKET_INVALID)
        return false;
    struct signal *completion = packet->completion;
    packet->header = PACKET_INVALID;
    ++*queue->read_index;
    if (completion)
        completion->value--;
    return true;
}

static void *serve(void *served) {
    struct queue *queue = served;
    for (bool alive = true; alive; usleep(200)) {
        pthread_mutex_lock(&lock);
        alive = queue->ring != NULL;
        while (alive && retire_next_packet(queue))
            continue;
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int start_queue(void *ring, uint64_t ring_bytes, uint64_t *read_index) {
    unsigned id = queue_count++;
    if (id >= MAX_QUEUES)
        return -1;
    if (!ring)
        return id;
    queues[id] = (struct queue){ring, ring_bytes / sizeof(struct packet), (_Atomic uint64_t *)read_index};
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, &queues[id]) != 0)
        return -1;
    pthread_detach(thread);
    return id;
}

void stop_queue(uint32_t id) {
    pthread_mutex_lock(&lock);
    if (id < MAX_QUEUES)
        queues[id].ring = NULL;
    pthread_mutex_unlock(&lock);
}

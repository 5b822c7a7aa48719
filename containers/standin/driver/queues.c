/* Serves compute queues. One thread reports every packet as finished, without running it. */
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "standin.h"

/* As many as the runtime's page of doorbells holds. */
#define MAX_QUEUES 1024
/* Nothing tells of a new packet, so the thread looks often after one, and less often the longer none comes. */
#define FIRST_PAUSE_MICROSECONDS 20
#define LAST_PAUSE_MICROSECONDS 1000
/* For a signal that changes with no word to the driver. */
#define LONGEST_WAIT_MILLISECONDS 10

/* In the low byte of the header. */
enum packet_type { FREE_SLOT = 1, DISPATCH = 2, BARRIER_AND = 3 };

struct signal {
    int64_t kind;
    _Atomic int64_t value;
    uint64_t mailbox, event;
    uint64_t started, ended;
};

struct packet {
    _Atomic uint16_t header;
    uint8_t setup[6];
    union {
        struct signal *awaited[5];
        struct {
            uint8_t sizes[24];
            uint64_t kernel;
        };
    };
    uint64_t reserved;
    struct signal *completion;
};
_Static_assert(sizeof(struct packet) == 64, "an AQL packet has 64 bytes");

struct queue {
    /* Null while the id is free. */
    struct packet *ring;
    uint64_t slots;
    _Atomic uint64_t *read_index;
};

static struct queue queues[MAX_QUEUES];
static unsigned ids_in_use;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* The process that has the thread. A child of a fork has neither it nor the queues. */
static _Atomic pid_t server;
static atomic_uint progress;

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * NANOSECONDS + time.tv_nsec;
}

void announce_progress(void) {
    progress++;
    syscall(SYS_futex, &progress, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void await_progress(uint32_t milliseconds) {
    static PER_THREAD unsigned seen;
    if (milliseconds > LONGEST_WAIT_MILLISECONDS)
        milliseconds = LONGEST_WAIT_MILLISECONDS;
    syscall(SYS_futex, &progress, FUTEX_WAIT_PRIVATE, seen, &(struct timespec){0, milliseconds * 1000000});
    seen = progress;
}

static bool is_blocked(const struct packet *barrier) {
    for (size_t i = 0; i < COUNT_OF(barrier->awaited); i++)
        if (barrier->awaited[i] && barrier->awaited[i]->value != 0)
            return true;
    return false;
}

static bool retire_next_packet(struct queue *queue) {
    struct packet *packet = &queue->ring[*queue->read_index % queue->slots];
    enum packet_type type = packet->header & 0xff;
    if (type == FREE_SLOT || (type == BARRIER_AND && is_blocked(packet)))
        return false;
    if (type == DISPATCH)
        record_launch(is_the_runtimes_kernel(packet->kernel));
    struct signal *completion = packet->completion;
    packet->header = FREE_SLOT;
    ++*queue->read_index;
    if (completion) {
        completion->started = now();
        completion->ended = completion->started + 1;
        completion->value--;
    }
    return true;
}

static bool retire_all(void) {
    bool any = false;
    pthread_mutex_lock(&lock);
    for (unsigned id = 0; id < ids_in_use; id++)
        while (queues[id].ring && retire_next_packet(&queues[id]))
            any = true;
    pthread_mutex_unlock(&lock);
    if (any)
        announce_progress();
    return any;
}

static void *serve(void *unused) {
    for (unsigned pause = FIRST_PAUSE_MICROSECONDS;; usleep(pause)) {
        if (retire_all())
            pause = FIRST_PAUSE_MICROSECONDS;
        else if (pause < LAST_PAUSE_MICROSECONDS)
            pause += pause / 4;
    }
    return NULL;
}

static bool start_serving(void) {
    /* The program's signals are for its own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, serve, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

int start_queue(void *ring, uint64_t ring_bytes, uint64_t *read_index) {
    pid_t earlier = atomic_exchange(&server, getpid());
    if (earlier && earlier != getpid()) {
        lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
        memset(queues, 0, sizeof queues);
    }
    if (earlier != getpid() && !start_serving()) {
        server = 0;
        return -1;
    }
    pthread_mutex_lock(&lock);
    unsigned id = 0;
    while (id < MAX_QUEUES && queues[id].ring)
        id++;
    if (id < MAX_QUEUES) {
        queues[id] = (struct queue){ring, ring_bytes / sizeof(struct packet), (_Atomic uint64_t *)read_index};
        ids_in_use = id < ids_in_use ? ids_in_use : id + 1;
    }
    pthread_mutex_unlock(&lock);
    return id < MAX_QUEUES ? (int)id : -1;
}

void stop_queue(uint32_t id) {
    pthread_mutex_lock(&lock);
    if (id < MAX_QUEUES)
        queues[id].ring = NULL;
    pthread_mutex_unlock(&lock);
}

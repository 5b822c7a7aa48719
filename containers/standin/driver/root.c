/* Chooses the topology: the one in STANDIN_ROOT, or one written on first use from STANDIN_GPUS. */
#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "standin.h"

static char *root;
/* The process that wrote the folder and will remove it. */
static pid_t author;

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static char *make_scratch_folder(void) {
    const char *parents[] = {variable("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t i = 0; i < sizeof parents / sizeof *parents; i++) {
        char path[PATH_MAX];
        if (parents[i] && snprintf(path, sizeof path, "%s/standin-XXXXXX", parents[i]) > 0 && mkdtemp(path))
            return realpath(path, NULL);
    }
    return NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    return remove(path);
}

__attribute__((destructor)) static void remove_scratch_folder(void) {
    if (root && author == getpid())
        nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* Carrying on would look like a host with no GPU, and hide the mistake. */
static void give_up(void) {
    remove_scratch_folder();
    _exit(2);
}

static void choose_root(void) {
    const char *given = variable("STANDIN_ROOT"), *targets = variable("STANDIN_GPUS");
    if (!given && !targets)
        return;
    root = given ? realpath(given, NULL) : make_scratch_folder();
    if (!root) {
        perror(given ? "standin: STANDIN_ROOT" : "standin: no folder for the topology");
        give_up();
    }
    if (given)
        return;
    author = getpid();
    if (!write_topology(root, targets, variable("STANDIN_DRIVER"), false))
        give_up();
}

const char *standin_root(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_root);
    return root;
}

long long node_value(int node, const char *key) {
    char path[PATH_MAX], name[64];
    snprintf(path, sizeof path, TOPOLOGY "/nodes/%d/%s", node, key ? "properties" : "gpu_id");
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    long long value;
    bool found = !key && fscanf(file, "%lld", &value) == 1;
    while (key && !found && fscanf(file, "%63s %lld", name, &value) == 2)
        found = strcmp(name, key) == 0;
    fclose(file);
    return found ? value : -1;
}

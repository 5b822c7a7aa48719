/* Chooses the topology: the one in STANDIN_ROOT, or one written on first use from STANDIN_GPUS. */
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "standin.h"

static char root[PATH_MAX];
/* The process that wrote the folder and will remove it. */
static pid_t author;

static bool make_scratch_folder(void) {
    /* Beside the harness's file, no program that lists its own temporary folder comes upon it. */
    const char *places[][2] = {
        {setting("GFXMATRIX_STANDIN_MARK"), "-"}, {getenv("TMPDIR"), "/standin-"}, {"/tmp", "/standin-"},
        {"/dev/shm", "/standin-"},
    };
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        char path[PATH_MAX];
        if (!places[i][0] || !*places[i][0])
            continue;
        if (snprintf(path, sizeof path, "%s%sXXXXXX", places[i][0], places[i][1]) > 0 && mkdtemp(path))
            return realpath(path, root) != NULL;
    }
    return false;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    return remove(path);
}

__attribute__((destructor)) static void remove_scratch_folder(void) {
    if (author == getpid())
        nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* Carrying on would look like a host with no GPU, and hide the mistake. */
static void give_up(void) {
    record_unserved("its own start");
    record_opening();
    remove_scratch_folder();
    _exit(2);
}

static void choose_root(void) {
    const char *given = setting("STANDIN_ROOT"), *list = setting("STANDIN_GPUS");
    if (!given && !list)
        return;
    if (given ? !realpath(given, root) : !make_scratch_folder()) {
        perror(given ? "standin: STANDIN_ROOT" : "standin: no folder for the topology");
        give_up();
    }
    if (given)
        return;
    author = getpid();
    if (!write_topology(root, list, setting("STANDIN_DRIVER"), false))
        give_up();
}

const char *standin_root(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_root);
    return *root ? root : NULL;
}

bool read_node_file(int node, const char *name, char *text, size_t size) {
    char path[PATH_MAX + 128];
    snprintf(path, sizeof path, "%s" TOPOLOGY "/nodes/%d/%s", root, node, name);
    int fd = open_plainly(path, O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    return true;
}

long long node_value(int node, const char *key) {
    char text[4096] = "\n", line_start[64];
    if (!read_node_file(node, key ? "properties" : "gpu_id", text + 1, sizeof text - 1))
        return -1;
    snprintf(line_start, sizeof line_start, key ? "\n%s " : "\n", key);
    const char *line = strstr(text, line_start);
    unsigned long long value;
    return line && read_number(line + strlen(line_start), &value) ? (long long)value : -1;
}

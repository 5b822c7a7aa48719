/* Tells the harness what every process of a probe did with the driver. containers/worker/virtual_gpu.py reads it.
 *
 * The file that GFXMATRIX_STANDIN_MARK names exists once a device was opened. Beside it, `.events` has a line for
 * each event, and `.launches` holds two counters. Both are whole at any moment, so a crash loses nothing. */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "standin.h"

#define MAX_UNSERVED 64

/* Of the program's own kernels, then of the runtime's. */
static _Atomic uint64_t *launches;

static int open_record(const char *suffix, int flags) {
    const char *mark = setting("GFXMATRIX_STANDIN_MARK");
    char path[PATH_MAX];
    if (!mark || snprintf(path, sizeof path, "%s%s", mark, suffix) >= (int)sizeof path)
        return -1;
    return open_plainly(path, flags | O_CREAT | O_CLOEXEC, 0644);
}

void record_opening(void) {
    int fd = open_record("", O_WRONLY);
    if (fd >= 0)
        close(fd);
    if (launches || (fd = open_record(".launches", O_RDWR)) < 0)
        return;
    const size_t size = 2 * sizeof *launches;
    void *shared = ftruncate(fd, size) ? MAP_FAILED : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared != MAP_FAILED)
        launches = shared;
    close(fd);
}

void record(const char *format, ...) {
    const int error_before = errno, fd = open_record(".events", O_WRONLY | O_APPEND);
    if (fd >= 0) {
        char line[1024];
        va_list values;
        va_start(values, format);
        size_t length = vsnprintf(line, sizeof line, format, values);
        va_end(values);
        length = length < sizeof line ? length : sizeof line - 1;
        line[length] = '\n';
        (void)!write(fd, line, length + 1);
        close(fd);
    }
    errno = error_before;
}

void record_unserved(const char *call) {
    static atomic_uint count;
    if (count++ < MAX_UNSERVED)
        record("unserved %s", call);
}

void record_launch(bool is_the_runtimes_own) {
    if (launches)
        launches[is_the_runtimes_own]++;
}

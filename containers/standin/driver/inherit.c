/* Keeps a virtual GPU there for every descendant, as a real one is, whatever a program does to its variables.
 *
 * So LD_PRELOAD stays free: a program may set it to anything, and this library is added after that. */
#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "standin.h"

#define PRELOAD "LD_PRELOAD"

static const char *const names[] = {"GFXMATRIX_VIRTUAL", "GFXMATRIX_STANDIN_MARK", "STANDIN_GPUS"};
/* `NAME=value` for each. Copies, since a program may write over its first variables. */
static char kept[COUNT_OF(names)][PATH_MAX];
/* Null unless the harness has put this library into LD_PRELOAD. */
static const char *own_path;

static const char *value_in(const char *entry, const char *name) {
    size_t length = strlen(name);
    return strncmp(entry, name, length) == 0 && entry[length] == '=' ? entry + length + 1 : NULL;
}

const char *setting(const char *name) {
    const char *value = NULL;
    for (size_t i = 0; own_path && !value && i < COUNT_OF(kept); i++)
        value = value_in(kept[i], name);
    value = value ? value : getenv(name);
    return value && *value ? value : NULL;
}

static bool is_kept(const char *entry) {
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (value_in(entry, names[i]))
            return true;
    return false;
}

static const char *preload_in(char *const variables[], size_t *count) {
    const char *preload = "";
    for (*count = 0; variables && variables[*count]; ++*count)
        if (value_in(variables[*count], PRELOAD))
            preload = value_in(variables[*count], PRELOAD);
    return preload;
}

static char **complete(char *const given[], const char *preload, char *entry, char **all) {
    char **end = all;
    for (; given && *given; given++)
        if (!is_kept(*given) && !value_in(*given, PRELOAD))
            *end++ = *given;
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        if (*kept[i])
            *end++ = kept[i];
    bool has_it = strstr(preload, own_path);
    sprintf(entry, PRELOAD "=%s%s%s", preload, has_it || !*preload ? "" : ":", has_it ? "" : own_path);
    *end++ = entry;
    *end = NULL;
    return all;
}

/* On the caller's stack, because the child of a vfork may not allocate. */
#define COMPLETED(given)                                                                            \
    (!own_path ? (char **)(given) : ({                                                              \
        size_t count;                                                                               \
        const char *preload = preload_in(given, &count);                                            \
        char *entry = __builtin_alloca(sizeof PRELOAD + strlen(preload) + strlen(own_path) + 2);    \
        complete(given, preload, entry, __builtin_alloca((count + COUNT_OF(kept) + 2) * sizeof(char *))); \
    }))

/* Not with NEXT, whose first use may not be in the child of a vfork. */
static __typeof__(&execve) next_execve, next_execvpe;

static void find_next(void) {
    if (!next_execve) {
        next_execvpe = dlsym(RTLD_NEXT, "execvpe");
        next_execve = dlsym(RTLD_NEXT, "execve");
    }
}

__attribute__((constructor)) static void remember(void) {
    find_next();
    Dl_info self;
    const char *preload = getenv(PRELOAD);
    if (!getenv(names[0]) || !preload || !dladdr(remember, &self) || !strstr(preload, self.dli_fname))
        return;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (getenv(names[i]))
            snprintf(kept[i], sizeof kept[i], "%s=%s", names[i], getenv(names[i]));
    own_path = self.dli_fname;
}

EXPORT int execve(const char *path, char *const arguments[], char *const variables[]) {
    find_next();
    return next_execve(path, arguments, COMPLETED(variables));
}

EXPORT int execvpe(const char *name, char *const arguments[], char *const variables[]) {
    find_next();
    return next_execvpe(name, arguments, COMPLETED(variables));
}

EXPORT int execv(const char *path, char *const arguments[]) {
    return execve(path, arguments, environ);
}

EXPORT int execvp(const char *name, char *const arguments[]) {
    return execvpe(name, arguments, environ);
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const arguments[], char *const variables[]) {
    return NEXT(posix_spawn)(pid, path, actions, attributes, arguments, COMPLETED(variables));
}

EXPORT int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const arguments[], char *const variables[]) {
    return NEXT(posix_spawnp)(pid, name, actions, attributes, arguments, COMPLETED(variables));
}

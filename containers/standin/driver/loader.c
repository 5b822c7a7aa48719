/* Watches HIP load code through the HSA runtime, since the driver itself sees only anonymous memory. */
#include <dlfcn.h>
#include <elf.h>
#include <stdatomic.h>
#include <string.h>

#include "standin.h"

#define SUCCESS 0
#define GENERIC_ERROR 0x1000
#define KERNEL_ADDRESS 22
#define RUNTIMES_PREFIX "__amd_rocclr_"
/* A bit for each possible kernel would be too many, so they are hashed. Descriptors lie 64 bytes apart. */
#define KERNEL_BITS (1u << 24)
#define MAX_NAME 200

/* The code object that this thread is loading. HIP reads, loads and names its kernels in one go. */
static PER_THREAD struct {
    uint32_t flags, version;
    size_t bytes;
    bool is_unrecorded, is_the_runtimes;
} loading;

/* The kernels that a program has looked up. The runtime finds its own by other means, or under its prefix. */
static _Atomic uint8_t programs_kernels[KERNEL_BITS / 8];

/* What the caller would have been bound to without this library: with two runtimes in a process, its own. */
static void *real(const char *name, void *caller) {
    void *function = dlsym(RTLD_NEXT, name), *library;
    Dl_info of_caller;
    if (!function && dladdr(caller, &of_caller) && (library = dlopen(of_caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD))) {
        function = dlsym(library, name);
        dlclose(library);
    }
    if (!function)
        record_unserved(name);
    return function;
}

/* A library may have thousands of kernels, so each thread keeps its last answer. */
#define CALL_REAL(function, ...)                                      \
    ({                                                                \
        static PER_THREAD void *caller;                               \
        static PER_THREAD __typeof__(&function) found;                \
        if (caller != __builtin_return_address(0))                    \
            found = real(#function, caller = __builtin_return_address(0)); \
        found ? found(__VA_ARGS__) : GENERIC_ERROR;                   \
    })

bool is_the_runtimes_kernel(uint64_t address) {
    uint64_t bit = address / 64 % KERNEL_BITS;
    return !(programs_kernels[bit / 8] & 1 << bit % 8);
}

EXPORT int hsa_code_object_reader_create_from_memory(const Elf64_Ehdr *code, size_t bytes, uint64_t *reader) {
    bool is_elf = code && bytes >= sizeof *code && memcmp(code->e_ident, ELFMAG, SELFMAG) == 0;
    loading.flags = is_elf ? code->e_flags : 0;
    loading.version = is_elf ? code->e_ident[EI_ABIVERSION] + 2 : 0;
    loading.bytes = bytes;
    return CALL_REAL(hsa_code_object_reader_create_from_memory, code, bytes, reader);
}

EXPORT int hsa_executable_load_agent_code_object(uint64_t executable, uint64_t agent, uint64_t reader,
                                                 const char *options, uint64_t *loaded) {
    int status = CALL_REAL(hsa_executable_load_agent_code_object, executable, agent, reader, options, loaded);
    loading.is_unrecorded = status == SUCCESS && loading.version;
    return status;
}

EXPORT int hsa_executable_get_symbol_by_name(uint64_t executable, const char *name, const uint64_t *agent,
                                             uint64_t *symbol) {
    int status = CALL_REAL(hsa_executable_get_symbol_by_name, executable, name, agent, symbol);
    if (status != SUCCESS)
        return status;
    loading.is_the_runtimes = strncmp(name, RUNTIMES_PREFIX, strlen(RUNTIMES_PREFIX)) == 0;
    if (loading.is_unrecorded) {
        int length = strcspn(name, "\n");
        record("code %u %u %zu %.*s", loading.flags, loading.version, loading.bytes,
               length < MAX_NAME ? length : MAX_NAME, name);
    }
    loading.is_unrecorded = false;
    return status;
}

EXPORT int hsa_executable_symbol_get_info(uint64_t symbol, int attribute, void *value) {
    int status = CALL_REAL(hsa_executable_symbol_get_info, symbol, attribute, value);
    if (status == SUCCESS && attribute == KERNEL_ADDRESS && !loading.is_the_runtimes) {
        uint64_t bit = *(uint64_t *)value / 64 % KERNEL_BITS;
        programs_kernels[bit / 8] |= 1 << bit % 8;
    }
    return status;
}

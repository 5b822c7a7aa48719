/* Reads a list of GPUs: targets split by commas, each with any properties after colons. */
#include <string.h>

#include "standin.h"

#define MAX_PROPERTY 100000

const char *read_number(const char *text, unsigned long long *number) {
    for (*number = 0; *text >= '0' && *text <= '9'; text++)
        *number = *number * 10 + (*text - '0');
    return text;
}

static unsigned hex_digit(char digit) {
    return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

/* gfx90a is 90010: a decimal major, then a hex digit each for minor and stepping. Zero for a bad name. */
static unsigned version_of(const char *name, size_t length) {
    if (length < 6 || length > 7 || strncmp(name, "gfx", 3) != 0)
        return 0;
    const char *digits = name + 3;
    if (strspn(digits, "0123456789") < length - 5 || strspn(digits, "0123456789abcdef") != length - 3)
        return 0;
    unsigned major = length == 6 ? hex_digit(digits[0]) : hex_digit(digits[0]) * 10 + hex_digit(digits[1]);
    return major * 10000 + hex_digit(name[length - 2]) * 100 + hex_digit(name[length - 1]);
}

static bool read_property(struct gpu *gpu, const char *text, size_t length) {
    const struct {
        const char *key;
        unsigned *value, least;
    } numbers[] = {
        {"units=", &gpu->units, 1},     {"dies=", &gpu->dies, 1},
        {"wave=", &gpu->wave, 1},       {"lds=", &gpu->lds, 1},
        {"vram=", &gpu->vram, 1},       {"xnack=", &gpu->xnack, 0},
        {"sramecc=", &gpu->sramecc, 0}, {"integrated=", &gpu->integrated, 0},
    };
    if (strncmp(text, "name=", 5) == 0) {
        memset(gpu->name, 0, sizeof gpu->name);
        for (size_t i = 0; i < length - 5 && i < sizeof gpu->name - 1; i++)
            gpu->name[i] = text[5 + i] == '_' ? ' ' : text[5 + i];
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        size_t key_length = strlen(numbers[i].key);
        if (strncmp(text, numbers[i].key, key_length) != 0)
            continue;
        unsigned long long value;
        bool is_whole = length > key_length && read_number(text + key_length, &value) == text + length;
        if (!is_whole || value < numbers[i].least || value > MAX_PROPERTY)
            return false;
        *numbers[i].value = value;
        return true;
    }
    return false;
}

int parse_gpus(const char *list, struct gpu gpus[MAX_GPUS]) {
    int count = 0;
    for (const char *at = list; *(at += strspn(at, ", ")); count++) {
        size_t length = strcspn(at, ":, ");
        unsigned version = version_of(at, length);
        if (count == MAX_GPUS || !version)
            return 0;
        /* With no properties, it is a small GPU of its family. */
        gpus[count] = (struct gpu){
            .version = version,
            .units = 8,
            .dies = 1,
            .wave = version >= 100000 ? 32 : 64,
            .lds = 64,
            .vram = 8,
            .xnack = 1,
            .sramecc = 1,
            .name = "Stand-in GPU",
        };
        for (at += length; *at == ':'; at += length) {
            length = strcspn(++at, ":, ");
            if (!read_property(&gpus[count], at, length))
                return 0;
        }
    }
    return count;
}

#include "kernels/cpu/processor.h"

#include <string.h>

#if defined(__x86_64__)

static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512vnni(void) {
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}

enum { DEFAULT_FLOAT_MODE = 0x1f80, STATUS_FLAGS = 0x3f };

static FloatMode read_float_mode(void) {
    return __builtin_ia32_stmxcsr();
}

static void write_float_mode(FloatMode mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}

#elif defined(__aarch64__)

#include <sys/auxv.h>

static bool has_neondot(void) {
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
}

enum { DEFAULT_FLOAT_MODE = 0, STATUS_FLAGS = 0 };

static FloatMode read_float_mode(void) {
    FloatMode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static void write_float_mode(FloatMode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}

#else
#error "weft runs on x86-64 and AArch64"
#endif

/* The best first. */
static const struct {
    const InstructionSet *set;
    bool (*is_present)(void); /* null: always */
} candidates[] = {
#if defined(__x86_64__)
    {&instruction_set_avx512vnni, has_avx512vnni},
    {&instruction_set_avx512, has_avx512},
    {&instruction_set_avx2, has_avx2},
#else
    {&instruction_set_neondot, has_neondot},
#endif
    {&instruction_set_generic, NULL},
};

static bool is_present(int candidate) {
    return !candidates[candidate].is_present || candidates[candidate].is_present();
}

void list_instruction_sets(Text *text) {
    const char *separator = "";
    for (int i = 0; i < COUNT_OF(candidates); i++) {
        if (is_present(i)) {
            text_format(text, "%s%s", separator, candidates[i].set->name);
            separator = ", ";
        }
    }
}

const InstructionSet *choose_instruction_set(const char *name, Error *error) {
    bool known = false;
    for (int i = 0; i < COUNT_OF(candidates); i++) {
        if (name && strcmp(name, candidates[i].set->name) != 0)
            continue;
        if (is_present(i))
            return candidates[i].set;
        known = true;
    }
    Text present = {0};
    list_instruction_sets(&present);
    if (known)
        error_set(error, STATUS_DEVICE, "this processor lacks the instruction set '%s'; it has %s",
                  name, text_view(&present));
    else
        error_set(error, STATUS_BAD_ARGUMENT, "unknown instruction set '%s'; this processor has %s",
                  name, text_view(&present));
    text_release(&present);
    return NULL;
}

/* Writing the mode is slow, and nearly every thread has the default already. */
static bool is_default(FloatMode mode) {
    return (mode & ~(FloatMode)STATUS_FLAGS) == DEFAULT_FLOAT_MODE;
}

FloatMode float_mode_reset(void) {
    FloatMode mode = read_float_mode();
    if (!is_default(mode))
        write_float_mode(DEFAULT_FLOAT_MODE);
    return mode;
}

void float_mode_restore(FloatMode mode) {
    if (!is_default(mode))
        write_float_mode(mode);
}

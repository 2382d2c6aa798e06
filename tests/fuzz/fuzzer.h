/* What libFuzzer calls, and what it offers. */
#ifndef WEFT_TESTS_FUZZER_H
#define WEFT_TESTS_FUZZER_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t max_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

/* A finding that no sanitizer would make. */
_Noreturn static inline void found(const char *what, const char *detail) {
    (void)printf("SUMMARY: weft: %s: %s\n", what, detail);
    (void)fflush(stdout);
    abort();
}

#endif

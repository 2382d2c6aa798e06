/* Compares a result with ONNX's expected one, by the rules of ONNX's own test runner. */
#ifndef WEFT_TESTS_NODE_COMPARE_H
#define WEFT_TESTS_NODE_COMPARE_H

#include "api/weft.h"

#include <stdbool.h>

/* Why a case failed. */
typedef struct {
    char text[4096];
} Verdict;

/* Gives false. */
bool reject(Verdict *verdict, const char *format, ...) __attribute__((format(printf, 2, 3)));

bool compare_tensors(const char *name, const weft_tensor *found, const weft_tensor *expected,
                     Verdict *verdict);

#endif

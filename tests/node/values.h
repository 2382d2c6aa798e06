/* Reads the inputs and outputs of ONNX's test data, which may be sequences and optionals. */
#ifndef WEFT_TESTS_NODE_VALUES_H
#define WEFT_TESTS_NODE_VALUES_H

#include "tests/node/compare.h"

/* The file holds what the port takes. An empty optional gives null. */
bool load_value(const char *path, const weft_port *port, weft_tensor **value, Verdict *verdict);

bool compare_values(const char *name, const weft_tensor *found, const weft_tensor *expected,
                    Verdict *verdict);

#endif

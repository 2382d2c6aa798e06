/* Makes the library's allocations fail, and counts what it has not freed. It stands in for malloc
 * and its kin, mmap, pthread_create and the arenas' functions, in a program that is linked with the
 * --wrap options of tests/CMakeLists.txt. */
#ifndef WEFT_TESTS_FAILING_ALLOCATOR_H
#define WEFT_TESTS_FAILING_ALLOCATOR_H

#include <stdbool.h>

enum { NO_ALLOCATION = -1 };

/* Counts from 0 again. That allocation will fail, and with `lasts` all later ones too. */
void fail_allocation(long number, bool lasts);

/* Lets them all succeed again, and tells whether any has failed. */
bool stop_failing(void);

long allocations_made(void);

/* Of the latest series in which none was to fail: whether that allocation was the first that this
 * program made from its place in the code, which is its caller and that one's caller. */
bool is_first_of_its_place(long number);

/* Blocks, mappings and threads. */
long allocations_held(void);

#endif

/* For the tests that use weft as a program does: a small model in memory, and assertions. */
#ifndef WEFT_TESTS_EMBEDDING_H
#define WEFT_TESTS_EMBEDDING_H

#include <weft.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>

#include <cmocka.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { IS_SANITIZED = 1 };
#else
enum { IS_SANITIZED = 0 };
#endif

/* The weights are large enough for weft to leave them where they lie. */
enum { WIDTH = 4096 };

/* Unless the status is WEFT_OK, the message must have the words. */
#define expect_status(call, wanted, words) check_status(call, wanted, words, __FILE__, __LINE__)
#define expect_ok(call) expect_status(call, WEFT_OK, "")
void check_status(weft_status found, weft_status wanted, const char *words, const char *file,
                  int line);

/* WIDTH of them: 0, 1, 2... */
const float *adder_weights(void);

/* The file of "y" = "x" + weights, both float32 [batch,WIDTH]. The weights are inside it or, with a
 * location, in that external file. The caller frees its data. */
weft_file adder_file(const char *location);

/* It frees the options, which may be null. */
weft_session *open_adder(weft_options *options);

/* Of keys and values in turn. */
#define OPTIONS(...) options_of((const char *const[]){__VA_ARGS__, NULL})
weft_options *options_of(const char *const *pairs);

/* [rows,WIDTH]. */
weft_tensor *filled_rows(int64_t rows, float value);

/* Whether it is [rows,WIDTH], and each row is the value plus so many times the weights. Neither
 * this nor filled_rows asserts, so any thread may call them. */
bool is_sum(const weft_tensor *tensor, int64_t rows, float value, int times);

/* Runs the adder on two rows, and asserts the result. */
void expect_adds(weft_session *session);

#endif

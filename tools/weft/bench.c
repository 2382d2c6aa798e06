/* weft bench */
#include "tools/weft/commands.h"
#include "tools/weft/elements.h"
#include "tools/weft/inputs.h"
#include "tools/weft/job.h"
#include "tools/weft/json_output.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/profile.h"
#include "tools/weft/ranks.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LEAST_WARMUPS = 2, WARMUP_MS = 200, LEAST_RUNS = 5, RUNS_MS = 2000, MEBIBYTE = 1 << 20 };

enum { MOST_PROFILED_RUNS = 1000, JSON_DIGITS = 6 };

typedef enum { UNIT_MS, UNIT_COUNT, UNIT_BYTES } Unit;

typedef enum {
    MEDIAN,
    MINIMUM,
    MEAN,
    P90,
    RUNS,
    LOAD,
    FIRST_RUN,
    PLAN,
    DEVICES,
    THREADS,
    WEIGHTS,
    ARENAS,
    PEAK,
    RESIDENT,
    PEAK_RESIDENT,
    FIGURE_COUNT
} FigureId;

static const struct {
    const char *key; /* in JSON */
    const char *label;
    Unit unit;
    bool from_session; /* a statistic of the library, under the same key */
} FIGURES[FIGURE_COUNT] = {
    [MEDIAN] = {"median_ms", "median", UNIT_MS},
    [MINIMUM] = {"min_ms", "fastest", UNIT_MS},
    [MEAN] = {"mean_ms", "mean", UNIT_MS},
    [P90] = {"p90_ms", "90th percentile", UNIT_MS},
    [RUNS] = {"runs", "runs", UNIT_COUNT},
    [LOAD] = {"load_ms", "loading", UNIT_MS},
    [FIRST_RUN] = {"first_run_ms", "first run", UNIT_MS},
    [PLAN] = {"plan_ms", "  of which planning", UNIT_MS, true},
    [DEVICES] = {"devices", "devices", UNIT_COUNT, true},
    [THREADS] = {"threads", "threads", UNIT_COUNT, true},
    [WEIGHTS] = {"weight_bytes", "prepared weights", UNIT_BYTES, true},
    [ARENAS] = {"arena_bytes", "arenas", UNIT_BYTES, true},
    [PEAK] = {"peak_bytes", "peak on a device", UNIT_BYTES, true},
    [RESIDENT] = {"resident_bytes", "resident memory", UNIT_BYTES},
    [PEAK_RESIDENT] = {"peak_resident_bytes", "  at its peak", UNIT_BYTES},
};

typedef struct {
    double *ms;
    size_t count, capacity;
} Timings;

/* ---- Measuring ---- */

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static bool time_run(Job *job, double *ms) {
    double start = now_ms();
    bool ok = job_run(job);
    *ms = now_ms() - start;
    bindings_drop_tensors(&job->outputs);
    return ok;
}

/* Runs `exactly` times, or if that is negative, at least `least` times and for `duration_ms`. */
static bool time_runs(Job *job, int64_t exactly, size_t least, double duration_ms,
                      Timings *timings) {
    size_t count = exactly < 0 ? least : (size_t)exactly;
    double end = exactly < 0 ? now_ms() + duration_ms : 0;
    for (timings->count = 0;; timings->count++) {
        bool goes_on = timings->count < count || now_ms() < end;
        /* The ranks' clocks differ, but they must all stop after the same run. */
        if (exactly < 0 && !ranks_follow_first(&goes_on))
            return false;
        if (!goes_on)
            return true;
        if (timings->count == timings->capacity) {
            timings->capacity = 2 * timings->capacity + 1;
            timings->ms = reallocate(timings->ms, timings->capacity, sizeof *timings->ms);
        }
        if (!time_run(job, &timings->ms[timings->count]))
            return false;
    }
}

static int compare_times(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Interpolates between the two nearest of the sorted times. */
static double quantile(const Timings *sorted, double fraction) {
    double position = fraction * (double)(sorted->count - 1);
    double below = sorted->ms[(size_t)floor(position)], above = sorted->ms[(size_t)ceil(position)];
    return below + (above - below) * (position - floor(position));
}

static void summarize(Timings *timings, double *figures) {
    qsort(timings->ms, timings->count, sizeof *timings->ms, compare_times);
    double total = 0;
    for (size_t i = 0; i < timings->count; i++)
        total += timings->ms[i];
    figures[RUNS] = (double)timings->count;
    figures[MEAN] = total / figures[RUNS];
    figures[MINIMUM] = quantile(timings, 0);
    figures[MEDIAN] = quantile(timings, 0.5);
    figures[P90] = quantile(timings, 0.9);
}

/* A field of Linux's account of this process, in bytes; NaN where there is none. */
static double process_memory(const char *field) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        return NAN;
    double bytes = NAN;
    char line[256];
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, field, strlen(field)))
            bytes = 1024 * strtod(line + strlen(field), NULL);
    fclose(status);
    return bytes;
}

static bool measure(const Arguments *arguments, Job *job, double *figures) {
    Timings timings = {.ms = allocate(1, sizeof(double)), .capacity = 1};
    int64_t warmups = option_number(arguments, OPTION_WARMUP, -1);
    int64_t runs = option_number(arguments, OPTION_RUNS, -1);
    bool ok = time_run(job, &figures[FIRST_RUN]) && job_print_notes(job) &&
              time_runs(job, warmups, LEAST_WARMUPS, WARMUP_MS, &timings) &&
              time_runs(job, runs, LEAST_RUNS, RUNS_MS, &timings);
    if (ok)
        summarize(&timings, figures);
    free(timings.ms);
    for (int id = 0; ok && id < FIGURE_COUNT; id++)
        if (FIGURES[id].from_session)
            ok = succeeded(weft_session_statistic(job->session, FIGURES[id].key, &figures[id]));
    figures[RESIDENT] = process_memory("VmRSS:");
    figures[PEAK_RESIDENT] = process_memory("VmHWM:");
    return ok;
}

/* Timing each kernel slows a run down, so the profile has runs of its own. Its session takes the
 * memory of the first. */
static bool take_profile(const Arguments *arguments, Job *job, double runs, weft_report **profile) {
    weft_session_free(job->session);
    job->session = NULL;
    char *count = format_text("%.0f", fmin(runs, MOST_PROFILED_RUNS));
    weft_options *options;
    bool ok =
        succeeded(library_options(arguments, &options)) &&
        succeeded(weft_options_set(options, "runs", count)) &&
        succeeded(ranks_together(weft_profile(job->model, job->inputs.items, job->inputs.count,
                                              ranks_communicator(), options, profile))) &&
        print_report_notes(*profile);
    weft_options_free(options);
    free(count);
    return ok;
}

/* ---- Printing ---- */

static void print_table(const Job *job, const double *figures) {
    for (size_t i = 0; i < job->inputs.count; i++) {
        write_escaped(stdout, job->inputs.items[i].name);
        fputs(": ", stdout);
        write_tensor_type(stdout, job->inputs.items[i].tensor);
        putchar('\n');
    }
    for (int id = 0; id < FIGURE_COUNT; id++) {
        printf("%-20s", FIGURES[id].label);
        if (FIGURES[id].unit == UNIT_MS)
            printf("%10.3f ms\n", figures[id]);
        else if (FIGURES[id].unit == UNIT_BYTES)
            printf("%10.1f MiB\n", figures[id] / MEBIBYTE);
        else
            printf("%10.0f\n", figures[id]);
    }
}

static void print_json(const double *figures, const weft_report *profile) {
    json_t *object = json_object();
    for (int id = 0; id < FIGURE_COUNT; id++) {
        json_t *value = isnan(figures[id])            ? json_null()
                        : FIGURES[id].unit == UNIT_MS ? json_real(figures[id])
                                                      : json_integer((json_int_t)figures[id]);
        json_put(object, FIGURES[id].key, value);
    }
    if (profile)
        json_put(object, "profile", profile_as_json(profile));
    json_print(object, JSON_DIGITS);
}

bool bench_command(const Arguments *arguments) {
    Job job = {0};
    char *assumed = NULL;
    double figures[FIGURE_COUNT] = {0}, start = now_ms();
    bool ok = job_load(&job, arguments) && succeeded(job_create_session(&job, arguments));
    figures[LOAD] = now_ms() - start;
    ok = ok && job_read_inputs(&job, arguments, NULL) &&
         generate_inputs(arguments, job.model, WITH_VALUES, &job.inputs, &assumed);
    if (ok && *assumed)
        note("assuming %s; --shape sets other sizes", assumed);
    ok = ok && measure(arguments, &job, figures);
    weft_report *profile = NULL;
    if (ok && option_given(arguments, OPTION_PROFILE))
        ok = take_profile(arguments, &job, figures[RUNS], &profile);
    if (ok && option_given(arguments, OPTION_JSON)) {
        print_json(figures, profile);
    } else if (ok) {
        print_table(&job, figures);
        if (profile)
            print_profile(profile, option_given(arguments, OPTION_ALL));
    }
    weft_report_free(profile);
    free(assumed);
    job_free(&job);
    return ok;
}

/* The CPU device: streams, events, failures, the team and its threads. */
#include "kernels/cpu/waiting.h"

#include "kernels/cpu/kernel.h"

#include <fenv.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <cmocka.h>

/* How long a test waits for what must happen before it calls the device stuck. */
#define PATIENCE_NANOSECONDS ((int64_t)20 * 1000 * 1000 * 1000)

/* A launch of a function of the test. */
typedef struct Probe {
    CpuKernel kernel;
    Command command;
    bool (*body)(void *data, Team *team, Error *error);
    void *data;
} Probe;

static bool run_probe(const CpuKernel *kernel, const Buffers *buffers, Team *team, Error *error) {
    (void)buffers;
    const Probe *probe = (const Probe *)kernel;
    return probe->body(probe->data, team, error);
}

static const CpuKernelType probe_type = {.name = "probe", .run = run_probe};

static void enqueue(Device *device, int stream, const Command *command) {
    Error error;
    assert_true(cpu_backend.enqueue(device, stream, command, &error));
}

static void launch(Device *device, int stream, Probe *probe) {
    probe->kernel.type = &probe_type;
    probe->command.kind = COMMAND_LAUNCH;
    probe->command.kernel = &probe->kernel.base;
    enqueue(device, stream, &probe->command);
}

static void finish(Device *device) {
    Error error;
    int tag;
    if (!cpu_backend.finish(device, &tag, &error))
        fail_msg("%s", error.message);
}

static Device *open_device(int threads, int streams) {
    Error error;
    DeviceOptions options = {-1, threads, threads, streams, NULL};
    Device *device = cpu_backend.open(&options, &error);
    assert_non_null(device);
    return device;
}

static bool await_count(atomic_int *count, int wanted) {
    int64_t start = monotonic_time();
    while (atomic_load(count) < wanted && monotonic_time() - start < PATIENCE_NANOSECONDS)
        sched_yield();
    return atomic_load(count) >= wanted;
}

static bool count_up(void *data, Team *team, Error *error) {
    (void)team;
    (void)error;
    atomic_fetch_add((atomic_int *)data, 1);
    return true;
}

/* ---- Order ---- */

typedef struct {
    int *turn; /* not atomic, so that the thread sanitizer checks the order as well */
    int expected;
} Turn;

static bool take_turn(void *data, Team *team, Error *error) {
    (void)team;
    const Turn *turn = data;
    int found = (*turn->turn)++;
    return found == turn->expected ||
           FAIL(error, STATUS_INTERNAL, "launch %d ran in turn %d", turn->expected, found);
}

/* One event is recorded again and again, so each wait must bind to the right record. */
static void pass_baton(Device **devices, Event *event, unsigned *seed) {
    enum { STEPS = 60 };
    static Probe probes[STEPS];
    static Turn turns[STEPS];
    Command wait = {.kind = COMMAND_WAIT, .event = event};
    Command record = {.kind = COMMAND_RECORD, .event = event};
    int turn = 0;
    for (int step = 0; step < STEPS; step++) {
        Device *device = devices[rand_r(seed) % 3];
        int stream = rand_r(seed) % device->streams;
        turns[step] = (Turn){&turn, step};
        probes[step] = (Probe){.body = take_turn, .data = &turns[step]};
        enqueue(device, stream, &wait);
        launch(device, stream, &probes[step]);
        enqueue(device, stream, &record);
        if (rand_r(seed) % 8 == 0)
            cpu_backend.flush(device);
    }
    cpu_backend.flush(devices[1]);
    cpu_backend.flush(devices[2]);
    for (int i = 0; i < 3; i++)
        finish(devices[i]);
    assert_int_equal(turn, STEPS);
}

static void events_order_streams_and_devices(void **state) {
    (void)state;
    Error error;
    Device *devices[] = {open_device(1, 3), open_device(2, MAX_STREAMS), open_device(1, 1)};
    Event *event = cpu_backend.event_create(devices[0], &error);
    unsigned seed = 1;
    for (int round = 0; round < 40; round++)
        pass_baton(devices, event, &seed);
    cpu_backend.event_free(event);
    for (int i = 0; i < 3; i++)
        cpu_backend.close(devices[i]);
}

static void a_later_record_does_not_satisfy_a_wait(void **state) {
    (void)state;
    Error error;
    Device *early = open_device(1, 1), *late = open_device(1, 2);
    Event *event = cpu_backend.event_create(early, &error);
    Command record = {.kind = COMMAND_RECORD, .event = event};
    Command wait = {.kind = COMMAND_WAIT, .event = event};
    atomic_int waited = 0, recorded = 0;
    Probe after_wait = {.body = count_up, .data = &waited};
    Probe after_record = {.body = count_up, .data = &recorded};
    enqueue(early, 0, &record);
    enqueue(late, 1, &wait);
    launch(late, 1, &after_wait);
    enqueue(late, 0, &record);
    launch(late, 0, &after_record);
    cpu_backend.flush(late);
    assert_true(await_count(&recorded, 1));
    nanosleep(&(struct timespec){0, 20000000}, NULL);
    assert_int_equal(atomic_load(&waited), 0);
    finish(early);
    finish(late);
    assert_int_equal(atomic_load(&waited), 1);
    cpu_backend.event_free(event);
    cpu_backend.close(early);
    cpu_backend.close(late);
}

/* ---- Who runs what ---- */

static bool meet_another(void *data, Team *team, Error *error) {
    count_up(data, team, error);
    return await_count(data, 2) || FAIL(error, STATUS_INTERNAL, "the other never started");
}

static void two_streams_overlap(void **state) {
    (void)state;
    Device *device = open_device(2, 2);
    for (int flushed = 0; flushed < 2; flushed++) {
        nanosleep(&(struct timespec){0, 5000000}, NULL); /* so that the workers must be woken */
        atomic_int arrived = 0;
        Probe probes[2];
        for (int stream = 0; stream < 2; stream++) {
            probes[stream] = (Probe){.body = meet_another, .data = &arrived};
            launch(device, stream, &probes[stream]);
        }
        if (flushed) {
            cpu_backend.flush(device);
            assert_true(await_count(&arrived, 2));
        }
        finish(device);
    }
    cpu_backend.close(device);
}

typedef struct {
    pthread_t thread;
    bool blocks_interrupt;
    float third;
} Whereabouts;

static bool look_around(void *data, Team *team, Error *error) {
    (void)team;
    (void)error;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    volatile float one = 1;
    *(Whereabouts *)data = (Whereabouts){pthread_self(), sigismember(&blocked, SIGINT), one / 3};
    return true;
}

static void the_caller_lends_its_thread_but_not_its_rounding(void **state) {
    (void)state;
    Device *device = open_device(1, 1);
    Whereabouts found;
    Probe probe = {.body = look_around, .data = &found};
    launch(device, 0, &probe);
    fesetround(FE_DOWNWARD);
    finish(device);
    volatile float one = 1, third_rounded_down = one / 3;
    fesetround(FE_TONEAREST);
    assert_true(pthread_equal(found.thread, pthread_self()));
    assert_true(found.third == 1.0F / 3 && third_rounded_down < found.third);
    cpu_backend.close(device);
}

static void workers_block_signals(void **state) {
    (void)state;
    Device *device = open_device(1, 1);
    Whereabouts found;
    atomic_int done = 0;
    Probe probe = {.body = look_around, .data = &found}, end = {.body = count_up, .data = &done};
    launch(device, 0, &probe);
    launch(device, 0, &end);
    cpu_backend.flush(device);
    assert_true(await_count(&done, 1));
    finish(device);
    assert_true(found.blocks_interrupt);
    cpu_backend.close(device);
}

/* ---- Failures ---- */

static bool fail_with_name(void *data, Team *team, Error *error) {
    (void)team;
    return FAIL(error, STATUS_BAD_INPUT, "%s", (const char *)data);
}

static void the_lowest_failure_is_reported_and_forgotten(void **state) {
    (void)state;
    Error error;
    Device *device = open_device(2, 2);
    Event *event = cpu_backend.event_create(device, &error);
    Command record = {.kind = COMMAND_RECORD, .event = event};
    Command wait = {.kind = COMMAND_WAIT, .event = event};
    Probe first = {.command.tag = 7, .body = fail_with_name, .data = "seven"};
    Probe second = {.command.tag = 3, .body = fail_with_name, .data = "three"};
    Probe third = {.command.tag = 5, .body = fail_with_name, .data = "five"};
    launch(device, 0, &first);
    enqueue(device, 0, &record);
    enqueue(device, 1, &wait);
    launch(device, 1, &second);
    launch(device, 1, &third);
    int tag = -1;
    assert_false(cpu_backend.finish(device, &tag, &error));
    assert_int_equal(tag, 3);
    assert_int_equal(error.status, STATUS_BAD_INPUT);
    assert_string_equal(error.message, "three");

    atomic_int count = 0;
    Span span = {0};
    Probe later = {.command = {.tag = 9, .span = &span}, .body = count_up, .data = &count};
    int64_t before = monotonic_time();
    launch(device, 0, &later);
    finish(device);
    assert_int_equal(atomic_load(&count), 1);
    assert_true(before <= span.start && span.start <= span.end && span.end <= monotonic_time());
    cpu_backend.event_free(event);
    cpu_backend.close(device);
}

static void bad_options_are_explained(void **state) {
    (void)state;
    Error error;
    assert_null(cpu_backend.open(&(DeviceOptions){0, 1, 1, 1, "mmx"}, &error));
    assert_non_null(strstr(error.message, "'mmx'"));
    assert_non_null(strstr(error.message, "generic"));
    assert_null(cpu_backend.open(&(DeviceOptions){0, 0, 0, 1, NULL}, &error));
    assert_non_null(strstr(error.message, "threads"));
    assert_null(cpu_backend.open(&(DeviceOptions){0, 1, 1, MAX_STREAMS + 1, NULL}, &error));
    assert_non_null(strstr(error.message, "streams"));
}

/* ---- The team ---- */

enum { MOST_TASKS = 97 };

typedef struct {
    int runs[MOST_TASKS];
    int64_t grain;
    atomic_bool short_range;
} Tally;

static void tally_task(void *context, int64_t index, void *scratch) {
    ((char *)scratch)[SCRATCH_BYTES - 1] = 1;
    ((Tally *)context)->runs[index]++;
}

static void tally_range(void *context, int64_t begin, int64_t end, void *scratch) {
    Tally *tally = context;
    if (end - begin < tally->grain)
        atomic_store(&tally->short_range, true);
    for (int64_t index = begin; index < end; index++)
        tally_task(context, index, scratch);
}

static bool run_many_jobs(void *data, Team *team, Error *error) {
    (void)data;
    for (int job = 0; job < 4000; job++) {
        int count = job % (MOST_TASKS + 1);
        Tally tally = {.grain = min_int(count, job % 7)};
        team_run(team, count, tally_task, &tally);
        team_run_ranges(team, count, tally.grain, tally_range, &tally);
        for (int task = 0; task < MOST_TASKS; task++)
            if (tally.runs[task] != (task < count ? 2 : 0) || atomic_load(&tally.short_range))
                return FAIL(error, STATUS_INTERNAL, "task %d of %d ran %d times in two jobs", task,
                            count, tally.runs[task]);
    }
    return true;
}

static void every_task_runs_once(void **state) {
    (void)state;
    for (int threads = 1; threads <= 5; threads++) {
        Device *device = open_device(threads, 2);
        Probe probes[] = {{.body = run_many_jobs}, {.body = run_many_jobs}};
        launch(device, 0, &probes[0]);
        finish(device);
        launch(device, 0, &probes[0]);
        launch(device, 1, &probes[1]);
        finish(device);
        cpu_backend.close(device);
    }
}

typedef struct {
    atomic_int arrived, met;
} Meeting;

static void meet_two_others(void *context, int64_t index, void *scratch) {
    (void)index;
    (void)scratch;
    Meeting *meeting = context;
    atomic_fetch_add(&meeting->arrived, 1);
    if (await_count(&meeting->arrived, 3))
        atomic_fetch_add(&meeting->met, 1);
}

static bool hold_meeting(void *data, Team *team, Error *error) {
    (void)error;
    team_run(team, 3, meet_two_others, data);
    return true;
}

static int64_t process_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Spinning workers would use all of the pause, even on a busy machine a good part of it. */
static void workers_sleep_when_idle_and_wake_for_a_job(void **state) {
    (void)state;
    enum { PAUSE_NANOSECONDS = 200000000 };
    Device *device = open_device(3, 1);
    for (int round = 0; round < 2; round++) {
        Meeting meeting = {0};
        Probe probe = {.body = hold_meeting, .data = &meeting};
        launch(device, 0, &probe);
        finish(device);
        assert_int_equal(atomic_load(&meeting.met), 3);
        int64_t before = process_time();
        nanosleep(&(struct timespec){0, PAUSE_NANOSECONDS}, NULL);
        assert_in_range(process_time() - before, 0, PAUSE_NANOSECONDS / 10);
    }
    cpu_backend.close(device);
}

/* ---- Copies ---- */

static void check_copy(Device *device, size_t rows, size_t row_bytes, size_t gap) {
    size_t from_pitch = row_bytes + gap, to_pitch = row_bytes + 2 * gap;
    unsigned char *from = malloc(rows * from_pitch + 1), *to = calloc(rows * to_pitch + 1, 1);
    for (size_t i = 0; i < rows * from_pitch; i++)
        from[i] = (unsigned char)(i % 251 + 1);
    Command copy = {COMMAND_COPY, .copy = {to, from, rows, row_bytes, to_pitch, from_pitch}};
    enqueue(device, 0, &copy);
    finish(device);
    size_t wrong = to[rows * to_pitch];
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < to_pitch; i++)
            wrong += to[row * to_pitch + i] != (i < row_bytes ? from[row * from_pitch + i] : 0);
    assert_int_equal(wrong, 0);
    free(from);
    free(to);
}

static void copies_move_their_rows_and_nothing_else(void **state) {
    (void)state;
    Device *device = open_device(2, 1);
    for (size_t gap = 0; gap < 2; gap++) {
        for (size_t row_bytes = 0; row_bytes < 70; row_bytes++)
            check_copy(device, 5, row_bytes, gap);
        check_copy(device, 0, 8, gap);
        check_copy(device, 50001, 4, gap);
        check_copy(device, 3, 300001, gap);
    }
    cpu_backend.close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(events_order_streams_and_devices),
        cmocka_unit_test(a_later_record_does_not_satisfy_a_wait),
        cmocka_unit_test(two_streams_overlap),
        cmocka_unit_test(the_caller_lends_its_thread_but_not_its_rounding),
        cmocka_unit_test(workers_block_signals),
        cmocka_unit_test(the_lowest_failure_is_reported_and_forgotten),
        cmocka_unit_test(bad_options_are_explained),
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(workers_sleep_when_idle_and_wake_for_a_job),
        cmocka_unit_test(copies_move_their_rows_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

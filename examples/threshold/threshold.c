/* Picks a detector's threshold for a fixed number of false positives, on several ranks.
 *
 *     mpirun -n 3 threshold MODEL.onnx 10 negatives0.pb negatives1.pb negatives2.pb
 *
 * Each rank reads its own file: an ONNX tensor of samples, any number of them, in which there is
 * nothing to find. The model's first output has the float32 scores of its candidates, sample by
 * sample, so each score is a false positive. No rank could pick the threshold from its own scores
 * alone, and an average of the ranks' thresholds would be wrong. */
#include <weft_mpi.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    weft_model *model;
    weft_options *options;
    weft_session *session;
    weft_tensor *samples, *own_scores, *all_scores;
} Work;

static weft_status load(Work *work, const char *model, const char *samples) {
    weft_status status = weft_model_load(model, &work->model);
    if (status == WEFT_OK)
        status = weft_tensor_load(samples, &work->samples);
    if (status == WEFT_OK)
        status = weft_options_create(&work->options);
    if (status == WEFT_OK)
        status = weft_options_set(work->options, "feed", "share");
    return status;
}

/* These calls are collective, so they succeed or fail on all ranks alike. */
static weft_status score(Work *work, const weft_communicator *ranks) {
    weft_binding input = {weft_port_name(weft_model_input(work->model, 0)), work->samples};
    weft_binding output = {weft_port_name(weft_model_output(work->model, 0)), NULL};
    weft_status status =
        weft_session_create_on_ranks(work->model, ranks, work->options, &work->session);
    if (status == WEFT_OK)
        status = weft_session_run(work->session, &input, 1, &output, 1, NULL);
    work->own_scores = output.tensor;
    if (status == WEFT_OK)
        status = weft_ranks_all_gather(ranks, work->own_scores, 0, NULL, &work->all_scores);
    if (status == WEFT_OK && weft_tensor_type(work->all_scores) != WEFT_FLOAT32)
        status = weft_ranks_agree(ranks, WEFT_BAD_MODEL, "the scores must be float32", NULL);
    return status;
}

static int highest_first(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a < b) - (a > b);
}

/* At most `allowed` scores lie above the threshold. */
static void print_threshold(const weft_tensor *all_scores, size_t allowed) {
    float *scores = weft_tensor_data(all_scores);
    size_t count = weft_tensor_bytes(all_scores) / sizeof *scores;
    qsort(scores, count, sizeof *scores, highest_first);
    printf("scores: %zu\nthreshold: %.9g\n", count, allowed < count ? scores[allowed] : -INFINITY);
}

static void release(Work *work) {
    weft_tensor_free(work->samples);
    weft_tensor_free(work->own_scores);
    weft_tensor_free(work->all_scores);
    weft_session_free(work->session);
    weft_options_free(work->options);
    weft_model_free(work->model);
}

static weft_status pick_threshold(const weft_communicator *ranks, int argc, char **argv) {
    char *end = NULL;
    long allowed = argc > 2 ? strtol(argv[2], &end, 10) : -1;
    if (argc != 3 + ranks->rank_count || allowed < 0 || end == argv[2] || *end)
        return weft_ranks_agree(ranks, WEFT_BAD_ARGUMENT,
                                "expected MODEL FALSE_POSITIVES and a .pb file for each rank",
                                NULL);
    Work work = {0};
    weft_status status = load(&work, argv[1], argv[3 + ranks->rank]);
    /* A rank that fails on its own tells the others, which would otherwise wait for it. */
    status = weft_ranks_agree(ranks, status, weft_last_error(), NULL);
    if (status == WEFT_OK)
        status = score(&work, ranks);
    if (status == WEFT_OK && ranks->rank == 0)
        print_threshold(work.all_scores, (size_t)allowed);
    release(&work);
    return status;
}

int main(int argc, char **argv) {
    int provided = 0;
    weft_communicator *ranks = NULL;
    if (MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS ||
        weft_mpi_create(MPI_COMM_WORLD, &ranks) != MPI_SUCCESS) {
        fputs("threshold: cannot start MPI\n", stderr);
        return EXIT_FAILURE;
    }
    weft_status status = pick_threshold(ranks, argc, argv);
    if (status == WEFT_RANK_LOST || (status != WEFT_OK && ranks->rank == 0))
        fprintf(stderr, "threshold: %s\n", weft_last_error());
    if (status == WEFT_RANK_LOST)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    weft_mpi_free(ranks);
    MPI_Finalize();
    return status == WEFT_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

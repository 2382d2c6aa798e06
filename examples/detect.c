/* Runs the example detector over two devices, on two black pictures with a bright square each.
 *
 *     detect examples/detector/detector.onnx */
#include <weft.h>

#include <stdio.h>

enum { PICTURES = 2, CHANNELS = 3, SIDE = 128, COLUMNS = 7 };

static float pixels[PICTURES][CHANNELS][SIDE][SIDE];

static void draw_squares(void) {
    for (int picture = 0; picture < PICTURES; picture++)
        for (int channel = 0; channel < CHANNELS; channel++)
            for (int y = 20; y < 50; y++)
                for (int x = 20; x < 50; x++)
                    pixels[picture][channel][y][x + 50 * picture] = 0.8F;
}

static void print_detections(const weft_tensor *detections) {
    const float *row = weft_tensor_data(detections);
    for (int64_t i = 0; i < weft_tensor_dims(detections)[0]; i++, row += COLUMNS)
        printf("picture %.0f: class %.0f from (%.0f, %.0f) to (%.0f, %.0f)\n", row[0], row[5],
               row[1], row[2], row[3], row[4]);
}

int main(int argc, char **argv) {
    weft_model *model = NULL;
    weft_options *options = NULL;
    weft_session *session = NULL;
    weft_binding input = {"images", NULL};
    weft_binding output = {"detections", NULL};
    const int64_t dims[] = {PICTURES, CHANNELS, SIDE, SIDE};
    draw_squares();

    int failed = weft_model_load(argc > 1 ? argv[1] : "detector.onnx", &model) ||
                 weft_options_create(&options) ||
                 weft_options_set(options, "devices", "cpu:0,cpu:1") ||
                 weft_session_create(model, options, &session) ||
                 weft_tensor_wrap(WEFT_FLOAT32, 4, dims, pixels, &input.tensor) ||
                 weft_session_run(session, &input, 1, &output, 1, NULL);
    if (failed)
        (void)fprintf(stderr, "%s\n", weft_last_error());
    else
        print_detections(output.tensor);

    weft_tensor_free(output.tensor);
    weft_tensor_free(input.tensor);
    weft_session_free(session);
    weft_options_free(options);
    weft_model_free(model);
    return failed;
}

/* Inference on two devices: `detect examples/detector/detector.onnx` finds two bright squares. */
#include <stdio.h>
#include <weft.h>

int main(int argc, char **argv) {
    static float pixels[2][3][128][128];
    for (int plane = 0; plane < 2 * 3; plane++)
        for (int y = 20; y < 50; y++)
            for (int x = 20; x < 50; x++)
                pixels[plane / 3][plane % 3][y][x + plane / 3 * 50] = 0.8F;

    weft_model *model = NULL;
    weft_options *options = NULL;
    weft_session *session = NULL;
    weft_binding input = {"images", NULL}, output = {"detections", NULL};
    const int64_t dims[] = {2, 3, 128, 128};
    int failed = weft_model_load(argc > 1 ? argv[1] : "detector.onnx", &model) ||
                 weft_options_create(&options) ||
                 weft_options_set(options, "devices", "cpu:0,cpu:1") ||
                 weft_session_create(model, options, &session) ||
                 weft_tensor_wrap(WEFT_FLOAT32, 4, dims, pixels, &input.tensor) ||
                 weft_session_run(session, &input, 1, &output, 1, NULL);
    if (failed)
        (void)fprintf(stderr, "%s\n", weft_last_error());
    const float *row = (const float *)weft_tensor_data(output.tensor);
    for (int64_t i = 0; !failed && i < weft_tensor_dims(output.tensor)[0]; i++, row += 7)
        printf("picture %.0f: class %.0f from (%.0f, %.0f) to (%.0f, %.0f)\n", row[0], row[5],
               row[1], row[2], row[3], row[4]);

    weft_tensor_free(output.tensor);
    weft_tensor_free(input.tensor);
    weft_session_free(session);
    weft_options_free(options);
    weft_model_free(model);
    return failed;
}

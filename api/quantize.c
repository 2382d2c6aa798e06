/* weft_quantize from top to bottom. */
#include "api/quantizer.h"

weft_model *build_quantized(const Quantizer *quantizer, const QuantizationPlan *plan,
                            Error *error) {
    Unit *unit = unit_create(error);
    const Graph *graph =
        unit ? insert_quantizers(plan, quantizer->ranges, quantizer->form, unit, error) : NULL;
    graph = graph ? upgrade_opset(graph, unit, error) : NULL;
    return model_with_graph(quantizer->folded, unit, graph, true, error);
}

static int count_nested_layers(const Node *node) {
    int count = 0;
    for (int i = 0; node->op == OP_SOURCE && i < node->attrs.source->attribute_count; i++) {
        const Attribute *attribute = &node->attrs.source->attributes[i];
        for (int n = 0; attribute->kind == ATTRIBUTE_GRAPH && n < attribute->graph->node_count; n++)
            count += is_layer(attribute->graph->nodes[n]) +
                     count_nested_layers(attribute->graph->nodes[n]);
    }
    return count;
}

static void note_plan(Quantizer *quantizer, const QuantizationPlan *plan) {
    DataJob *job = &quantizer->job;
    int layers = 0, nested = 0, counts[PART_TIE + 1] = {0};
    for (int n = 0; n < plan->graph->node_count; n++) {
        const Node *node = plan->graph->nodes[n];
        layers += is_layer(node);
        nested += count_nested_layers(node);
        counts[plan->parts[n]]++;
        if (plan->parts[n] == PART_DECODING)
            data_job_note(job, "node \"%s\" (%s) stays in float, since it only decodes results",
                          node->attrs.source->name, node->attrs.source->op_type);
    }
    if (nested > 0)
        data_job_note(job, "the layers inside If, Loop and Scan stay in float: %d", nested);
    data_job_note(job, "quantized %d of %d layers and %d residual inputs, with %d scales by %s",
                  counts[PART_LAYER], layers, counts[PART_RESIDUAL], plan->scale_count,
                  method_names[quantizer->calibration.method]);
}

weft_status weft_quantize(const weft_model *model, const weft_data *data,
                          const weft_communicator *communicator, const weft_options *options,
                          weft_model **quantized, weft_report **report) {
    Error *error = thread_error();
    Quantizer quantizer = {.model = model};
    weft_model *made = NULL;
    if (data_job_start(&quantizer.job, "quantizing", data, communicator, options, quantize_keys,
                       error) &&
        GIVEN(model) && GIVEN(quantized) && read_quantize_options(&quantizer, options, error) &&
        calibrate_model(&quantizer, error) && meet_budget(&quantizer, error)) {
        note_plan(&quantizer, &quantizer.plan);
        made = build_quantized(&quantizer, &quantizer.plan, error);
    }
    weft_status status = data_job_end(&quantizer.job, made != NULL, report);
    if (status != WEFT_OK)
        weft_model_free(made);
    if (quantized)
        *quantized = status == WEFT_OK ? made : NULL;
    weft_model_free(quantizer.folded);
    arena_release(&quantizer.arena);
    return status;
}

#include "graph/source.h"

#include "graph/annotation.h"

#include <string.h>

/* These are folded into the node that reads them. */
static bool prepares_operand(const SourceNode *source) {
    static const char *const types[] = {"Cast",           "DequantizeLinear", "Pad",
                                        "QuantizeLinear", "Reshape",          "Transpose"};
    for (int i = 0; i < COUNT_OF(types); i++)
        if (strcmp(source->op_type, types[i]) == 0)
            return true;
    return false;
}

const SourceNode *principal_origin(Origins origins) {
    for (int i = 0; i < origins.count; i++)
        if (!prepares_operand(origins.nodes[i]))
            return origins.nodes[i];
    return origins.count > 0 ? origins.nodes[0] : NULL;
}

const Annotation *find_annotation(const SourceNode *source, const Configuration *configuration) {
    for (int i = 0; i < source->annotation_count; i++)
        if (source->annotations[i].configuration == configuration)
            return &source->annotations[i];
    return NULL;
}

int annotated_stage(const SourceNode *source, const Configuration *configuration) {
    const Annotation *annotation = find_annotation(source, configuration);
    return annotation ? annotation->stage : NO_STAGE;
}

String attribute_string(const Attribute *attribute, int index) {
    const char *plain = attribute->strings[index];
    return attribute->views ? attribute->views[index] : (String){plain, strlen(plain)};
}

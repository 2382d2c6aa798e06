#include "onnx/operators.h"

#include <stdio.h>
#include <string.h>

enum { LONGEST_NAME = 63 };

static const Operator *const families[] = {
#define X(family) family##_operators,
    OPERATOR_FAMILIES(X)
#undef X
};

bool index_operators(NameTable *operators) {
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const Operator *row = families[i]; row->name; row++)
            if (!name_set(operators, row->name, row))
                return false;
    return true;
}

const Operator *find_operator(const Model *model, const NameTable *operators,
                              const SourceNode *node) {
    for (const AddedOperator *added = model->added_operators; added; added = added->next)
        if (strcmp(added->row.name, node->op_type) == 0 && strcmp(added->domain, node->domain) == 0)
            return &added->row;
    char name[LONGEST_NAME + 1];
    int length = snprintf(name, sizeof name, "%s%s%s", node->domain, *node->domain ? "." : "",
                          node->op_type);
    if (length > LONGEST_NAME || strchr(node->op_type, '.') || node->opset > NEWEST_OPSET)
        return NULL;
    const Operator *row = name_find(operators, name);
    return row && node->opset >= row->since ? row : NULL;
}

/* The first name after `previous`, or null. */
static const char *next_name(const char *previous) {
    const char *next = NULL;
    for (int i = 0; i < COUNT_OF(families); i++)
        for (const Operator *row = families[i]; row->name; row++)
            if (strcmp(row->name, previous) > 0 && (!next || strcmp(row->name, next) < 0))
                next = row->name;
    return next;
}

void list_onnx_operators(Text *text) {
    const char *separator = "";
    for (const char *name = next_name(""); name; name = next_name(name)) {
        text_format(text, "%s%s", separator, name);
        separator = ", ";
    }
}

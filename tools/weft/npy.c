/* An .npy file is a signature, a version, a length, a Python dictionary as text, and the elements.
 */
#include "tools/weft/npy.h"

#include "tools/weft/elements.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SIGNATURE "\x93NUMPY"
#define NATIVE_ORDER (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<')

enum { VERSION_AT = 6, LENGTH_AT = 8, HEADER_ALIGNMENT = 64, LONGEST_WORD = 32 };

static const struct {
    const char *code;
    weft_type type;
} TYPES[] = {
    {"f2", WEFT_FLOAT16},  {"f4", WEFT_FLOAT32}, {"f8", WEFT_FLOAT64}, {"b1", WEFT_BOOL},
    {"i1", WEFT_INT8},     {"i2", WEFT_INT16},   {"i4", WEFT_INT32},   {"i8", WEFT_INT64},
    {"u1", WEFT_UINT8},    {"u2", WEFT_UINT16},  {"u4", WEFT_UINT32},  {"u8", WEFT_UINT64},
    {"V2", WEFT_BFLOAT16}, /* how NumPy saves the bfloat16 of ml_dtypes */
};

typedef struct {
    char descr[LONGEST_WORD];
    bool fortran_order, has_order, has_shape;
    Shape shape;
    size_t data_at;
} Header;

/* ---- The dictionary ---- */

static bool take(const char **text, const char *token) {
    *text += strspn(*text, " \t\r\n");
    if (strncmp(*text, token, strlen(token)) != 0)
        return false;
    *text += strlen(token);
    *text += strspn(*text, " \t\r\n");
    return true;
}

static bool take_string(const char **text, char word[LONGEST_WORD]) {
    const char *quote = take(text, "'") ? "'" : take(text, "\"") ? "\"" : NULL;
    if (!quote)
        return false;
    size_t length = strcspn(*text, quote);
    if (length >= LONGEST_WORD)
        return false;
    snprintf(word, LONGEST_WORD, "%.*s", (int)length, *text);
    *text += length;
    return take(text, quote);
}

static bool take_shape(const char **text, Shape *shape) {
    shape->rank = 0;
    if (!take(text, "("))
        return false;
    while (!take(text, ")")) {
        if (shape->rank == MOST_AXES || !scan_whole_number(text, &shape->dims[shape->rank++]))
            return false;
        take(text, "L"); /* Python 2 wrote 3L */
        if (!take(text, ","))
            return take(text, ")");
    }
    return true;
}

static bool take_entry(const char **text, Header *header) {
    char key[LONGEST_WORD];
    if (!take_string(text, key) || !take(text, ":"))
        return false;
    if (!strcmp(key, "descr"))
        return take_string(text, header->descr);
    if (!strcmp(key, "shape")) {
        header->has_shape = true;
        return take_shape(text, &header->shape);
    }
    header->has_order = true;
    header->fortran_order = take(text, "True");
    return !strcmp(key, "fortran_order") && (header->fortran_order || take(text, "False"));
}

static bool parse_dictionary(const char *text, Header *header) {
    if (!take(&text, "{"))
        return false;
    while (!take(&text, "}")) {
        if (!take_entry(&text, header) || (!take(&text, ",") && *text != '}'))
            return false;
    }
    return header->descr[0] && header->has_order && header->has_shape;
}

/* ---- Reading ---- */

static bool read_header(const InputFile *file, Header *header) {
    if (file->size < LENGTH_AT || memcmp(file->bytes, SIGNATURE, VERSION_AT) != 0)
        return fail("%s: not an .npy array", file->path);
    int version = file->bytes[VERSION_AT];
    if (version < 1 || version > 3)
        return fail("%s: expected .npy format version 1, 2 or 3; found %d", file->path, version);
    size_t text_at = LENGTH_AT + (version == 1 ? 2 : 4), length = 0;
    for (size_t i = text_at; file->size >= text_at && i > LENGTH_AT; i--)
        length = length << 8 | file->bytes[i - 1];
    if (file->size < text_at || length > file->size - text_at)
        return fail("%s: the file ends within its .npy header", file->path);
    header->data_at = text_at + length;
    char *text = memcpy(allocate(length + 1, 1), file->bytes + text_at, length);
    bool ok =
        parse_dictionary(text, header) ||
        fail("%s: expected the .npy header of a plain array; found %.*s", file->path,
             (int)strnlen(text, strcspn(text, "}") < 200 ? strcspn(text, "}") + 1 : 200), text);
    free(text);
    return ok;
}

static weft_type type_of(const char *descr) {
    const char *code = descr + (strchr("<>|=", descr[0]) != NULL);
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (!strcmp(code, TYPES[i].code))
            return TYPES[i].type;
    return WEFT_UNDEFINED;
}

static bool check_size(const InputFile *file, const Header *header, size_t element_size) {
    size_t expected = element_size, found = file->size - header->data_at;
    for (size_t axis = 0; axis < header->shape.rank; axis++)
        if (__builtin_mul_overflow(expected, header->shape.dims[axis], &expected))
            return fail("%s: the array's shape is too large", file->path);
    return expected == found ||
           fail("%s: the array's shape needs %zu bytes; found %zu", file->path, expected, found);
}

static void copy_from_fortran_order(Elements to, const unsigned char *from, const Shape *shape) {
    size_t size = weft_type_size(to.type);
    for (size_t source = 0; source < to.count; source++) {
        size_t rest = source, target = 0;
        for (size_t axis = 0; axis < shape->rank; axis++) {
            size_t dim = shape->dims[axis];
            target = target * dim + rest % dim;
            rest /= dim;
        }
        memcpy((unsigned char *)to.data + target * size, from + source * size, size);
    }
}

static void swap_bytes(Elements elements) {
    size_t size = weft_type_size(elements.type);
    unsigned char *element = elements.data;
    for (size_t i = 0; i < elements.count; i++, element += size)
        for (size_t low = 0; low < size / 2; low++) {
            unsigned char kept = element[low];
            element[low] = element[size - 1 - low];
            element[size - 1 - low] = kept;
        }
}

bool npy_read(const InputFile *file, weft_tensor **tensor) {
    Header header = {0};
    if (!read_header(file, &header))
        return false;
    weft_type type = type_of(header.descr);
    if (type == WEFT_UNDEFINED)
        return fail("%s: expected real numbers or booleans; found NumPy's type '%s'", file->path,
                    header.descr);
    if (!check_size(file, &header, weft_type_size(type)))
        return false;
    if (weft_tensor_create(type, header.shape.rank, header.shape.dims, tensor) != WEFT_OK)
        return fail("%s: %s", file->path, weft_last_error());

    Elements elements = elements_of(*tensor);
    if (header.fortran_order)
        copy_from_fortran_order(elements, file->bytes + header.data_at, &header.shape);
    else if (elements.count > 0)
        memcpy(elements.data, file->bytes + header.data_at, weft_tensor_bytes(*tensor));
    if (header.descr[0] == (NATIVE_ORDER == '<' ? '>' : '<'))
        swap_bytes(elements);
    /* To NumPy any byte but 0 is true. */
    for (size_t i = 0; type == WEFT_BOOL && i < elements.count; i++)
        element_write(elements, i, element_read(elements, i));
    return true;
}

/* ---- Writing ---- */

static const char *code_of(weft_type type) {
    size_t i = 0;
    while (i + 1 < COUNT_OF(TYPES) && TYPES[i].type != type)
        i++;
    return TYPES[i].code;
}

static void encode_header(const weft_tensor *tensor, weft_type type, NpyImage *image) {
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    fprintf(stream, SIGNATURE "%c%c%c%c", 1, 0, 0, 0);
    fprintf(stream, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
            weft_type_size(type) == 1 ? '|' : NATIVE_ORDER, code_of(type));
    for (size_t axis = 0; axis < weft_tensor_rank(tensor); axis++)
        fprintf(stream, "%" PRId64 ", ", weft_tensor_dims(tensor)[axis]);
    fputs("), }", stream);
    fprintf(stream, "%*s\n", (int)(HEADER_ALIGNMENT - 1 - ftell(stream) % HEADER_ALIGNMENT), "");
    image->header = builder_finish(&builder);
    image->header_size = builder.length;
    size_t length = builder.length - (LENGTH_AT + 2);
    image->header[LENGTH_AT] = (char)(length & 0xFF);
    image->header[LENGTH_AT + 1] = (char)(length >> 8);
}

NpyImage npy_encode(const weft_tensor *tensor) {
    Elements elements = elements_of(tensor), written = elements;
    NpyImage image = {.owns_data = elements.type == WEFT_BFLOAT16};
    if (image.owns_data) {
        written.type = WEFT_FLOAT32;
        written.data = allocate(elements.count, sizeof(float));
        for (size_t i = 0; i < elements.count; i++)
            element_write(written, i, element_read(elements, i));
    }
    image.data = written.data;
    image.data_size = written.count * weft_type_size(written.type);
    encode_header(tensor, written.type, &image);
    return image;
}

void npy_image_free(NpyImage *image) {
    free(image->header);
    if (image->owns_data)
        free(image->data);
}

bool npy_write(OutputFile *file, const weft_tensor *tensor) {
    NpyImage image = npy_encode(tensor);
    bool ok = output_write(file, image.header, image.header_size) &&
              output_write(file, image.data, image.data_size);
    npy_image_free(&image);
    return ok;
}

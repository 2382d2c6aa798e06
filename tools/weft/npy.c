/* An .npy file is a signature, a version, a length, a Python dictionary as text, and the elements.
 */
#include "tools/weft/npy.h"

#include "tools/weft/elements.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/narrow.h"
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
    {"f2", WEFT_FLOAT16},
    {"f4", WEFT_FLOAT32},
    {"f8", WEFT_FLOAT64},
    {"b1", WEFT_BOOL},
    {"i1", WEFT_INT8},
    {"i2", WEFT_INT16},
    {"i4", WEFT_INT32},
    {"i8", WEFT_INT64},
    {"u1", WEFT_UINT8},
    {"u2", WEFT_UINT16},
    {"u4", WEFT_UINT32},
    {"u8", WEFT_UINT64},
    /* How NumPy saves the types of ml_dtypes. Most of those of one byte become bare codes. */
    {"V2", WEFT_BFLOAT16},
    {"f1", WEFT_FLOAT8E5M2},
    {"V1", WEFT_UINT8},
};

typedef struct {
    char descr[LONGEST_WORD];
    bool fortran_order, has_order, has_shape;
    Shape shape;
} Dictionary;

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

static bool take_entry(const char **text, Dictionary *found) {
    char key[LONGEST_WORD];
    if (!take_string(text, key) || !take(text, ":"))
        return false;
    if (!strcmp(key, "descr"))
        return take_string(text, found->descr);
    if (!strcmp(key, "shape")) {
        found->has_shape = true;
        return take_shape(text, &found->shape);
    }
    found->has_order = true;
    found->fortran_order = take(text, "True");
    return !strcmp(key, "fortran_order") && (found->fortran_order || take(text, "False"));
}

static bool parse_dictionary(const char *text, Dictionary *found) {
    if (!take(&text, "{"))
        return false;
    while (!take(&text, "}")) {
        if (!take_entry(&text, found) || (!take(&text, ",") && *text != '}'))
            return false;
    }
    return found->descr[0] && found->has_order && found->has_shape;
}

/* ---- Reading ---- */

static size_t text_start(const unsigned char *prelude) {
    return LENGTH_AT + (prelude[VERSION_AT] == 1 ? 2 : 4);
}

size_t npy_header_size(const unsigned char *prelude) {
    size_t length = 0;
    for (size_t i = text_start(prelude); i > LENGTH_AT; i--)
        length = length << 8 | prelude[i - 1];
    return text_start(prelude) + length;
}

static bool read_dictionary(const InputFile *file, Dictionary *found) {
    if (file->size < LENGTH_AT || memcmp(file->bytes, SIGNATURE, VERSION_AT) != 0)
        return fail("%s: not an .npy array", file->path);
    int version = file->bytes[VERSION_AT];
    if (version < 1 || version > 3)
        return fail("%s: expected .npy format version 1, 2 or 3; found %d", file->path, version);
    size_t text_at = text_start(file->bytes);
    if (file->size < text_at || npy_header_size(file->bytes) > file->size)
        return fail("%s: the file ends within its .npy header", file->path);
    size_t length = npy_header_size(file->bytes) - text_at;
    char *text = memcpy(allocate(length + 1, 1), file->bytes + text_at, length);
    bool ok =
        parse_dictionary(text, found) ||
        fail("%s: expected the .npy header of a plain array; found %.*s", file->path,
             (int)strnlen(text, strcspn(text, "}") < 200 ? strcspn(text, "}") + 1 : 200), text);
    free(text);
    return ok;
}

static weft_type type_of(const char *descr, FixedWidth *width) {
    const char *code = descr + (strchr("<>|=", descr[0]) != NULL);
    if (fixed_width_parse(code, width))
        return WEFT_STRING;
    for (size_t i = 0; i < COUNT_OF(TYPES); i++)
        if (!strcmp(code, TYPES[i].code))
            return TYPES[i].type;
    return WEFT_UNDEFINED;
}

static size_t stored_size(const NpyHeader *header) {
    return header->type == WEFT_STRING ? header->width.units * header->width.unit_size
                                       : weft_type_size(header->type);
}

static bool check_size(const char *path, const NpyHeader *header) {
    size_t expected = stored_size(header), found = header->data_size;
    for (size_t axis = 0; axis < header->shape.rank; axis++)
        if (__builtin_mul_overflow(expected, header->shape.dims[axis], &expected))
            return fail("%s: the array's shape is too large", path);
    return expected == found ||
           fail("%s: the array's shape needs %zu bytes; found %zu", path, expected, found);
}

bool npy_read_header(const InputFile *start, size_t file_size, NpyHeader *header) {
    Dictionary found = {0};
    if (!read_dictionary(start, &found))
        return false;
    size_t data_at = npy_header_size(start->bytes);
    *header = (NpyHeader){.shape = found.shape,
                          .fortran_order = found.fortran_order,
                          .swapped = found.descr[0] == (NATIVE_ORDER == '<' ? '>' : '<'),
                          .data_at = data_at,
                          .data_size = file_size > data_at ? file_size - data_at : 0};
    header->type = type_of(found.descr, &header->width);
    header->width.swapped = header->swapped;
    if (!strcmp(found.descr, "|O"))
        return fail("%s: expected real numbers, booleans or strings; found NumPy's type '|O', "
                    "which is pickled. Save strings with .astype(str)",
                    start->path);
    if (header->type == WEFT_UNDEFINED)
        return fail("%s: expected real numbers, booleans or strings; found NumPy's type '%s'",
                    start->path, found.descr);
    return check_size(start->path, header);
}

static size_t row_major_position(const Shape *shape, size_t fortran_position) {
    size_t position = 0;
    for (size_t axis = 0; axis < shape->rank; axis++) {
        size_t dim = shape->dims[axis];
        position = position * dim + fortran_position % dim;
        fortran_position /= dim;
    }
    return position;
}

static void copy_from_fortran_order(Elements to, const unsigned char *from, const Shape *shape) {
    size_t size = weft_type_size(to.type);
    for (size_t i = 0; i < to.count; i++)
        memcpy((unsigned char *)to.data + row_major_position(shape, i) * size, from + i * size,
               size);
}

static bool decode_strings(const char *path, const NpyHeader *header, const unsigned char *from,
                           weft_tensor **tensor) {
    for (size_t i = 0, count = elements_of(*tensor).count; i < count; i++) {
        size_t position = header->fortran_order ? row_major_position(&header->shape, i) : i;
        if (!fixed_width_decode(path, header->width, from + i * stored_size(header), *tensor,
                                position)) {
            weft_tensor_free(*tensor);
            *tensor = NULL;
            return false;
        }
    }
    return true;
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

bool npy_decode(const char *path, const NpyHeader *header, const void *bytes,
                weft_tensor **tensor) {
    if (weft_tensor_create(header->type, header->shape.rank, header->shape.dims, tensor) != WEFT_OK)
        return fail("%s: %s", path, weft_last_error());
    if (header->type == WEFT_STRING)
        return decode_strings(path, header, bytes, tensor);
    Elements elements = elements_of(*tensor);
    if (header->fortran_order)
        copy_from_fortran_order(elements, bytes, &header->shape);
    else if (elements.count > 0)
        memcpy(elements.data, bytes, weft_tensor_bytes(*tensor));
    if (header->swapped)
        swap_bytes(elements);
    /* To NumPy any byte but 0 is true. */
    for (size_t i = 0; header->type == WEFT_BOOL && i < elements.count; i++)
        element_write(elements, i, element_read(elements, i));
    return true;
}

bool npy_read(const InputFile *file, weft_tensor **tensor) {
    NpyHeader header;
    return npy_read_header(file, file->size, &header) &&
           npy_decode(file->path, &header, file->bytes + header.data_at, tensor);
}

/* ---- Writing ---- */

static const char *code_of(weft_type type) {
    size_t i = 0;
    while (i + 1 < COUNT_OF(TYPES) && TYPES[i].type != type)
        i++;
    return TYPES[i].code;
}

static void encode_header(const weft_tensor *tensor, const char *code, size_t unit_size,
                          NpyImage *image) {
    TextBuilder builder;
    FILE *stream = builder_start(&builder);
    fprintf(stream, SIGNATURE "%c%c%c%c", 1, 0, 0, 0);
    fprintf(stream, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
            unit_size == 1 ? '|' : NATIVE_ORDER, code);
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

static NpyImage encode_strings(const weft_tensor *tensor) {
    FixedWidth width;
    NpyImage image = {.data = fixed_width_encode(tensor, &width), .owns_data = true};
    image.data_size = elements_of(tensor).count * width.units * width.unit_size;
    char code[LONGEST_WORD];
    snprintf(code, sizeof code, "%c%zu", width.unit_size == 1 ? 'S' : 'U', width.units);
    encode_header(tensor, code, width.unit_size, &image);
    return image;
}

NpyImage npy_encode(const weft_tensor *tensor) {
    if (weft_tensor_type(tensor) == WEFT_STRING)
        return encode_strings(tensor);
    Elements elements = elements_of(tensor), written = elements;
    NpyImage image = {.owns_data = elements.type == WEFT_BFLOAT16 || is_narrow(elements.type)};
    if (image.owns_data) {
        written.type = is_floating(elements.type) ? WEFT_FLOAT32 : carrier_of(elements.type);
        written.data = allocate(elements.count, weft_type_size(written.type));
        for (size_t i = 0; i < elements.count; i++)
            element_write(written, i, element_read(elements, i));
    }
    image.data = written.data;
    image.data_size = written.count * weft_type_size(written.type);
    encode_header(tensor, code_of(written.type), weft_type_size(written.type), &image);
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

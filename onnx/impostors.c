#include "onnx/impostors.h"

#include <string.h>
#include <strings.h>

#define LFS_POINTER "version https://git-lfs"
#define PICKLE "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX"
#define ONNX_TEXT "ONNX as text; load it with the onnx package and save it as .onnx"
#define UNPACK "; unpack it first"

enum { SNIFFED_BYTES = 256, QUOTED_BYTES = 60 };

typedef struct {
    size_t offset;
    const char *magic, *description;
} Signature;

static const Signature binary_files[] = {
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; export the model to ONNX"},
    {0, "\x80\x02", PICKLE},
    {0, "\x80\x03", PICKLE},
    {0, "\x80\x04", PICKLE},
    {0, "\x80\x05", PICKLE},
    {0, "\x1f\x8b", "a gzip archive" UNPACK},
    {0, "BZh", "a bzip2 archive" UNPACK},
    {0, "\3757zXZ", "an xz archive" UNPACK},
    {0, "\x28\xb5\x2f\xfd", "a Zstandard archive" UNPACK},
    {0, "7z\xbc\xaf", "a 7-Zip archive" UNPACK},
    {257, "ustar", "a tar archive" UNPACK},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model; export the model to ONNX"},
    {0, "\x89PNG", "a PNG picture"},
    {0, "\xff\xd8\xff", "a JPEG picture"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "GGUF", "a GGUF file"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "a model in ONNX Runtime's own format"},
    {8, "{\"", "a safetensors file, which holds weights but no graph"},
};

/* These follow any white space, in either case. */
static const Signature text_files[] = {
    {0, LFS_POINTER, "a Git LFS pointer; `git lfs pull` fetches the real file"},
    {0, "ir_version:", ONNX_TEXT},
    {0, "<\n   ir_version:", ONNX_TEXT},
    {0, "<ir_version:", ONNX_TEXT},
    {0, "<", "an HTML or XML page, perhaps from a failed download"},
    {0, "{", "JSON text"},
};

static bool has_bytes(Bytes file, size_t offset, const char *magic) {
    size_t length = strlen(magic);
    return file.size >= offset + length && memcmp(file.data + offset, magic, length) == 0;
}

static bool begins_with_text(Bytes text, const char *start) {
    size_t length = strlen(start);
    return text.size >= length && strncasecmp((const char *)text.data, start, length) == 0;
}

static bool is_space(uint8_t byte) {
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

/* The file from its first word on, or nothing if it does not begin as text. */
static Bytes text_of(Bytes file) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    for (size_t i = 0; i < file.size && i < SNIFFED_BYTES; i++)
        if (file.data[i] < ' ' && !is_space(file.data[i]))
            return (Bytes){file.data, 0};
    size_t start = has_bytes(file, 0, byte_order_mark) ? strlen(byte_order_mark) : 0;
    while (start < file.size && is_space(file.data[start]))
        start++;
    return (Bytes){file.data + start, file.size - start};
}

static const char *known_kind(Bytes file, Bytes text) {
    if (file.size == 0)
        return "an empty file";
    for (int i = 0; i < COUNT_OF(text_files); i++)
        if (begins_with_text(text, text_files[i].magic))
            return text_files[i].description;
    for (int i = 0; i < COUNT_OF(binary_files); i++)
        if (has_bytes(file, binary_files[i].offset, binary_files[i].magic))
            return binary_files[i].description;
    return NULL;
}

static int quotable_length(Bytes text) {
    size_t length = 0;
    while (length < text.size && length < QUOTED_BYTES && text.data[length] >= ' ' &&
           text.data[length] <= '~')
        length++;
    return (int)length;
}

bool fail_as_impostor(Bytes file, const char *what, const char *otherwise, Error *error) {
    Bytes text = text_of(file);
    const char *kind = known_kind(file, text);
    if (!kind && quotable_length(text) > 0)
        return FAIL(error, STATUS_BAD_MODEL, "expected %s, found text that begins \"%.*s\"", what,
                    quotable_length(text), (const char *)text.data);
    return FAIL(error, STATUS_BAD_MODEL, "expected %s, found %s", what, kind ? kind : otherwise);
}

bool is_failed_download(Bytes file) {
    Bytes text = text_of(file);
    return begins_with_text(text, LFS_POINTER) || begins_with_text(text, "<!doctype html") ||
           begins_with_text(text, "<html");
}

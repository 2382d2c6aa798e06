#include "tools/weft/inputs.h"

#include "tools/weft/array_file.h"
#include "tools/weft/conversion.h"
#include "tools/weft/folder.h"
#include "tools/weft/memory.h"
#include "tools/weft/message.h"
#include "tools/weft/picture.h"
#include "tools/weft/picture_batch.h"
#include "tools/weft/sequences.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The pictures given so far for one input, still encoded. Owns the files and their paths. */
typedef struct {
    InputFile *files;
    size_t count;
} Album;

typedef struct {
    const weft_model *model;
    Bindings *inputs;
    Album *albums; /* one for each of the model's inputs */
} Reader;

/* ---- Pictures ---- */

static Album *album_for(const Reader *reader, const char *name) {
    for (size_t i = 0; i < weft_model_input_count(reader->model); i++)
        if (!strcmp(weft_port_name(weft_model_input(reader->model, i)), name))
            return &reader->albums[i];
    fail_with_inputs(reader->model, name, "no such input");
    return NULL;
}

/* Takes the file's bytes. */
static void album_add(Album *album, InputFile *file) {
    album->files = reallocate(album->files, album->count + 1, sizeof *album->files);
    album->files[album->count] = *file;
    album->files[album->count++].path = format_text("%s", file->path);
    file->bytes = NULL;
}

static void album_free(Album *album) {
    for (size_t i = 0; i < album->count; i++) {
        free((char *)album->files[i].path);
        input_file_free(&album->files[i]);
    }
    free(album->files);
}

static bool add_folder(Album *album, const char *path) {
    Folder folder;
    bool ok =
        folder_list(path, false, &folder) &&
        (folder.pictures.count > 0 || fail("%s: the folder holds no PNG or JPEG picture", path));
    for (size_t i = 0; ok && i < folder.pictures.count; i++) {
        InputFile file;
        ok = input_file_read(folder.pictures.items[i], &file);
        if (ok)
            album_add(album, &file);
    }
    if (ok)
        note_files_taken(&folder, &folder.pictures);
    folder_free(&folder);
    return ok;
}

static bool stack_albums(const Arguments *arguments, const Reader *reader) {
    bool any = false;
    for (size_t i = 0; i < weft_model_input_count(reader->model); i++) {
        const Album *album = &reader->albums[i];
        const weft_port *port = weft_model_input(reader->model, i);
        weft_tensor *tensor;
        if (album->count == 0)
            continue;
        if (!stack_pictures(arguments, port, album->files, album->count, &tensor) ||
            !bindings_add(reader->inputs, weft_port_name(port), tensor))
            return false;
        any = true;
    }
    return any || refuse_picture_options(arguments);
}

/* ---- Arrays ---- */

/* Takes the tensor. */
static bool add_tensor(const Reader *reader, const char *name, const char *label,
                       weft_tensor *tensor) {
    const weft_port *port = find_input(reader->model, name);
    port = port ? port : find_overridable(reader->model, name);
    if (!port && !strstr(name, "[]"))
        port = sequence_of_item(reader->model, name);
    weft_type given = weft_tensor_type(tensor);
    weft_type type = port ? converted_type(given, weft_port_type(port)) : given;
    if (!convert_tensor(label, type, &tensor)) {
        weft_tensor_free(tensor);
        return false;
    }
    if (type != given)
        note("%s: the %s for input '%s' is converted to %s", label, weft_type_name(given), name,
             weft_type_name(type));
    return bindings_add(reader->inputs, name, tensor);
}

static bool add_array(const Reader *reader, const char *name, StoredArray *array) {
    weft_tensor *tensor = NULL;
    return array_open(array) && array_read(array, (SampleRange){NO_AXIS}, &tensor) &&
           add_tensor(reader, name, array->label, tensor);
}

/* NAME=FILE takes the array of that name, or the only one. The others are not even read. */
static bool add_named_array(const Reader *reader, const char *name, const char *path,
                            const ArrayFile *file) {
    for (size_t i = 0; i < file->count; i++)
        if (file->count == 1 || !strcmp(file->arrays[i].name, name))
            return add_array(reader, name, &file->arrays[i]);
    return fail("%s: none of its %zu arrays is named '%s'", path, file->count, name);
}

static const char *sole_input(const Reader *reader, const char *path) {
    if (weft_model_input_count(reader->model) == 1)
        return weft_port_name(weft_model_input(reader->model, 0));
    fail_with_inputs(reader->model, path, "say which input this is, with -i NAME=FILE");
    return NULL;
}

static bool add_all_arrays(const Reader *reader, const char *path, const ArrayFile *file) {
    static const char unnamed[] = "arr_0"; /* as numpy.savez(file, array) calls it */
    if (file->count == 1 && !strcmp(file->arrays->name, unnamed) &&
        !find_input(reader->model, unnamed)) {
        const char *name = sole_input(reader, path);
        return name && add_array(reader, name, file->arrays);
    }
    bool ok = true;
    for (size_t i = 0; ok && i < file->count; i++)
        ok = add_array(reader, file->arrays[i].name, &file->arrays[i]);
    return ok;
}

/* `name` may be null. */
static bool add_archive(const Reader *reader, const char *name, const InputFile *archive) {
    ArrayFile file = {0};
    bool ok = array_file_open_memory(archive, &file) &&
              (name ? add_named_array(reader, name, archive->path, &file)
                    : add_all_arrays(reader, archive->path, &file));
    array_file_close(&file);
    return ok;
}

/* A TensorProto has no signature, so it is what remains. */
static bool read_tensor_proto(const InputFile *file, weft_tensor **tensor) {
    static const char formats[] = "an .npz, an .npy, an ONNX .pb tensor, a PNG or a JPEG";
    if (file->size == 0)
        return fail("%s: expected %s; the file is empty", file->path, formats);
    bool is_regular = has_mode(file->path, S_IFREG);
    if (is_regular && weft_tensor_load(file->path, tensor) == WEFT_OK)
        return true;
    if (!refuse_foreign_picture(file))
        return false;
    if (!is_regular)
        return fail("%s: expected an .npz, an .npy, a PNG or a JPEG from a pipe or device",
                    file->path);
    return fail("%s: expected %s; read as a .pb: %s", file->path, formats, weft_last_error());
}

/* ---- One -i ---- */

static bool add_file(const Reader *reader, const char *name, InputFile *file) {
    if (file->format == FORMAT_NPZ)
        return add_archive(reader, name, file);
    name = name ? name : sole_input(reader, file->path);
    if (!name)
        return false;
    if (is_picture(file->format)) {
        Album *album = album_for(reader, name);
        if (album)
            album_add(album, file);
        return album != NULL;
    }
    weft_tensor *tensor = NULL;
    bool ok =
        file->format == FORMAT_NPY ? npy_read(file, &tensor) : read_tensor_proto(file, &tensor);
    return ok && add_tensor(reader, name, file->path, tensor);
}

/* `name` may be null. */
static bool add_path(const Reader *reader, const char *name, const char *path) {
    if (!*path)
        return fail_usage("--input: expected a file after '%s='", name);
    if (has_mode(path, S_IFDIR)) {
        name = name ? name : sole_input(reader, path);
        Album *album = name ? album_for(reader, name) : NULL;
        return album && add_folder(album, path);
    }
    InputFile file;
    bool ok = input_file_read(path, &file) && add_file(reader, name, &file);
    input_file_free(&file);
    return ok;
}

/* The '=' that ends the name in NAME=FILE, or null. Names and paths may both contain others. */
static const char *end_of_name(const weft_model *model, const char *text) {
    const char *end = NULL;
    for (size_t i = 0; i < weft_model_input_count(model); i++) {
        const char *name = weft_port_name(weft_model_input(model, i));
        size_t length = strlen(name);
        if (!strncmp(text, name, length) && text[length] == '=' && (!end || text + length > end))
            end = text + length;
    }
    struct stat status;
    return end || stat(text, &status) == 0 ? end : strchr(text, '=');
}

bool read_inputs(const Arguments *arguments, const weft_model *model, Bindings *inputs) {
    size_t port_count = weft_model_input_count(model);
    Reader reader = {model, inputs, allocate(port_count, sizeof(Album))};
    const Words *given = &arguments->values[OPTION_INPUT];
    bool ok = true;
    for (size_t i = 0; ok && i < given->count; i++) {
        const char *text = given->items[i], *equals = end_of_name(model, text);
        char *name = equals ? format_text("%.*s", (int)(equals - text), text) : NULL;
        ok = add_path(&reader, name, equals ? equals + 1 : text);
        free(name);
    }
    ok = ok && stack_albums(arguments, &reader) && gather_sequences(model, inputs);
    for (size_t i = 0; i < port_count; i++)
        album_free(&reader.albums[i]);
    free(reader.albums);
    return ok;
}

/* Loading images, and launching their kernels. */
#include "tests/cuda_sim/driver/grid.h"
#include "tests/cuda_sim/driver/stream.h"
#include "tests/cuda_sim/image.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MAX_ARGUMENT_BYTES = 4096,
    MAX_SHARED_BYTES = 48 << 10,
    MAX_GRID_YZ = 65535,
    MAX_BLOCK_Z = 64
};

struct CUfunc_st {
    CUmodule module;
    const SimKernel *kernel;
    char name[96]; /* outlives the image */
};

struct CUmod_st {
    Handle handle;
    void *library;
    Code code;
    CUfunction functions;
};

typedef struct {
    CUfunction function;
    Grid grid;
    char arguments[];
} Launch;

static const char module_kind[] = "module";

/* The loader takes two files of one name for the same, and descriptors are used again. So the path
 * spells out a serial number in steps that lead nowhere. */
static void unique_path(char path[256], int file) {
    static uint64_t serial;
    char *end = stpcpy(path, "/proc/self/fd/");
    for (uint64_t bits = ++serial; bits; bits >>= 1)
        end = stpcpy(end, bits & 1 ? "./" : "/");
    snprintf(end, 16, "%d", file);
}

static void *open_object(const char *object, size_t bytes) {
    int file = memfd_create("cuda_sim_kernel", MFD_CLOEXEC);
    if (file < 0 || write(file, object, bytes) != (ssize_t)bytes)
        sim_violation("the simulator cannot keep a kernel in memory");
    char path[256];
    unique_path(path, file);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        sim_violation("the simulator cannot load a kernel: %s", dlerror());
    close(file);
    return library;
}

static Elf64_Shdr section_of(const char *object, size_t number) {
    Elf64_Ehdr file;
    Elf64_Shdr section = {0};
    memcpy(&file, object, sizeof file);
    if (number < file.e_shnum)
        memcpy(&section, object + file.e_shoff + number * sizeof section, sizeof section);
    return section;
}

static void add_variables(Code *code, uintptr_t base, const char *object, Elf64_Shdr symbols) {
    const char *names = object + section_of(object, symbols.sh_link).sh_offset;
    for (size_t offset = 0; offset < symbols.sh_size; offset += sizeof(Elf64_Sym)) {
        Elf64_Sym symbol;
        memcpy(&symbol, object + symbols.sh_offset + offset, sizeof symbol);
        if (ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT || !symbol.st_size ||
            strstr(names + symbol.st_name, SIM_GAP_NAME))
            continue;
        uintptr_t start = base + symbol.st_value;
        code->variables = grow(code->variables, code->variable_count, sizeof(Range));
        code->variables[code->variable_count++] = (Range){start, symbol.st_size};
        if (start >= (uintptr_t)code->module->shared && start < (uintptr_t)code->module->shared_end)
            code->shared_bytes += symbol.st_size;
    }
}

/* The object's symbol table gives the bounds of each variable. Literals have no symbol. */
static Code describe_code(void *library, const char *object) {
    Code code = {.module = dlsym(library, "sim_module")};
    struct link_map *map = NULL;
    dlinfo(library, RTLD_DI_LINKMAP, (void *)&map);
    code.constants.start = map->l_addr;
    Elf64_Shdr section;
    for (size_t i = 1; (section = section_of(object, i)).sh_type != SHT_NULL; i++) {
        if (section.sh_type == SHT_SYMTAB)
            add_variables(&code, map->l_addr, object, section);
        else if ((section.sh_flags & (SHF_ALLOC | SHF_WRITE)) == SHF_ALLOC)
            code.constants.bytes = section.sh_addr + section.sh_size;
    }
    return code;
}

static size_t kernel_count(CUmodule module) {
    return (size_t)(module->code.module->kernels_end - module->code.module->kernels);
}

CUresult cuModuleLoadData(CUmodule *loaded, const void *image) {
    LOCKED;
    int gpu = NO_GPU;
    TRY(current_gpu(&gpu));
    if (!image || !sim_is_image(image, SIZE_MAX))
        return CUDA_ERROR_INVALID_IMAGE;
    ImageHeader header;
    memcpy(&header, image, sizeof header);
    if (header.mark == IMAGE_PTX_MARK ? header.architecture > ARCHITECTURE
                                      : header.architecture != ARCHITECTURE)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;

    const char *object = (const char *)image + sizeof header;
    CUmodule module = handle_create(sizeof *module, module_kind, gpu);
    module->library = open_object(object, header.bytes);
    module->code = describe_code(module->library, object);
    module->functions = allocate((kernel_count(module) + 1) * sizeof *module->functions);
    for (size_t i = 0; i < kernel_count(module); i++) {
        CUfunction function = &module->functions[i];
        *function = (struct CUfunc_st){module, &module->code.module->kernels[i]};
        snprintf(function->name, sizeof function->name, "kernel %s", function->kernel->name);
    }
    count_on(gpu, "module_loads", 1);
    *loaded = module;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    LOCKED;
    handle_check(module, module_kind, __func__);
    handle_destroy(&module->handle);
    dlclose(module->library);
    free(module->code.variables);
    module->code = (Code){0};
    return require_current(module->handle.gpu, "a module", __func__);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    LOCKED;
    handle_check(module, module_kind, __func__);
    TRY(gpu_status(module->handle.gpu));
    for (size_t i = 0; i < kernel_count(module); i++)
        if (strcmp(module->functions[i].kernel->name, name) == 0) {
            *function = &module->functions[i];
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    LOCKED;
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;
    handle_check(function->module, module_kind, __func__);
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        *value = (int)function->kernel->max_threads;
    else if (attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
        *value = (int)function->module->code.shared_bytes;
    else if (attribute == CU_FUNC_ATTRIBUTE_BINARY_VERSION)
        *value = ARCHITECTURE;
    else
        *value = 0; /* the host's compiler cannot tell registers and spills */
    return CUDA_SUCCESS;
}

static void check_limits(const Grid *grid) {
    const char *name = grid->kernel->name;
    SimIndex blocks = grid->blocks;
    SimIndex threads = grid->threads;
    if (!blocks.x || !blocks.y || !blocks.z || blocks.x > INT_MAX || blocks.y > MAX_GRID_YZ ||
        blocks.z > MAX_GRID_YZ)
        sim_violation("kernel %s is launched with an impossible grid of %u x %u x %u blocks", name,
                      blocks.x, blocks.y, blocks.z);
    double count = (double)threads.x * threads.y * threads.z;
    if (count == 0 || count > MAX_BLOCK_THREADS || count > grid->kernel->max_threads ||
        threads.z > MAX_BLOCK_Z)
        sim_violation("kernel %s is launched with %u x %u x %u threads, but its bound is %u", name,
                      threads.x, threads.y, threads.z, grid->kernel->max_threads);
    if (grid->kernel->argument_bytes > MAX_ARGUMENT_BYTES)
        sim_violation("kernel %s has %u bytes of arguments, but the limit is %d", name,
                      grid->kernel->argument_bytes, MAX_ARGUMENT_BYTES);
    /* In a module of several kernels, it is not known which uses what. */
    const SimModule *module = grid->code->module;
    if (module->kernels + 1 == module->kernels_end && grid->code->shared_bytes > MAX_SHARED_BYTES)
        sim_violation("kernel %s has %zu bytes of shared memory, but the limit is %d", name,
                      grid->code->shared_bytes, MAX_SHARED_BYTES);
}

static void run_launch(void *context) {
    const Launch *launch = context;
    handle_check(launch->function->module, module_kind, launch->function->name);
    if (!computes_nothing())
        grid_run(&launch->grid, launch->arguments);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks_x, unsigned blocks_y,
                        unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                        unsigned threads_z, unsigned shared_bytes, CUstream stream,
                        void **parameters, void **extra) {
    LOCKED;
    if (!function)
        sim_violation("%s is given no function", __func__);
    CUmodule module = function->module;
    handle_check(module, module_kind, function->name);
    stream = stream_of(stream, function->name);
    TRY(require_current(stream->handle.gpu, "a stream", function->name));
    TRY(require_current(module->handle.gpu, "a function", function->name));
    if (shared_bytes || extra || !parameters)
        sim_violation("launches with dynamic shared memory or packed arguments are not simulated");
    Grid grid = {module->handle.gpu,
                 &module->code,
                 function->kernel,
                 {blocks_x, blocks_y, blocks_z},
                 {threads_x, threads_y, threads_z}};
    check_limits(&grid);

    Launch *launch = allocate(sizeof *launch + grid.kernel->argument_bytes);
    launch->function = function;
    launch->grid = grid;
    memcpy(launch->arguments, parameters[0], grid.kernel->argument_bytes);
    stream_append(stream, &(SimWork){function->name, launch, NULL, run_launch, free}, true);
    return CUDA_SUCCESS;
}

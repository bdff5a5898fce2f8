/* Modules, and the built-in kernels that an image can name. */
#include <ctype.h>

#include "core.h"

enum { LAUNCH_NS = 100000, ELF_HEADER_SIZE = 64, SPIRV_HEADER_SIZE = 20 };

static const Kernel kernels[MAX_KERNELS] = {
    {"add_one", 3, {{POINTER, 8, 8}, {POINTER, 8, 8}, {VALUE, 4, 4}}, .adds_one = true},
    {"add_one_shared",
     4,
     {{POINTER, 8, 8}, {POINTER, 8, 8}, {VALUE, 4, 4}, {LOCAL_MEMORY}},
     .adds_one = true},
    {"no_arguments", 0},
    {"mixed", 5, {{VALUE, 1, 1}, {VALUE, 2, 2}, {VALUE, 4, 4}, {VALUE, 8, 8}, {VALUE, 12, 4}}},
};

struct LastLaunch last_launch;

/* Local memory is an argument on Level Zero alone, which is also the only reader of SPIR-V. */
int argument_count(const Kernel *kernel) {
    int count = kernel->argument_count;
    return count - (count && kernel->arguments[count - 1].role == LOCAL_MEMORY && !vendor.reads_spirv);
}

size_t argument_offset(const Kernel *kernel, int index) {
    size_t end = index ? argument_offset(kernel, index - 1) + kernel->arguments[index - 1].size : 0;
    size_t alignment = kernel->arguments[index].alignment;
    return (end + alignment - 1) / alignment * alignment;
}

/* The image's text, which names its kernels, or NULL. `size` is SIZE_MAX where the API gives none. */
static const char *image_text(const char *image, size_t size) {
    size_t header = 0;
    if (vendor.reads_elf && size > ELF_HEADER_SIZE && !strncmp(image, "\177ELF", 4))
        header = ELF_HEADER_SIZE;
    else if (vendor.reads_spirv && size > SPIRV_HEADER_SIZE && !strncmp(image, "\3\2\43\7", 4))
        header = SPIRV_HEADER_SIZE;
    else if (!vendor.reads_ptx)
        return NULL;
    const char *text = image + header;
    if (size != SIZE_MAX && !memchr(text, 0, size - header))
        return NULL;
    const char *last_brace = strrchr(text, '}');
    return strstr(text, ".version") && last_brace && !strstr(last_brace, ".entry") ? text : NULL;
}

static bool has_entry(const char *text, const char *name) {
    size_t length = strlen(name);
    while ((text = strstr(text, ".entry "))) {
        text += strlen(".entry ");
        if (!strncmp(text, name, length) && !isalnum((unsigned char)text[length]) && text[length] != '_')
            return true;
    }
    return false;
}

int load_module(Object *context, Device *device, const void *image, size_t size, Object **module,
                const char **log) {
    *log = "";
    REQUIRE(image && module, BAD_VALUE);
    const char *text = image_text(image, size);
    if (!text) {
        *log = "stand-in compiler: the image is corrupt";
        return BAD_IMAGE;
    }
    *module = create(MODULE, context, device);
    for (int i = 0; i < MAX_KERNELS; i++)
        (*module)->as_module.has[i] = has_entry(text, kernels[i].name);
    return OK;
}

int unload_module(Object *module) {
    TRY(check_unsafe_call());
    for (int i = 0; i < MAX_KERNELS; i++)
        if (module->as_module.functions[i])
            destroy(module->as_module.functions[i]);
    destroy(module);
    return OK;
}

static int kernel_index(const Object *module, const char *name) {
    for (int i = 0; name && i < MAX_KERNELS; i++)
        if (module->as_module.has[i] && !strcmp(kernels[i].name, name))
            return i;
    return -1;
}

int create_kernel(Object *module, const char *name, Object **kernel) {
    int index = kernel_index(module, name);
    REQUIRE(index >= 0, NOT_FOUND);
    *kernel = create(KERNEL, module->context, module->device);
    (*kernel)->as_kernel.launch.kernel = &kernels[index];
    (*kernel)->as_kernel.shared_limit = module->device->gpu->shared_per_block;
    adopt(module, *kernel);
    return OK;
}

/* A kernel that belongs to its module: always the same handle, and gone when the module is. */
int module_function(Object *module, const char *name, Object **kernel) {
    int index = kernel_index(module, name);
    REQUIRE(kernel, BAD_VALUE);
    REQUIRE(index >= 0, NOT_FOUND);
    Object **function = &module->as_module.functions[index];
    if (!*function)
        create_kernel(module, name, function);
    stop_counting(*function);
    *kernel = *function;
    return OK;
}

static void *pointer_argument(const Launch *launch, int index) {
    void *pointer;
    memcpy(&pointer, launch->arguments[index], sizeof pointer);
    return pointer;
}

static int check_kernel_access(const Work *work, int index, size_t size) {
    const Object *memory = work->uses[1 + index];
    const void *pointer = pointer_argument(&work->launch, index);
    RULE(memory, BAD_ADDRESS, "the kernel touches %p, which is not this driver's memory", pointer);
    RULE(memory->kind == HOST_MEMORY || memory->device == work->uses[0]->device, BAD_ADDRESS,
         "a kernel on device %d touches memory on device %d", work->uses[0]->device->index,
         memory->device->index);
    return check_range(memory, pointer, size);
}

static void add_one(const Work *work) {
    const Launch *launch = &work->launch;
    int32_t requested;
    memcpy(&requested, launch->arguments[2], sizeof requested);
    double threads = 1;
    for (int axis = 0; axis < 3; axis++)
        threads *= (double)launch->grid[axis] * launch->block[axis];
    int32_t count = requested < threads ? requested : threads;
    size_t size = count * sizeof(float);
    if (count <= 0 || check_kernel_access(work, 0, size) || check_kernel_access(work, 1, size))
        return;
    float *destination = pointer_argument(launch, 0);
    const float *source = pointer_argument(launch, 1);
    for (int32_t i = 0; i < count; i++)
        destination[i] = source[i] + 1;
}

static void run_kernel(Work *work) {
    if (!work->uses[0]->alive)
        violation(OK, "%s ran after its kernel or module was destroyed", work->launch.kernel->name);
    else if (work->launch.kernel->adds_one)
        add_one(work);
}

int launch_kernel(Object *kernel, Object *stream, const Launch *launch) {
    const Gpu *gpu = kernel->device->gpu;
    RULE(kernel->context == stream->context && kernel->device == stream->device, BAD_HANDLE,
         "the kernel (device %d) and the stream (device %d) belong to different contexts",
         kernel->device->index, stream->device->index);
    for (int axis = 0; axis < 3; axis++) {
        REQUIRE(launch->grid[axis] && launch->grid[axis] <= gpu->grid_dim[axis], BAD_VALUE);
        REQUIRE(launch->block[axis] && launch->block[axis] <= gpu->block_dim[axis], BAD_VALUE);
    }
    REQUIRE(launch->block[0] * launch->block[1] * launch->block[2] <= gpu->threads_per_block, BAD_VALUE);
    REQUIRE(launch->shared_memory <= (size_t)kernel->as_kernel.shared_limit, BAD_VALUE);
    Work work = {.run = run_kernel, .cost_ns = LAUNCH_NS, .uses = {kernel}, .launch = *launch};
    for (int i = 0; i < launch->kernel->argument_count; i++)
        if (launch->kernel->arguments[i].role == POINTER)
            work.uses[1 + i] = memory_at(pointer_argument(launch, i));
    TRY(submit(stream, &work));
    last_launch =
        (struct LastLaunch){*launch, stream->as_stream.is_null ? NULL : stream, stream->device->index};
    return OK;
}

/* A launch in the manner of CUDA and HIP: one pointer to each argument's bytes. */
int launch_with_pointers(Object *kernel, Object *stream, Launch launch, void **arguments, void **extra) {
    launch.kernel = kernel->as_kernel.launch.kernel;
    RULE(!extra, BAD_VALUE, "the stand-in takes no packed arguments");
    for (int i = 0; i < argument_count(launch.kernel); i++) {
        RULE(arguments && arguments[i], BAD_VALUE, "argument %d of %s is missing", i, launch.kernel->name);
        memcpy(launch.arguments[i], arguments[i], launch.kernel->arguments[i].size);
    }
    return launch_kernel(kernel, stream, &launch);
}

/* libcuda, and with -DMUSA_VERSION=... libmusa, whose calls are CUDA's under another prefix. */
#define __CUDA_API_VERSION_INTERNAL /* declares each version of a call under its exported name */
#include <cuda.h>
#include <cudaProfiler.h>
#include <dlfcn.h>
#include <signal.h>

#include "core.h"

#ifdef MUSA_VERSION
#define EXPORTED(name) mu##name
#define BRAND "MUSA"
#define DRIVER_VERSION MUSA_VERSION
#else
#define EXPORTED(name) cu##name
#define BRAND "CUDA"
#define DRIVER_VERSION 13020
#endif

/* Begins a definition that the compiler holds to cuda.h's prototype. */
#define API(name)                        \
    __typeof__(cu##name) EXPORTED(name); \
    CUresult EXPORTED(name)

#define ENTER_WITHOUT_LOCK \
    TRY(INJECTED());       \
    REQUIRE(start_status == OK && !forked, CUDA_ERROR_NOT_INITIALIZED)

#define ENTER           \
    ENTER_WITHOUT_LOCK; \
    LOCK_SCOPE

#define FIND_DEVICE(name, ordinal) \
    Device *name;                  \
    TRY(find_device(ordinal, &name))

#define FIND_STREAM(name, handle) \
    Object *name;                 \
    TRY(find_stream(handle, &name))

#define CURRENT_CONTEXT(name) \
    Object *name = current(); \
    TRY(check_context(name))

/* ---- Start-up ---- */

enum { MAX_DEPTH = 64 };

static _Thread_local struct {
    int depth;
    Object *contexts[MAX_DEPTH + 1]; /* the first stays NULL */
} stack;

static Object *current(void) {
    return stack.contexts[stack.depth];
}

static intptr_t current_handle(void) {
    return (intptr_t)current();
}

static void spell_uuid(const Gpu *gpu, char text[64]) {
    text += sprintf(text, gpu->mig ? "MIG" : "GPU");
    for (int i = 0; i < 16; i++)
        text +=
            sprintf(text, i == 0 || i == 4 || i == 6 || i == 8 || i == 10 ? "-%02x" : "%02x", gpu->uuid[i]);
}

static int match_uuid(const char *entry) {
    return strlen(entry) > strlen("GPU-") ? match_prefix(entry, spell_uuid) : -1;
}

static int compare_by_pci(const void *first, const void *second) {
    return compare_pci(&gpus[*(const int *)first], &gpus[*(const int *)second]);
}

static int select_devices(void) {
    bool is_cuda = !strcmp(BRAND, "CUDA");
    MaskRules rules = {is_cuda ? match_uuid : NULL, .loose_numbers = true, .on_repeat = REPEAT_IS_ERROR};
    int order[MAX_DEVICES];
    int count = gpu_count;
    for (int i = 0; i < count; i++)
        order[i] = i;
    if (is_cuda && !strcmp(getenv("CUDA_DEVICE_ORDER") ?: "", "PCI_BUS_ID"))
        qsort(order, count, sizeof *order, compare_by_pci);
    TRY(apply_mask(getenv(BRAND "_VISIBLE_DEVICES"), &rules, order, &count));
    for (int i = 0; i < count; i++)
        add_device(&gpus[order[i]]);
    return OK;
}

const Vendor vendor = {
    .variable_prefix = "STANDIN_" BRAND "_",
    .select_devices = select_devices,
    .current = current_handle,
    .reads_elf = true,
#ifndef MUSA_VERSION
    .reads_ptx = true,
#endif
};

API(Init)(unsigned flags) {
    TRY(INJECTED());
    if (forked && start_status != OK)
        raise(SIGSEGV); /* as the real driver does */
    REQUIRE(!forked, CUDA_ERROR_NOT_INITIALIZED);
    REQUIRE(!flags, BAD_VALUE);
    return start();
}

API(DriverGetVersion)(int *version) {
    TRY(INJECTED());
    REQUIRE(version, BAD_VALUE);
    *version = number_setting("VERSION", DRIVER_VERSION);
    return OK;
}

#define ERROR(name, text) {CUDA_##name, BRAND "_" #name, text}

static const struct {
    CUresult code;
    const char *name, *text;
} errors[] = {
    ERROR(SUCCESS, "no error"),
    ERROR(ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(ERROR_NOT_INITIALIZED, "the driver has not started"),
    ERROR(ERROR_DEINITIALIZED, "the driver is shutting down"),
    ERROR(ERROR_STUB_LIBRARY, "the library is a stub"),
    ERROR(ERROR_DEVICE_UNAVAILABLE, "the device is busy"),
    ERROR(ERROR_NO_DEVICE, "no device was found"),
    ERROR(ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(ERROR_INVALID_IMAGE, "invalid image"),
    ERROR(ERROR_INVALID_CONTEXT, "invalid context"),
    ERROR(ERROR_NO_BINARY_FOR_GPU, "the image has no code for this device"),
    ERROR(ERROR_INVALID_PTX, "the PTX did not compile"),
    ERROR(ERROR_OPERATING_SYSTEM, "a system call failed"),
    ERROR(ERROR_INVALID_HANDLE, "invalid handle"),
    ERROR(ERROR_ILLEGAL_STATE, "not allowed in this state"),
    ERROR(ERROR_NOT_FOUND, "the name was not found"),
    ERROR(ERROR_NOT_READY, "not ready"),
    ERROR(ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    ERROR(ERROR_CONTEXT_IS_DESTROYED, "the context was destroyed"),
    ERROR(ERROR_LAUNCH_FAILED, "the launch failed"),
    ERROR(ERROR_NOT_SUPPORTED, "not supported"),
    ERROR(ERROR_SYSTEM_NOT_READY, "the system is not ready"),
    ERROR(ERROR_SYSTEM_DRIVER_MISMATCH, "the library and the kernel module differ"),
    ERROR(ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, "this device has no forward compatibility"),
    ERROR(ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"),
    ERROR(ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error broke the capture"),
    ERROR(ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    ERROR(ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream"),
    ERROR(ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    ERROR(ERROR_STREAM_CAPTURE_ISOLATION, "the capture would depend on work outside it"),
    ERROR(ERROR_STREAM_CAPTURE_IMPLICIT, "the null stream would depend on a capture"),
    ERROR(ERROR_CAPTURED_EVENT, "the event was recorded in a capture"),
    ERROR(ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread"),
    ERROR(ERROR_UNKNOWN, "unknown error"),
};

static int describe_error(CUresult code, const char **result, bool by_name) {
    *result = NULL;
    for (size_t i = 0; i < COUNT(errors); i++)
        if (errors[i].code == code)
            *result = by_name ? errors[i].name : errors[i].text;
    return *result ? OK : BAD_VALUE;
}

API(GetErrorName)(CUresult code, const char **name) {
    return describe_error(code, name, true);
}

API(GetErrorString)(CUresult code, const char **text) {
    return describe_error(code, text, false);
}

/* ---- Devices ---- */

API(DeviceGetCount)(int *count) {
    ENTER_WITHOUT_LOCK;
    *count = device_count;
    return OK;
}

API(DeviceGet)(CUdevice *result, int ordinal) {
    ENTER_WITHOUT_LOCK;
    FIND_DEVICE(device, ordinal);
    *result = ordinal;
    return OK;
}

API(DeviceGetName)(char *name, int size, CUdevice ordinal) {
    ENTER_WITHOUT_LOCK;
    FIND_DEVICE(device, ordinal);
    REQUIRE(name && size > 0, BAD_VALUE);
    snprintf(name, size, "%s", device->gpu->name);
    return OK;
}

#define ATTRIBUTE(name, value)       \
    case CU_DEVICE_ATTRIBUTE_##name: \
        return value

static long long attribute_value(const Gpu *gpu, CUdevice_attribute attribute) {
    switch (attribute) {
        ATTRIBUTE(MAX_THREADS_PER_BLOCK, gpu->threads_per_block);
        ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR, gpu->threads_per_multiprocessor);
        ATTRIBUTE(MAX_BLOCK_DIM_X, gpu->block_dim[0]);
        ATTRIBUTE(MAX_BLOCK_DIM_Y, gpu->block_dim[1]);
        ATTRIBUTE(MAX_BLOCK_DIM_Z, gpu->block_dim[2]);
        ATTRIBUTE(MAX_GRID_DIM_X, gpu->grid_dim[0]);
        ATTRIBUTE(MAX_GRID_DIM_Y, gpu->grid_dim[1]);
        ATTRIBUTE(MAX_GRID_DIM_Z, gpu->grid_dim[2]);
        ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK, gpu->shared_per_block);
        ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu->shared_optin);
        ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, gpu->shared_per_multiprocessor);
        ATTRIBUTE(MAX_REGISTERS_PER_BLOCK, gpu->registers_per_block);
        ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR, gpu->registers_per_multiprocessor);
        ATTRIBUTE(WARP_SIZE, gpu->warp_size);
        ATTRIBUTE(MULTIPROCESSOR_COUNT, gpu->multiprocessors);
        ATTRIBUTE(INTEGRATED, gpu->integrated);
        ATTRIBUTE(CLOCK_RATE, gpu->clock_khz);
        ATTRIBUTE(MEMORY_CLOCK_RATE, gpu->memory_clock_khz);
        ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH, gpu->memory_bus_width);
        ATTRIBUTE(L2_CACHE_SIZE, gpu->l2_cache_size);
        ATTRIBUTE(PCI_DOMAIN_ID, gpu->pci_domain);
        ATTRIBUTE(PCI_BUS_ID, gpu->pci_bus);
        ATTRIBUTE(PCI_DEVICE_ID, gpu->pci_device);
        ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR, gpu->major);
        ATTRIBUTE(COMPUTE_CAPABILITY_MINOR, gpu->minor);
        ATTRIBUTE(UNIFIED_ADDRESSING, 1);
        ATTRIBUTE(MEMORY_POOLS_SUPPORTED, number_setting("MEMORY_POOLS", 1));
    default:
        return 0;
    }
}

API(DeviceGetAttribute)(int *value, CUdevice_attribute attribute, CUdevice ordinal) {
    ENTER_WITHOUT_LOCK;
    FIND_DEVICE(device, ordinal);
    REQUIRE(value && attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, BAD_VALUE);
    *value = attribute_value(device->gpu, attribute);
    return OK;
}

API(DeviceTotalMem_v2)(size_t *bytes, CUdevice ordinal) {
    ENTER_WITHOUT_LOCK;
    FIND_DEVICE(device, ordinal);
    *bytes = device->capacity;
    return OK;
}

static unsigned in_32_bits(long long bytes) {
    return bytes > UINT32_MAX ? UINT32_MAX : bytes;
}

API(DeviceTotalMem)(unsigned *bytes, CUdevice ordinal) {
    ENTER_WITHOUT_LOCK;
    FIND_DEVICE(device, ordinal);
    *bytes = in_32_bits(device->capacity);
    return OK;
}

API(DeviceGetUuid_v2)(CUuuid *uuid, CUdevice ordinal) {
    ENTER_WITHOUT_LOCK;
    FIND_DEVICE(device, ordinal);
    memcpy(uuid, device->gpu->uuid, sizeof *uuid);
    return OK;
}

/* For a MIG slice the older call gives the card's UUID, which differs from the slice's. */
API(DeviceGetUuid)(CUuuid *uuid, CUdevice ordinal) {
    ENTER_WITHOUT_LOCK;
    FIND_DEVICE(device, ordinal);
    memcpy(uuid, device->gpu->uuid, sizeof *uuid);
    uuid->bytes[0] ^= device->gpu->mig;
    return OK;
}

API(DeviceGetPCIBusId)(char *text, int size, CUdevice ordinal) {
    ENTER_WITHOUT_LOCK;
    FIND_DEVICE(device, ordinal);
    return describe_pci(device->gpu, text, size, true);
}

API(DeviceCanAccessPeer)(int *result, CUdevice ordinal, CUdevice peer_ordinal) {
    ENTER_WITHOUT_LOCK;
    FIND_DEVICE(device, ordinal);
    FIND_DEVICE(peer, peer_ordinal);
    *result = can_access_peer(device, peer);
    return OK;
}

/* ---- Contexts ---- */

static int check_context(const Object *context) {
    RULE(context, BAD_CONTEXT, "no context is current on this thread");
    RULE(slot_of(context) && context->kind == CONTEXT, BAD_CONTEXT, "%p is no context", (void *)context);
    RULE(context->as_context.active, CUDA_ERROR_CONTEXT_IS_DESTROYED,
         "the context was destroyed or released");
    return OK;
}

static int check_is_current(const Object *object) {
    CURRENT_CONTEXT(context);
    RULE(object->context == context, BAD_HANDLE,
         "the %s belongs to a context on device %d, but another one, on device %d, is current",
         kind_names[object->kind], object->device->index, context->device->index);
    return OK;
}

static int push(Object *context) {
    RULE(stack.depth < MAX_DEPTH, BAD_VALUE, "%d contexts were pushed and never popped", MAX_DEPTH);
    stack.contexts[++stack.depth] = context;
    return OK;
}

API(DevicePrimaryCtxRetain)(CUcontext *context, CUdevice ordinal) {
    ENTER;
    FIND_DEVICE(device, ordinal);
    TRY(primary_context(device, (Object **)context));
    device->retains++;
    return OK;
}

API(DevicePrimaryCtxRelease_v2)(CUdevice ordinal) {
    ENTER;
    FIND_DEVICE(device, ordinal);
    RULE(device->retains, BAD_CONTEXT, "the primary context was released more often than retained");
    if (!--device->retains)
        deactivate_context(device->primary);
    return OK;
}

API(DevicePrimaryCtxGetState)(CUdevice ordinal, unsigned *flags, int *active) {
    ENTER;
    FIND_DEVICE(device, ordinal);
    *flags = 0;
    *active = device->retains > 0;
    return OK;
}

API(CtxCreate_v2)(CUcontext *result, unsigned flags, CUdevice ordinal) {
    ENTER;
    FIND_DEVICE(device, ordinal);
    TRY(device->gpu->context_error);
    Object *context = create_context(device);
    activate_context(context);
    *result = (CUcontext)context;
    return push(context);
}

API(CtxCreate_v3)(CUcontext *result, CUexecAffinityParam *affinity, int count, unsigned flags,
                  CUdevice ordinal) {
    return EXPORTED(CtxCreate_v2)(result, flags, ordinal);
}

API(CtxCreate_v4)(CUcontext *result, CUctxCreateParams *parameters, unsigned flags, CUdevice ordinal) {
    return EXPORTED(CtxCreate_v2)(result, flags, ordinal);
}

API(CtxDestroy_v2)(CUcontext handle) {
    ENTER;
    FIND(context, CONTEXT, handle);
    RULE(context != context->device->primary, BAD_CONTEXT, "a primary context is released, not destroyed");
    stack.depth -= current() == context;
    deactivate_context(context);
    destroy(retain(context)); /* its objects still point to the slot */
    return OK;
}

API(CtxGetCurrent)(CUcontext *context) {
    ENTER_WITHOUT_LOCK;
    *context = (CUcontext)current();
    return OK;
}

API(CtxSetCurrent)(CUcontext context) {
    ENTER_WITHOUT_LOCK;
    if (!context) {
        stack.depth -= stack.depth > 0;
        return OK;
    }
    TRY(check_context((Object *)context));
    stack.depth += !stack.depth;
    stack.contexts[stack.depth] = (Object *)context;
    return OK;
}

API(CtxPushCurrent_v2)(CUcontext context) {
    ENTER_WITHOUT_LOCK;
    TRY(check_context((Object *)context));
    return push((Object *)context);
}

API(CtxPopCurrent_v2)(CUcontext *context) {
    ENTER_WITHOUT_LOCK;
    RULE(stack.depth, BAD_CONTEXT, "there is no context to pop");
    if (context)
        *context = (CUcontext)current();
    stack.depth--;
    return OK;
}

API(CtxGetDevice)(CUdevice *ordinal) {
    ENTER_WITHOUT_LOCK;
    Object *context = current();
    REQUIRE(context, BAD_CONTEXT);
    *ordinal = context->device->index;
    return OK;
}

API(CtxSynchronize)(void) {
    ENTER_WITHOUT_LOCK;
    CURRENT_CONTEXT(context);
    return wait_for_device(context->device, false);
}

API(ProfilerStart)(void) {
    ENTER_WITHOUT_LOCK;
    return check_context(current());
}

API(ProfilerStop)(void) {
    ENTER_WITHOUT_LOCK;
    return check_context(current());
}

/* ---- Streams and events ---- */

enum { LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };

static int find_stream(CUstream handle, Object **stream) {
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
        return find(handle, STREAM, stream);
    CURRENT_CONTEXT(context);
    *stream =
        handle == CU_STREAM_PER_THREAD ? context->as_context.thread_stream : context->as_context.null_stream;
    return OK;
}

API(CtxGetStreamPriorityRange)(int *least, int *greatest) {
    ENTER;
    CURRENT_CONTEXT(context);
    if (least)
        *least = LEAST_PRIORITY;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return OK;
}

API(StreamCreateWithPriority)(CUstream *stream, unsigned flags, int priority) {
    ENTER;
    CURRENT_CONTEXT(context);
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, BAD_VALUE);
    priority = clamp(priority, GREATEST_PRIORITY, LEAST_PRIORITY);
    return create_stream(context, context->device, !flags, priority, (Object **)stream);
}

API(StreamCreate)(CUstream *stream, unsigned flags) {
    return EXPORTED(StreamCreateWithPriority)(stream, flags, 0);
}

API(StreamDestroy_v2)(CUstream handle) {
    ENTER;
    FIND(stream, STREAM, handle);
    return destroy_stream(stream);
}

API(StreamGetCtx)(CUstream handle, CUcontext *context) {
    ENTER;
    FIND_STREAM(stream, handle);
    *context = (CUcontext)stream->context;
    return OK;
}

API(StreamGetPriority)(CUstream handle, int *priority) {
    ENTER;
    FIND_STREAM(stream, handle);
    *priority = stream->as_stream.priority;
    return OK;
}

API(StreamGetFlags)(CUstream handle, unsigned *flags) {
    ENTER;
    FIND_STREAM(stream, handle);
    *flags = stream->as_stream.blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    return OK;
}

API(StreamQuery)(CUstream handle) {
    ENTER;
    FIND_STREAM(stream, handle);
    return wait_for_stream(stream, false);
}

API(StreamSynchronize)(CUstream handle) {
    ENTER;
    FIND_STREAM(stream, handle);
    return wait_for_stream(stream, true);
}

API(StreamWaitEvent)(CUstream stream_handle, CUevent event_handle, unsigned flags) {
    ENTER;
    FIND_STREAM(stream, stream_handle);
    FIND(event, EVENT, event_handle);
    REQUIRE(!flags, BAD_VALUE);
    return queue_event_wait(stream, event);
}

API(EventCreate)(CUevent *event, unsigned flags) {
    ENTER;
    CURRENT_CONTEXT(context);
    REQUIRE(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS), BAD_VALUE);
    *event = (CUevent)create_event(context, context->device, !(flags & CU_EVENT_DISABLE_TIMING));
    return OK;
}

API(EventDestroy_v2)(CUevent event) {
    ENTER;
    return destroy_handle(event, EVENT);
}

API(EventRecord)(CUevent event_handle, CUstream stream_handle) {
    ENTER;
    FIND(event, EVENT, event_handle);
    FIND_STREAM(stream, stream_handle);
    return record_event(event, stream);
}

API(EventQuery)(CUevent handle) {
    ENTER;
    FIND(event, EVENT, handle);
    return wait_for_event(event, false);
}

API(EventSynchronize)(CUevent handle) {
    ENTER;
    FIND(event, EVENT, handle);
    return wait_for_event(event, true);
}

API(EventElapsedTime)(float *milliseconds, CUevent begin_handle, CUevent end_handle) {
    ENTER;
    FIND(begin, EVENT, begin_handle);
    FIND(end, EVENT, end_handle);
    return elapsed_ms(begin, end, milliseconds);
}

/* ---- Memory ---- */

API(MemGetInfo_v2)(size_t *free_bytes, size_t *total_bytes) {
    ENTER;
    CURRENT_CONTEXT(context);
    *free_bytes = context->device->capacity - context->device->used;
    *total_bytes = context->device->capacity;
    return OK;
}

API(MemGetInfo)(unsigned *free_bytes, unsigned *total_bytes) {
    ENTER;
    CURRENT_CONTEXT(context);
    *free_bytes = in_32_bits(context->device->capacity - context->device->used);
    *total_bytes = in_32_bits(context->device->capacity);
    return OK;
}

static int allocate_here(Kind kind, size_t size, void *pointer) {
    CURRENT_CONTEXT(context);
    TRY(check_unsafe_call());
    return allocate(kind, context, context->device, size, pointer);
}

static int free_here(Kind kind, void *pointer) {
    CURRENT_CONTEXT(context);
    TRY(check_unsafe_call());
    return pointer ? free_now(kind, pointer) : OK;
}

API(MemAlloc_v2)(CUdeviceptr *pointer, size_t size) {
    ENTER;
    return allocate_here(MEMORY, size, pointer);
}

API(MemFree_v2)(CUdeviceptr pointer) {
    ENTER;
    return free_here(MEMORY, (void *)pointer);
}

API(MemHostAlloc)(void **pointer, size_t size, unsigned flags) {
    ENTER;
    return allocate_here(HOST_MEMORY, size, pointer);
}

API(MemFreeHost)(void *pointer) {
    ENTER;
    return free_here(HOST_MEMORY, pointer);
}

API(MemAllocAsync)(CUdeviceptr *pointer, size_t size, CUstream handle) {
    ENTER;
    CURRENT_CONTEXT(context);
    FIND_STREAM(stream, handle);
    REQUIRE(number_setting("MEMORY_POOLS", 1), CUDA_ERROR_NOT_SUPPORTED);
    return allocate_on_stream(stream, size, (void **)pointer);
}

API(MemFreeAsync)(CUdeviceptr pointer, CUstream handle) {
    ENTER;
    CURRENT_CONTEXT(context);
    FIND_STREAM(stream, handle);
    REQUIRE(number_setting("MEMORY_POOLS", 1), CUDA_ERROR_NOT_SUPPORTED);
    return free_on_stream(stream, (void *)pointer);
}

API(PointerGetAttribute)(void *value, CUpointer_attribute attribute, CUdeviceptr pointer) {
    ENTER;
    const Object *memory = memory_at((void *)pointer);
    REQUIRE(memory && memory->alive, BAD_VALUE);
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = memory->device->index;
    else if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(unsigned *)value = memory->kind == MEMORY ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
    else
        return BAD_VALUE;
    return OK;
}

API(MemcpyAsync)(CUdeviceptr destination, CUdeviceptr source, size_t size, CUstream handle) {
    ENTER;
    CURRENT_CONTEXT(context);
    FIND_STREAM(stream, handle);
    return queue_copy(stream, (void *)destination, (void *)source, size);
}

API(MemcpyPeerAsync)(CUdeviceptr destination, CUcontext destination_handle, CUdeviceptr source,
                     CUcontext source_handle, size_t size, CUstream handle) {
    ENTER;
    CURRENT_CONTEXT(context);
    FIND_STREAM(stream, handle);
    FIND(destination_context, CONTEXT, destination_handle);
    FIND(source_context, CONTEXT, source_handle);
    TRY(check_owner((void *)destination, destination_context->device));
    TRY(check_owner((void *)source, source_context->device));
    return queue_copy(stream, (void *)destination, (void *)source, size);
}

API(MemsetD8Async)(CUdeviceptr destination, unsigned char byte, size_t size, CUstream handle) {
    ENTER;
    CURRENT_CONTEXT(context);
    FIND_STREAM(stream, handle);
    return queue_fill(stream, (void *)destination, &byte, 1, size);
}

/* ---- Modules and kernels ---- */

API(ModuleLoadDataEx)(CUmodule *module, const void *image, unsigned count, CUjit_option *options,
                      void **values) {
    ENTER;
    CURRENT_CONTEXT(context);
    const char *log;
    int status = load_module(context, context->device, image, SIZE_MAX, (Object **)module, &log);
    char *buffer = NULL;
    void **size = NULL;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER)
            buffer = values[i];
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            size = &values[i];
    }
    if (buffer && size && *size) {
        snprintf(buffer, (uintptr_t)*size, "%s", log);
        *size = (void *)strlen(buffer);
    }
    return status;
}

API(ModuleLoadData)(CUmodule *module, const void *image) {
    return EXPORTED(ModuleLoadDataEx)(module, image, 0, NULL, NULL);
}

API(ModuleUnload)(CUmodule handle) {
    ENTER;
    FIND(module, MODULE, handle);
    TRY(check_is_current(module));
    return unload_module(module);
}

API(ModuleGetFunction)(CUfunction *function, CUmodule handle, const char *name) {
    ENTER;
    FIND(module, MODULE, handle);
    TRY(check_is_current(module));
    return module_function(module, name, (Object **)function);
}

API(FuncGetParamInfo)(CUfunction handle, size_t index, size_t *offset, size_t *size) {
    ENTER;
    FIND(function, KERNEL, handle);
    const Kernel *kernel = function->as_kernel.launch.kernel;
    REQUIRE(offset && index < (size_t)argument_count(kernel), BAD_VALUE);
    *offset = argument_offset(kernel, index);
    if (size)
        *size = kernel->arguments[index].size;
    return OK;
}

API(FuncSetAttribute)(CUfunction handle, CUfunction_attribute attribute, int value) {
    ENTER;
    FIND(function, KERNEL, handle);
    REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, BAD_VALUE);
    REQUIRE(value >= 0 && value <= function->device->gpu->shared_optin, BAD_VALUE);
    function->as_kernel.shared_limit = value;
    return OK;
}

API(LaunchKernel)(CUfunction function_handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_memory,
                  CUstream stream_handle, void **arguments, void **extra) {
    ENTER;
    FIND(function, KERNEL, function_handle);
    TRY(check_is_current(function));
    FIND_STREAM(stream, stream_handle);
    Launch launch = {NULL, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_memory};
    return launch_with_pointers(function, stream, launch, arguments, extra);
}

/* ---- Graphs ---- */

API(StreamBeginCapture_v2)(CUstream handle, CUstreamCaptureMode mode) {
    ENTER;
    FIND_STREAM(stream, handle);
    return begin_capture(stream, mode);
}

API(StreamEndCapture)(CUstream handle, CUgraph *graph) {
    ENTER;
    FIND_STREAM(stream, handle);
    return end_capture(stream, (Object **)graph);
}

API(StreamIsCapturing)(CUstream handle, CUstreamCaptureStatus *status) {
    ENTER;
    FIND_STREAM(stream, handle);
    return query_capture(stream, (int *)status);
}

API(ThreadExchangeStreamCaptureMode)(CUstreamCaptureMode *mode) {
    ENTER_WITHOUT_LOCK;
    return exchange_capture_mode((int *)mode);
}

static int instantiate_here(CUgraphExec *executable, CUgraph handle) {
    FIND(graph, GRAPH, handle);
    TRY(check_is_current(graph));
    *executable = (CUgraphExec)instantiate(graph);
    return OK;
}

API(GraphInstantiateWithFlags)(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    ENTER;
    return instantiate_here(executable, graph);
}

API(GraphInstantiate_v2)(CUgraphExec *executable, CUgraph graph, CUgraphNode *bad_node, char *log,
                         size_t size) {
    ENTER;
    return instantiate_here(executable, graph);
}

API(GraphLaunch)(CUgraphExec executable_handle, CUstream stream_handle) {
    ENTER;
    FIND(executable, GRAPH_EXEC, executable_handle);
    FIND_STREAM(stream, stream_handle);
    return launch_graph(executable, stream);
}

API(GraphExecDestroy)(CUgraphExec executable) {
    ENTER;
    return destroy_handle(executable, GRAPH_EXEC);
}

API(GraphDestroy)(CUgraph graph) {
    ENTER;
    return destroy_handle(graph, GRAPH);
}

#ifndef MUSA_VERSION
#include "cuda_for_nvidia_bindings.h"
#endif

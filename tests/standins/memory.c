/* Device memory, which is host memory with a size limit, and the copies and fills that touch it. */
#include <search.h>
#include <sys/mman.h>

#include "core.h"

/* Larger blocks are mapped, so that their pages cost nothing until they are touched. */
enum {
    LARGEST_HEAP_BLOCK = 4096,
    ALIGNMENT = 256,
    FRESH_BYTE = 0xcd,
    TRANSFER_NS = 10000,
    BYTES_PER_NS = 16
};

/* A freed block keeps its addresses, and its place here, until its slot is used again. */
static void *blocks;

static int compare_blocks(const void *first, const void *second) {
    const Object *a = first, *b = second;
    if (a->as_memory.base + a->as_memory.size <= b->as_memory.base)
        return -1;
    return a->as_memory.base >= b->as_memory.base + b->as_memory.size;
}

Object *memory_at(const void *pointer) {
    Object key;
    key.as_memory.base = (char *)pointer;
    key.as_memory.size = 1;
    Object **node = tfind(&key, &blocks, compare_blocks);
    return node ? *node : NULL;
}

static void *map(size_t size) {
    void *base;
    if (size <= LARGEST_HEAP_BLOCK)
        return posix_memalign(&base, ALIGNMENT, size) ? NULL : memset(base, FRESH_BYTE, size);
    base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return base == MAP_FAILED ? NULL : base;
}

void unmap(Object *memory) {
    tdelete(memory, &blocks, compare_blocks);
    if (memory->as_memory.size <= LARGEST_HEAP_BLOCK)
        free(memory->as_memory.base);
    else
        munmap(memory->as_memory.base, memory->as_memory.size);
}

static bool fits(const Device *device, size_t size) {
    return size <= (size_t)(device->capacity - device->used);
}

int allocate(Kind kind, Object *context, Device *device, size_t size, void **pointer) {
    const size_t pinned_limit = (size_t)1 << 40;
    REQUIRE(pointer && size, BAD_VALUE);
    if (kind == MEMORY && !fits(device, size))
        run_frees(device);
    REQUIRE(kind == MEMORY ? fits(device, size) : size < pinned_limit, OUT_OF_MEMORY);
    void *base = map(size);
    REQUIRE(base, OUT_OF_MEMORY);
    Object *memory = create(kind, context, device);
    memory->as_memory.base = base;
    memory->as_memory.size = size;
    tsearch(memory, &blocks, compare_blocks);
    if (kind == MEMORY)
        device->used += size;
    *pointer = base;
    return OK;
}

int allocate_on_stream(Object *stream, size_t size, void **pointer) {
    REQUIRE(capture_status(stream) != 2, CAPTURE_INVALIDATED);
    TRY(allocate(MEMORY, stream->context, stream->device, size, pointer));
    memory_at(*pointer)->as_memory.from_capture = stream->as_stream.capture != NULL;
    return OK;
}

static int find_block(Kind kind, const void *pointer, Object **block) {
    Object *memory = *block = memory_at(pointer);
    RULE(memory && memory->as_memory.base == pointer, BAD_VALUE, "no allocation starts at %p", pointer);
    RULE(memory->alive && !memory->as_memory.free_queued, BAD_VALUE, "%p was already freed", pointer);
    RULE(memory->kind == kind, BAD_VALUE, "%p is %s, not %s", pointer, kind_names[memory->kind],
         kind_names[kind]);
    return OK;
}

void finish_free(Object *memory) {
    if (memory->kind == MEMORY)
        memory->device->used -= memory->as_memory.size;
    if (memory->as_memory.size > LARGEST_HEAP_BLOCK)
        madvise(memory->as_memory.base, memory->as_memory.size, MADV_DONTNEED);
    destroy(memory);
}

int free_now(Kind kind, const void *pointer) {
    Object *memory;
    TRY(find_block(kind, pointer, &memory));
    finish_free(memory);
    return OK;
}

int free_on_stream(Object *stream, const void *pointer) {
    Object *memory;
    TRY(find_block(MEMORY, pointer, &memory));
    if (stream->as_stream.capture && !memory->as_memory.from_capture)
        return break_capture(stream->as_stream.capture, BAD_VALUE, "freeing memory from outside the graph");
    TRY(submit(stream, &(Work){.frees = memory}));
    memory->as_memory.free_queued = true;
    stop_counting(memory);
    return OK;
}

int check_range(const Object *memory, const void *pointer, size_t size) {
    RULE(pointer, BAD_VALUE, "a null pointer");
    if (!memory)
        return OK;
    RULE(memory->alive, BAD_VALUE, "the work touches %p, which was freed", pointer);
    size_t room = memory->as_memory.base + memory->as_memory.size - (const char *)pointer;
    RULE(size <= room, BAD_VALUE, "%zu bytes at %p overrun an allocation with %zu left", size, pointer, room);
    return OK;
}

int check_owner(const void *pointer, const Device *device) {
    const Object *memory = memory_at(pointer);
    RULE(memory && memory->kind == MEMORY && memory->device == device, BAD_VALUE,
         "%p is not memory of device %d", pointer, device->index);
    return OK;
}

static int check_copy(const Work *work) {
    TRY(check_range(work->uses[0], work->destination, work->size));
    return check_range(work->uses[1], work->source, work->size);
}

static void run_copy(Work *work) {
    if (!check_copy(work))
        memmove(work->destination, work->source, work->size);
}

int queue_copy(Object *stream, void *destination, const void *source, size_t size) {
    if (!size)
        return OK;
    Work work = {
        .run = run_copy,
        .cost_ns = TRANSFER_NS + size / BYTES_PER_NS,
        .uses = {memory_at(destination), memory_at(source)},
        .destination = destination,
        .source = source,
        .size = size,
    };
    TRY(check_copy(&work));
    return submit(stream, &work);
}

static void run_fill(Work *work) {
    if (check_range(work->uses[0], work->destination, work->size))
        return;
    if (work->pattern_size == 1) {
        memset(work->destination, work->pattern[0], work->size);
        return;
    }
    for (size_t i = 0; i < work->size; i++)
        ((unsigned char *)work->destination)[i] = work->pattern[i % work->pattern_size];
}

int queue_fill(Object *stream, void *destination, const void *pattern, size_t pattern_size, size_t size) {
    if (!size)
        return OK;
    Object *memory = memory_at(destination);
    Work work = {
        .run = run_fill,
        .cost_ns = TRANSFER_NS + size / BYTES_PER_NS,
        .uses = {memory},
        .destination = destination,
        .size = size,
        .pattern_size = pattern_size,
    };
    RULE(memory, BAD_VALUE, "%p is not this driver's memory", destination);
    RULE(memory->kind == HOST_MEMORY || memory->device == stream->device, BAD_VALUE,
         "the memory is on device %d but the stream on device %d", memory->device->index,
         stream->device->index);
    RULE(pattern_size && pattern_size <= sizeof work.pattern, BAD_VALUE, "a %zu-byte pattern", pattern_size);
    TRY(check_range(memory, destination, size));
    memcpy(work.pattern, pattern, pattern_size);
    return submit(stream, &work);
}

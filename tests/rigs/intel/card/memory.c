/* Graphics memory, and the address spaces that it is bound into.
 *
 * All of it is one sparse file, which is also what a render node opens to. So mmap needs no hook.
 */
#include "xe.h"

#include <drm/xe_drm.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

enum { OBJECT_ALIGNMENT = 2 << 20, TILE_REGIONS = 0b110 };

struct binding {
    uint64_t address, size;
    char *bytes;
    struct object *object; /* none for the process's own pages */
};

struct space {
    struct binding *bindings;
    size_t count;
};

int memory_file(void) {
    static int file = -1;
    if (file < 0 && ftruncate(file = memfd_create("xe", MFD_CLOEXEC), 1ull << 50)) abort();
    return file;
}

int create_object(struct card *card, struct drm_xe_gem_create *request) {
    static uint64_t end = 1 << 20;
    int region = request->placement & TILE_REGIONS ? __builtin_ctz(request->placement & TILE_REGIONS) : 0;
    if (region && card->used[region] + request->size > tile_memory(&card->model)) return ENOMEM;
    char *bytes =
        mmap(NULL, request->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, memory_file(), end);
    if (bytes == MAP_FAILED) return ENOMEM;
    struct object *object = malloc(sizeof *object);
    *object = (struct object){end, request->size, &card->used[region], bytes, 1};
    card->used[region] += request->size;
    end += (request->size + OBJECT_ALIGNMENT - 1) / OBJECT_ALIGNMENT * OBJECT_ALIGNMENT;
    request->handle = new_handle(object);
    return 0;
}

void let_go(struct object *object) {
    if (!object || --object->users) return;
    munmap(object->bytes, object->size);
    fallocate(memory_file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, object->offset, object->size);
    *object->used -= object->size;
    free(object);
}

struct space *new_space(void) {
    return calloc(1, sizeof(struct space));
}

static void add_binding(struct space *space, struct binding binding) {
    if (binding.object) binding.object->users++;
    space->bindings = realloc(space->bindings, (space->count + 1) * sizeof binding);
    space->bindings[space->count++] = binding;
}

/* What a binding has on either side of the range stays bound. */
static void unbind(struct space *space, uint64_t start, uint64_t end) {
    for (size_t i = space->count; i--;) {
        struct binding old = space->bindings[i];
        uint64_t old_end = old.address + old.size;
        if (old.address >= end || old_end <= start) continue;
        space->bindings[i] = space->bindings[--space->count];
        if (old.address < start)
            add_binding(space, (struct binding){old.address, start - old.address, old.bytes, old.object});
        if (old_end > end)
            add_binding(space,
                        (struct binding){end, old_end - end, old.bytes + (end - old.address), old.object});
        let_go(old.object);
    }
}

int bind_memory(struct drm_xe_vm_bind *request) {
    struct space *space = behind(request->vm_id);
    struct drm_xe_vm_bind_op *step =
        request->num_binds > 1 ? POINTER(request->vector_of_binds) : &request->bind;
    for (uint32_t i = 0; i < request->num_binds; i++, step++) {
        if (step->op == DRM_XE_VM_BIND_OP_PREFETCH) continue;
        struct object *object = behind(step->obj);
        char *bytes = object ? object->bytes + step->obj_offset : POINTER(step->userptr);
        if (step->op == DRM_XE_VM_BIND_OP_MAP_USERPTR && msync(bytes, step->range, MS_ASYNC)) return EFAULT;
        unbind(space, step->addr, step->addr + step->range);
        if (step->op != DRM_XE_VM_BIND_OP_UNMAP)
            add_binding(space, (struct binding){step->addr, step->range, bytes, object});
    }
    struct drm_xe_sync *fence = POINTER(request->syncs);
    if (request->num_syncs) *(uint64_t *)POINTER(fence->addr) = fence->timeline_value;
    return 0;
}

void *translate(struct queue *queue, uint64_t address, uint64_t *room) {
    char *found = NULL;
    address &= (1ull << queue->card->model.address_bits) - 1;
    pthread_mutex_lock(&driver_lock);
    for (size_t i = queue->space->count; i-- && !found;) {
        struct binding *each = &queue->space->bindings[i];
        if (address - each->address >= each->size || !each->bytes) continue;
        found = each->bytes + (address - each->address);
        *room = each->address + each->size - address;
    }
    pthread_mutex_unlock(&driver_lock);
    return found;
}

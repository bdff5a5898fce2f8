/* Linux's `xe` kernel driver, played inside the process: the ioctls of a render node. */
#include "xe.h"

#include <dlfcn.h>
#include <drm/xe_drm.h>
#include <errno.h>
#include <sys/mman.h>

pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
struct card cards[MAX_CARDS], *card_of[MAX_FILES];
struct object *exported[MAX_FILES];
bool tracing;

static void **handles; /* objects, address spaces and queues share one numbering */
static uint32_t handle_count;

__attribute__((constructor)) static void read_settings(void) {
    tracing = getenv("XE_TRACE");
}

/* For tests: a card that is held starts no batch. */
void xe_hold(int card, bool held) {
    cards[card].held = held;
}

uint32_t new_handle(void *thing) {
    handles = realloc(handles, (++handle_count + 1) * sizeof *handles);
    handles[handle_count] = thing;
    return handle_count;
}

void *behind(uint32_t handle) {
    return handle && handle <= handle_count ? handles[handle] : NULL;
}

static int name_driver(struct drm_version *version) {
    if (version->name_len > 2) strcpy(version->name, "xe");
    version->name_len = 2;
    return 0;
}

static int close_object(struct drm_gem_close *request) {
    if (!behind(request->handle)) return EINVAL;
    let_go(handles[request->handle]);
    handles[request->handle] = NULL;
    return 0;
}

static int locate_object(struct drm_xe_gem_mmap_offset *request) {
    struct object *object = behind(request->handle);
    request->offset = object ? object->offset : 0;
    return 0;
}

/* The importer takes the file's length for the object's. */
static int export_object(struct drm_prime_handle *request) {
    struct object *object = behind(request->handle);
    if (!object) return ENOENT;
    request->fd = memfd_create("xe-export", MFD_CLOEXEC);
    if ((unsigned)request->fd >= MAX_FILES) return EMFILE;
    exported[request->fd] = object;
    object->users++;
    return ftruncate(request->fd, object->size) ? errno : 0;
}

static int import_object(struct drm_prime_handle *request) {
    if ((unsigned)request->fd >= MAX_FILES || !exported[request->fd]) return EBADF;
    exported[request->fd]->users++;
    request->handle = new_handle(exported[request->fd]);
    return 0;
}

static int create_space(struct drm_xe_vm_create *request) {
    if (request->flags & DRM_XE_VM_CREATE_FLAG_FAULT_MODE)
        return EINVAL; /* so all memory must be bound before it is used */
    request->vm_id = new_handle(new_space());
    return 0;
}

static int create_queue(struct card *card, struct drm_xe_exec_queue_create *request) {
    request->exec_queue_id = new_handle(new_queue(card, behind(request->vm_id)));
    return 0;
}

static int close_queue(struct drm_xe_exec_queue_destroy *request) {
    struct queue *queue = behind(request->exec_queue_id);
    queue->closed = true;
    return 0;
}

static int tell_whether_banned(struct drm_xe_exec_queue_get_property *request) {
    struct queue *queue = behind(request->exec_queue_id);
    request->value = queue && queue->banned;
    return 0;
}

static int execute(struct drm_xe_exec *request) {
    struct drm_xe_sync none = {0}, *fence = request->num_syncs ? POINTER(request->syncs) : &none;
    struct queue *queue = behind(request->exec_queue_id);
    if (queue->banned) return ECANCELED;
    submit(queue, request->address, fence->addr, fence->timeline_value);
    return 0;
}

static int wait_for_fence(struct drm_xe_wait_user_fence *request) {
    pthread_mutex_lock(&driver_lock);
    struct queue *queue = behind(request->exec_queue_id);
    pthread_mutex_unlock(&driver_lock);
    uint64_t wanted = request->value & request->mask;
    for (uint64_t start = now();; usleep(20)) {
        uint64_t seen = __atomic_load_n((uint64_t *)POINTER(request->addr), __ATOMIC_ACQUIRE) & request->mask;
        bool holds[] = {
            [DRM_XE_UFENCE_WAIT_OP_EQ] = seen == wanted, [DRM_XE_UFENCE_WAIT_OP_NEQ] = seen != wanted,
            [DRM_XE_UFENCE_WAIT_OP_GT] = seen > wanted,  [DRM_XE_UFENCE_WAIT_OP_GTE] = seen >= wanted,
            [DRM_XE_UFENCE_WAIT_OP_LT] = seen < wanted,  [DRM_XE_UFENCE_WAIT_OP_LTE] = seen <= wanted,
        };
        if (holds[request->op]) return 0;
        if (queue && queue->banned) return EIO;
        if (request->timeout >= 0 && now() - start >= (uint64_t)request->timeout) return ETIME;
    }
}

static int serve(struct card *card, uint32_t code, void *request) {
    switch (code) {
    case DRM_IOCTL_VERSION:
        return name_driver(request);
    case DRM_IOCTL_XE_DEVICE_QUERY:
        return query(card, request);
    case DRM_IOCTL_XE_GEM_CREATE:
        return create_object(card, request);
    case DRM_IOCTL_XE_GEM_MMAP_OFFSET:
        return locate_object(request);
    case DRM_IOCTL_GEM_CLOSE:
        return close_object(request);
    case DRM_IOCTL_PRIME_HANDLE_TO_FD:
        return export_object(request);
    case DRM_IOCTL_PRIME_FD_TO_HANDLE:
        return import_object(request);
    case DRM_IOCTL_XE_VM_CREATE:
        return create_space(request);
    case DRM_IOCTL_XE_VM_BIND:
        return bind_memory(request);
    case DRM_IOCTL_XE_VM_DESTROY:
        return 0;
    case DRM_IOCTL_XE_EXEC_QUEUE_CREATE:
        return create_queue(card, request);
    case DRM_IOCTL_XE_EXEC_QUEUE_GET_PROPERTY:
        return tell_whether_banned(request);
    case DRM_IOCTL_XE_EXEC_QUEUE_DESTROY:
        return close_queue(request);
    case DRM_IOCTL_XE_EXEC:
        return execute(request);
    default:
        return EINVAL;
    }
}

int ioctl(int file, unsigned long code, void *request) {
    if ((unsigned)file >= MAX_FILES || !card_of[file])
        return ((__typeof__(&ioctl))dlsym(RTLD_NEXT, "ioctl"))(file, code, request);
    int error;
    if ((uint32_t)code == DRM_IOCTL_XE_WAIT_USER_FENCE) {
        error = wait_for_fence(request);
    } else {
        pthread_mutex_lock(&driver_lock);
        error = serve(card_of[file], code, request);
        pthread_mutex_unlock(&driver_lock);
    }
    if (!error) return 0;
    if (tracing && error != ETIME) fprintf(stderr, "xe: ioctl %#lx gives %s\n", code, strerror(error));
    errno = error;
    return -1;
}

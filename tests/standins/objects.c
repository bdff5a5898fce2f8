/* Handles, their lifetimes, and contexts. */
#include "core.h"

/* A dead slot rests until QUARANTINE others have died: long enough to catch a stale handle, and
 * short enough that the process stops growing early. */
enum { MAX_OBJECTS = 1 << 18, QUARANTINE = 256 };

const char *const kind_names[KINDS] = {
    "context", "stream", "event",     "event_pool", "memory",     "host_memory",
    "module",  "kernel", "build_log", "graph",      "graph_exec",
};
long live_objects[KINDS];

static Object slots[MAX_OBJECTS];
static int slots_used;
static Object *oldest_free, *newest_free;
static int free_count;

static Object *take_slot(void) {
    if (free_count > QUARANTINE) {
        Object *slot = oldest_free;
        oldest_free = slot->next_free;
        free_count--;
        if (slot->kind == MEMORY || slot->kind == HOST_MEMORY)
            unmap(slot);
        return slot;
    }
    if (slots_used == MAX_OBJECTS) {
        fprintf(stderr, "stand-in driver: %s ran out of handles; something leaks\n", current_call);
        abort();
    }
    return &slots[slots_used++];
}

Object *create(Kind kind, Object *context, Device *device) {
    Object *object = memset(take_slot(), 0, sizeof(Object));
    object->dispatch = vendor.dispatch;
    object->kind = kind;
    object->alive = true;
    object->counted = true;
    object->references = 1;
    object->context = context;
    object->device = device;
    live_objects[kind]++;
    return object;
}

void adopt(Object *parent, Object *child) {
    child->parent = retain(parent);
    parent->children++;
}

void stop_counting(Object *object) {
    live_objects[object->kind] -= object->counted;
    object->counted = false;
}

void destroy(Object *object) {
    stop_counting(object);
    object->alive = false;
    if (object->parent)
        object->parent->children--;
    if (object->kind == EVENT)
        release(object->as_event.capture);
    release(object);
}

Object *retain(Object *object) {
    if (object)
        object->references++;
    return object;
}

void release(Object *object) {
    if (!object || --object->references)
        return;
    release(object->parent);
    while (object->kind == GRAPH && object->as_graph.first) {
        Work *work = object->as_graph.first;
        object->as_graph.first = work->next;
        drop(work);
    }
    if (free_count++)
        newest_free->next_free = object;
    else
        oldest_free = object;
    newest_free = object;
}

Object *slot_of(const void *handle) {
    uintptr_t offset = (uintptr_t)handle - (uintptr_t)slots;
    return offset < sizeof slots && offset % sizeof(Object) == 0 ? (Object *)handle : NULL;
}

int find(const void *handle, Kind kind, Object **object) {
    *object = slot_of(handle);
    RULE(*object && (*object)->kind == kind, BAD_HANDLE, "%p is no %s of this driver", handle,
         kind_names[kind]);
    RULE((*object)->alive, BAD_HANDLE, "the %s %p was already destroyed", kind_names[kind], handle);
    return OK;
}

int destroy_handle(const void *handle, Kind kind) {
    FIND(object, kind, handle);
    destroy(object);
    return OK;
}

static Object *create_default_stream(Object *context) {
    Object *stream;
    create_stream(context, context->device, true, 0, &stream);
    stop_counting(stream);
    return stream;
}

Object *create_context(Device *device) {
    Object *context = create(CONTEXT, NULL, device);
    context->as_context.null_stream = create_default_stream(context);
    context->as_context.null_stream->as_stream.is_null = true;
    context->as_context.thread_stream = create_default_stream(context);
    return context;
}

int activate_context(Object *context) {
    REQUIRE(!context->device->gpu->context_error, context->device->gpu->context_error);
    context->device->contexts += !context->as_context.active;
    context->as_context.active = true;
    return OK;
}

void deactivate_context(Object *context) {
    context->device->contexts -= context->as_context.active;
    context->as_context.active = false;
}

/* Gives the device's primary context, active. Its handle never changes. */
int primary_context(Device *device, Object **context) {
    REQUIRE(!device->gpu->context_error, device->gpu->context_error);
    Object *primary = device->primary ?: create_context(device);
    stop_counting(primary);
    activate_context(primary);
    device->primary = primary;
    *context = primary;
    return OK;
}

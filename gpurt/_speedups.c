/* Short cuts for the common case of each hot call. docs/internals/compiled.md explains the design.
 *
 * A short cut stands in front of one Python function, and works on that code's own objects. It returns NULL with no
 * error set to decline, before it has changed anything, and the Python function then runs. Every helper here takes
 * NULL, or an object of the wrong type, and declines in turn. References are borrowed unless a comment says "new".
 */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <float.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <structmember.h>

typedef PyObject *Object;
typedef uintptr_t Word; /* on a 64-bit system, any integer or pointer argument is passed as one of these */
typedef char only_for_64_bit_little_endian_systems[sizeof(Word) == 8 && PY_LITTLE_ENDIAN ? 1 : -1];

/* ---- What `install` is given, by name, and the slots that it finds in the classes among them ---- */

#define THINGS(X) \
    X(DeviceApi) X(Runtime) X(ThreadState) X(Level) X(Guard) X(MethodType) X(vectorcall) X(call_vectorcall) \
    X(ExecutionApi) X(Tracker) X(DeviceState) X(Resource) X(Queue) X(ForeignQueue) X(Mark) X(Array) X(EventState) \
    X(Memory) X(OrderedMemory) X(Owner) X(Stream) X(Event) X(Buffer) X(Kernel) \
    X(scalars) X(records) X(pool_size) X(block_cost) X(take_slow_path) X(lock) X(unlock) \
    X(text_state) X(text_api) X(text_stream) X(text_interface) X(note_uses) X(recall) X(guard_size) X(memory_size)

#define SLOTS(X) \
    X(DeviceApi, runtime) X(DeviceApi, guards) X(ExecutionApi, _devices) X(Runtime, count) X(Runtime, forked) \
    X(Runtime, threads) X(Runtime, selectors) X(Runtime, _properties) X(Runtime, tracker) X(Runtime, quick_wait) \
    X(Runtime, indices) X(Runtime, reader) \
    X(ThreadState, _runtime) X(ThreadState, level) \
    X(ThreadState, streams) X(Level, save) X(Level, restore) X(Level, inner) X(Level, outer) X(Level, guard) \
    X(Level, displaced) X(Guard, _runtime) X(Guard, _index) X(Guard, _select) X(Guard, _stream) X(Guard, _waits) \
    X(Tracker, runtime) X(Tracker, backend) X(Tracker, devices) X(Tracker, untidy) X(Tracker, captures) \
    X(Tracker, queues) X(Tracker, _foreign_queues) X(Tracker, direct_calls) X(DeviceState, default) X(DeviceState, events) \
    X(DeviceState, bytes_in_use) X(DeviceState, peak) X(DeviceState, cached) X(DeviceState, cached_bytes) \
    X(DeviceState, cache_limit) X(DeviceState, generation) X(Resource, tracker) X(Resource, closed) X(Resource, index) \
    X(Resource, handle) X(Resource, noted) X(Resource, users) X(Queue, tracker) X(Queue, index) X(Queue, handle) \
    X(Queue, closed) X(Queue, direct) X(Queue, shared) X(Queue, needs_device) X(Queue, recording) X(Queue, guard) \
    X(Queue, batch) X(Queue, latest) X(Queue, finished) X(ForeignQueue, marks) X(ForeignQueue, asks_device) \
    X(Mark, batch) X(Mark, event) X(Mark, arrays) X(Array, pointer) X(Array, interface) \
    X(EventState, tracker) X(EventState, index) X(EventState, handle) X(EventState, number) X(EventState, queue) \
    X(EventState, recording) X(EventState, pool) X(EventState, again) X(Memory, on_host) \
    X(OrderedMemory, nbytes) X(OrderedMemory, counted) X(OrderedMemory, born) X(OrderedMemory, home) \
    X(OrderedMemory, exit) X(OrderedMemory, holds) X(OrderedMemory, untracked) X(OrderedMemory, exports) \
    X(OrderedMemory, graphs) X(OrderedMemory, postponed) X(OrderedMemory, address_known) X(OrderedMemory, capacity) \
    X(OrderedMemory, generation) X(Owner, _owned) X(Stream, _queue) X(Event, _state) X(Event, _index) \
    X(Event, _tracked_by) X(Buffer, _memory) X(Buffer, _pointer) X(Buffer, _nbytes) X(Buffer, _whole) \
    X(Buffer, _argument) X(Buffer, _address) \
    X(Kernel, _handle) X(Kernel, _loaded) X(Kernel, _line) X(Kernel, _codes) X(Kernel, _compiled)

#define AS_OBJECT(name) static Object name;
#define AS_OFFSET(kind, slot) static Py_ssize_t kind##_##slot;
THINGS(AS_OBJECT) SLOTS(AS_OFFSET)
static Object Prepared, Shortcut, zero, one;

#define SLOT_AT(object, offset) (*(Object *)((char *)(object) + (offset)))
#define GET(object, kind, slot) get(object, kind, kind##_##slot)
#define SET(object, kind, slot, value) put(&SLOT_AT(object, kind##_##slot), Py_NewRef(value))
#define SET_NEW(object, kind, slot, value) put(&SLOT_AT(object, kind##_##slot), value)
#define NUMBER(object, kind, slot) number(GET(object, kind, slot))
#define IS(object, kind, slot) (GET(object, kind, slot) == Py_True)
#define IS_NOT(object, kind, slot) (GET(object, kind, slot) == Py_False)

static inline bool is_exactly(Object object, Object kind) { return object && (Object)Py_TYPE(object) == kind; }
static inline bool is_none(Object argument) { return !argument || argument == Py_None; }

static Object get_inherited(Object object, Object kind, Py_ssize_t offset) {
    return !is_none(object) && kind && PyType_IsSubtype(Py_TYPE(object), (PyTypeObject *)kind) ? SLOT_AT(object, offset) : NULL;
}

static inline Object get(Object object, Object kind, Py_ssize_t offset) {
    return is_exactly(object, kind) ? SLOT_AT(object, offset) : get_inherited(object, kind, offset);
}

/* Takes over a new reference, and says whether there was one. */
static inline bool put(Object *place, Object value) {
    Object old = *place;
    if (!value) return false;
    *place = value;
    Py_XDECREF(old);
    return true;
}

/* Negative unless it is a plain int from 0 to 2**63. */
static inline long long number(Object object) {
    int overflow;
    return object && PyLong_CheckExact(object) ? PyLong_AsLongLongAndOverflow(object, &overflow) : -1;
}

/* The keys are ints, types and queues, whose hashes cannot fail. */
static inline Object lookup(Object dict, Object key) {
    return dict && key && PyDict_CheckExact(dict) ? PyDict_GetItemWithError(dict, key) : NULL;
}

static Object last_of(Object list) { return list && PyList_Size(list) > 0 ? PyList_GetItem(list, PyList_Size(list) - 1) : NULL; }
static bool drop_last(Object list) { return !PyList_SetSlice(list, PyList_Size(list) - 1, PY_SSIZE_T_MAX, NULL); }

static inline bool succeeded(Object new_result) {
    Py_XDECREF(new_result);
    return new_result != NULL;
}

/* Not Py_RETURN_NONE, which in the headers of 3.12 takes no reference. */
static inline Object none_if(bool is_done) { return is_done ? Py_NewRef(Py_None) : NULL; }

/* A new, shallow copy of an object that is slots alone. So the C need not know every slot of what it makes. */
static Object clone(Object model, Object size) {
    Object copy = PyType_GenericAlloc(Py_TYPE(model), 0);
    for (long long offset = sizeof(PyObject), end = copy ? number(size) : 0; offset < end; offset += sizeof(Object))
        SLOT_AT(copy, offset) = Py_XNewRef(SLOT_AT(model, offset));
    return copy;
}

/* ---- Calls into the driver ---- */

typedef int (*Function)(Word, Word, Word, Word, Word); /* one that takes fewer ignores the rest */

/* What `Bindings.prepare` gives for a call of one argument: a constant, a cell's address, or its content. */
typedef struct {
    PyObject_HEAD
    int (*function)(Word);
    Word word;
    int cell_size; /* if `word` is the address of a cell whose content is passed */
    Object keeper;
    /* A runtime's reader also keeps the latest entry that was wanted of three of that runtime's lasting dicts. */
    Word last_read;
    Object last_index, last_properties[2], last_selector[2];
} PreparedCall;

static inline PreparedCall *prepared(Object call) { return is_exactly(call, Prepared) ? (PreparedCall *)call : NULL; }
static inline int run(PreparedCall *call) {
    return call->function(!call->cell_size ? call->word : call->cell_size == 8 ? *(Word *)call->word : *(uint32_t *)call->word);
}

static Object prepared_new(PyTypeObject *kind, Object args, Object keywords) {
    unsigned long long address, word;
    int cell_size;
    Object keeper;
    if (!PyArg_ParseTuple(args, "KKiO", &address, &word, &cell_size, &keeper)) return NULL;
    PreparedCall *call = (PreparedCall *)PyType_GenericAlloc(kind, 0);
    if (call) *call = (PreparedCall){call->ob_base, (int (*)(Word))address, word, cell_size, Py_NewRef(keeper)};
    return (Object)call;
}

static Object prepared_call(Object self, Object args, Object keywords) { return PyLong_FromLong(run((PreparedCall *)self)); }

static void prepared_dealloc(Object self) {
    PreparedCall *call = (PreparedCall *)self;
    Py_DecRef(call->keeper), Py_DecRef(call->last_index);
    for (int i = 0; i < 2; i++) Py_DecRef(call->last_properties[i]), Py_DecRef(call->last_selector[i]);
    PyObject_Free(self);
    Py_DECREF(Prepared);
}

/* Python words each error: this raises `owner.part.error(operation, status)`. */
static Object fail(Object owner, const char *part, const char *operation, int status) {
    Object maker = PyObject_GetAttrString(owner, part);
    Object error = maker ? PyObject_CallMethod(maker, "error", "si", operation, status) : NULL;
    if (error) PyErr_SetObject((Object)Py_TYPE(error), error);
    Py_XDECREF(maker);
    Py_XDECREF(error);
    return NULL;
}

/* ---- The short cuts' own calls ---- */

typedef struct Call Call;
typedef struct {
    const char *name;
    Object (*attempt)(Call *);
    Object function, names; /* it may have further parameters, which only it handles */
    Py_ssize_t positional, named;
    int takes_rest;
} Entry;

struct Call {
    Entry *entry;
    Object bound, kwnames;
    const Object *args;
    Py_ssize_t count, rest_count;
    Object value[5]; /* by parameter; NULL where the default applies */
};

/* Python 3.11 has vectorcall just as the stable ABI of 3.12 does, so its two functions come as addresses. */
#define HAVE_VECTORCALL (1UL << 11)
typedef Object (*Vectorcall)(Object, const Object *, size_t, Object);
static Vectorcall call_python;

static Object in_python(Call *call) {
    if (!call->bound) return call_python(call->entry->function, call->args, call->count, call->kwnames);
    Object method = PyObject_CallFunctionObjArgs(MethodType, call->entry->function, call->bound, NULL);
    Object result = method ? call_python(method, call->args, call->count, call->kwnames) : NULL;
    Py_XDECREF(method);
    return result;
}

/* ---- Devices and guards ---- */

PyAPI_FUNC(Object) PyWeakref_GetObject(Object); /* the stable ABI keeps it, though newer headers may not */

static Object thread_of(Object runtime) {
    static uint64_t last_id;
    static Object last; /* a weak reference, for the state must end with its thread */
    if (!IS_NOT(runtime, Runtime, forked)) return NULL;
    uint64_t id = PyThreadState_GetID(PyThreadState_Get());
    Object thread = last && id == last_id ? PyWeakref_GetObject(last) : NULL;
    if (GET(thread, ThreadState, _runtime) == runtime) return thread;
    Object threads = GET(runtime, Runtime, threads);
    thread = threads ? PyObject_GetAttr(threads, text_state) : NULL;
    if (!thread || !put(&last, PyWeakref_NewRef(thread, NULL))) PyErr_Clear();
    else last_id = id;
    Py_XDECREF(thread);
    return thread;
}

static inline PreparedCall *reader_of(Object runtime) {
    return IS_NOT(runtime, Runtime, forked) ? prepared(SLOT_AT(runtime, Runtime_reader)) : NULL;
}

static inline Object lookup_again(Object last[2], Object dict, Object key) {
    if (key == last[0] || (put(&last[1], Py_XNewRef(lookup(dict, key))) && put(&last[0], Py_NewRef(key)))) return last[1];
    return NULL;
}

/* The driver's own word for what is current. The cell is this call's own, so one reader serves all threads. */
static inline bool read_current(Object runtime, Word *current) {
    PreparedCall *reader = reader_of(runtime);
    *current = 0;
    int status = reader ? reader->function((Word)current) : 0;
    return reader && (!status || fail(runtime, "driver", "get_current", status));
}

/* The index that a device argument gives. The caller looks it up where only existing devices are. */
static inline Object index_of(Object runtime, Object device) {
    Word current;
    if (!is_none(device)) return PyLong_CheckExact(device) ? device : NULL;
    if (GET(runtime, Runtime, count) == one) return zero;
    if (!read_current(runtime, &current)) return NULL;
    PreparedCall *reader = (PreparedCall *)SLOT_AT(runtime, Runtime_reader);
    if (reader->last_index && reader->last_read == current) return reader->last_index;
    Object key = PyLong_FromSize_t(current), index = lookup(GET(runtime, Runtime, indices), key);
    Py_XDECREF(key);
    if (put(&reader->last_index, Py_XNewRef(index))) reader->last_read = current;
    return index;
}

static Object current_device(Call *call) { return Py_XNewRef(index_of(GET(call->value[0], DeviceApi, runtime), NULL)); }

static Object properties(Call *call) {
    Object runtime = GET(call->value[0], DeviceApi, runtime), index = index_of(runtime, call->value[1]);
    PreparedCall *reader = index ? reader_of(runtime) : NULL;
    Object known = GET(runtime, Runtime, _properties);
    return Py_XNewRef(reader ? lookup_again(reader->last_properties, known, index) : lookup(known, index));
}

static Object set_device(Call *call) {
    Object runtime = GET(call->value[0], DeviceApi, runtime), index = call->value[1];
    PreparedCall *reader = reader_of(runtime);
    if (!reader || !index || !PyLong_CheckExact(index)) return NULL;
    PreparedCall *select = prepared(lookup_again(reader->last_selector, GET(runtime, Runtime, selectors), index));
    int status = select ? run(select) : 0;
    return status ? fail(runtime, "driver", "set_current", status) : none_if(select);
}

static Object device_guard(Call *call) {
    Object index = call->value[1];
    return index && PyLong_CheckExact(index) ? Py_XNewRef(lookup(GET(call->value[0], DeviceApi, guards), index)) : NULL;
}

static Object guard_enter(Call *call) {
    Object guard = call->value[0], runtime = GET(guard, Guard, _runtime), stream = GET(guard, Guard, _stream);
    PreparedCall *select = prepared(GET(guard, Guard, _select));
    Object thread = select ? thread_of(runtime) : NULL, level = GET(thread, ThreadState, level);
    PreparedCall *save = prepared(GET(level, Level, save));
    Object inner = GET(level, Level, inner), index = GET(guard, Guard, _index);
    if (!save || !is_exactly(inner, Level) || !stream || !index) return NULL;
    if (stream != Py_None && !IS_NOT(GET(stream, Stream, _queue), Queue, closed)) return NULL;
    int status = run(save);
    if (status) return fail(runtime, "driver", "get_current", status);
    if ((status = run(select))) return fail(runtime, "driver", "set_current", status);
    SET(thread, ThreadState, level, inner);
    SET(level, Level, guard, guard);
    if (stream != Py_None) {
        Object streams = GET(thread, ThreadState, streams), displaced = lookup(streams, index);
        SET(level, Level, displaced, displaced ? displaced : Py_None);
        if (PyDict_SetItem(streams, index, stream)) return NULL;
    }
    return Py_NewRef(stream);
}

static Object guard_exit(Call *call) {
    Object guard = call->value[0], thread = thread_of(GET(guard, Guard, _runtime));
    Object level = GET(GET(thread, ThreadState, level), Level, outer);
    PreparedCall *restore = prepared(GET(level, Level, restore));
    if (!restore || GET(level, Level, guard) != guard || !call->value[3]) return NULL;
    int status = run(restore);
    if (!is_none(GET(guard, Guard, _stream))) {
        Object streams = GET(thread, ThreadState, streams);
        if (PyDict_SetItem(streams, GET(guard, Guard, _index), GET(level, Level, displaced))) return NULL;
        SET(level, Level, displaced, Py_None);
        SET(level, Level, guard, Py_None);
    }
    SET(thread, ThreadState, level, level);
    if (!status && IS_NOT(guard, Guard, _waits)) return none_if(true);
    return PyObject_CallMethod(guard, "_finish", "iOO", status, restore, call->value[2]);
}

/* ---- Streams ---- */

static Object runtime_of(Object api) { return GET(GET(api, ExecutionApi, _devices), DeviceApi, runtime); }

static Object device_state(Object tracker, Object index) {
    Object devices = GET(tracker, Tracker, devices);
    long long position = number(index);
    return devices && position >= 0 && position < PyList_Size(devices) ? PyList_GetItem(devices, position) : NULL;
}

static Object chosen_stream(Object runtime, Object index) {
    Object streams = index ? GET(thread_of(runtime), ThreadState, streams) : NULL, stream = lookup(streams, index);
    return stream || !streams ? stream : Py_None;
}

static Object current_stream(Call *call) {
    Object runtime = runtime_of(call->value[0]), index = index_of(runtime, call->value[1]);
    Object stream = chosen_stream(runtime, index);
    return is_none(stream) ? NULL : Py_NewRef(stream);
}

static Object spare_guard; /* the last stream's guard that was left and dropped, less its stream */

static Object stream_guard(Call *call) {
    Object stream = call->value[1], queue = GET(stream, Stream, _queue), model = GET(queue, Queue, guard);
    if (!is_exactly(model, Guard) || !IS_NOT(queue, Queue, closed)) return NULL;
    if (GET(GET(queue, Queue, tracker), Tracker, runtime) != runtime_of(call->value[0])) return NULL;
    Object guard = GET(spare_guard, Guard, _select) == GET(model, Guard, _select) ? spare_guard : clone(model, guard_size);
    if (guard && guard == spare_guard) spare_guard = NULL;
    if (guard) SET(guard, Guard, _stream, stream), SET(guard, Guard, _waits, call->value[2] ? call->value[2] : Py_False);
    return guard;
}

static Object stream_handle(Call *call) {
    Object queue = GET(call->value[0], Stream, _queue);
    return IS(queue, Queue, shared) && IS_NOT(queue, Queue, closed) ? Py_XNewRef(GET(queue, Queue, handle)) : NULL;
}

static Object stream_synchronize(Call *call) {
    Object queue = GET(call->value[0], Stream, _queue);
    return none_if(IS(queue, Queue, direct) && GET(queue, Queue, finished) == GET(queue, Queue, latest) &&
                   IS_NOT(GET(queue, Queue, tracker), Tracker, untidy));
}

/* ---- Work on a queue ---- */

/* The keys of `Execution.direct_calls`. Each value is a function's address, a constant of the driver's, or 0. */
#define DIRECT(X) X(launch) X(record_event) X(wait_for_event) X(copy) X(copy_kind) X(fill) X(is_capturing) \
    X(capture_implicit) X(has_cuda_protocols)
#define AS_WORD(name) Word name;
typedef struct { DIRECT(AS_WORD) } Direct;

static const Direct *direct_calls(Object tracker) {
    Object packed = GET(tracker, Tracker, direct_calls);
    return is_none(packed) ? NULL : (const Direct *)PyBytes_AsString(packed);
}

#define MAX_ARGUMENTS 64

typedef struct {
    Object queue, stream, batch, mark; /* new, since other threads run during the driver's calls */
    Object tracker, index;
    Word handle;
    const Direct *direct;
    Object used[MAX_ARGUMENTS + 1]; /* resources, and other libraries' arrays */
    int used_count;
    bool is_noted;
} Work;

/* The queue of an integer handle or of `__cuda_stream__`, if Python has met it and it is still on that device. */
static Object queue_of_handle(Object tracker, Object stream, bool has_protocol) {
    Object answer = NULL, handle = PyLong_CheckExact(stream) ? stream : NULL;
    if (!handle && has_protocol && !(answer = PyObject_CallMethodObjArgs(stream, text_stream, NULL)) &&
        PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    if (answer && PyTuple_CheckExact(answer) && PyTuple_Size(answer) == 2 && PyTuple_GetItem(answer, 0) == zero)
        handle = PyTuple_GetItem(answer, 1);
    Object queue = number(handle) > 0 ? lookup(GET(tracker, Tracker, queues), handle) : NULL;
    if (!queue && number(handle) > 0) queue = lookup(GET(tracker, Tracker, _foreign_queues), handle);
    Py_XINCREF(queue);
    Py_XDECREF(answer);
    if (is_exactly(queue, ForeignQueue)) {
        bool can_ask = IS_NOT(GET(tracker, Tracker, runtime), Runtime, forked);
        Object index = can_ask ? PyObject_CallNoArgs(GET(queue, ForeignQueue, asks_device)) : NULL;
        if (index != GET(queue, Queue, index)) Py_CLEAR(queue);
        Py_XDECREF(index);
    }
    return queue; /* new */
}

/* Finds the queue that a stream argument means. `index` is the device for None. `end` must follow. */
static bool begin(Work *work, Object tracker, Object index, Object stream, bool may_be_foreign) {
    work->queue = work->stream = work->batch = work->mark = NULL;
    if (!(work->direct = direct_calls(tracker))) return false;
    if (is_none(stream) && !(stream = chosen_stream(GET(tracker, Tracker, runtime), index))) return false;
    Object queue = stream == Py_None ? GET(device_state(tracker, index), DeviceState, default) : GET(stream, Stream, _queue);
    work->stream = Py_NewRef(stream);
    work->queue = queue = queue ? Py_NewRef(queue) : queue_of_handle(tracker, stream, work->direct->has_cuda_protocols);
    if (GET(queue, Queue, tracker) != tracker) return false;
    work->tracker = tracker, work->index = GET(queue, Queue, index), work->handle = NUMBER(queue, Queue, handle);
    work->batch = Py_XNewRef(GET(queue, Queue, batch)), work->used_count = 0, work->is_noted = true;
    if (is_exactly(queue, Queue)) return true;
    if (!may_be_foreign || !is_exactly(queue, ForeignQueue) || !work->direct->record_event) return false;
    work->mark = Py_XNewRef(last_of(GET(queue, ForeignQueue, marks)));
    return work->mark && GET(work->mark, Mark, batch) == work->batch;
}

static Object end(Work *work, Object result) {
    Py_XDECREF(work->mark);
    Py_XDECREF(work->batch);
    Py_XDECREF(work->queue);
    Py_XDECREF(work->stream);
    return result;
}

static int without_gil(Word function, Word a, Word b, Word c, Word d, Word e) {
    PyThreadState *state = PyEval_SaveThread();
    int status = ((Function)function)(a, b, c, d, e);
    PyEval_RestoreThread(state);
    return status;
}

static bool went_well(Work *work, const char *operation, int status) {
    return !status || fail(GET(work->tracker, Tracker, backend), "api", operation, status);
}

#define DRIVER(work, name, a, b, c, d, e) went_well(work, #name, without_gil((work)->direct->name, a, b, c, d, e))

static Word event_of(Object mark) { return NUMBER(GET(mark, Mark, event), EventState, handle); }

/* As `Queue.is_plain` and `ForeignQueue.is_plain`. */
static bool is_plain(Work *work) {
    Object queue = work->queue, runtime = GET(work->tracker, Tracker, runtime);
    if (IS(queue, Queue, direct)) return true;
    if (!IS_NOT(queue, Queue, closed) || GET(queue, Queue, recording) != Py_None || !IS_NOT(runtime, Runtime, forked))
        return false;
    if (!IS_NOT(queue, Queue, needs_device)) {
        PreparedCall *select = prepared(GET(GET(queue, Queue, guard), Guard, _select));
        Word current;
        if (!select || !read_current(runtime, &current) || current != select->word) return false;
    }
    if (IS(queue, Queue, shared) && work->direct->is_capturing) {
        int state = 0, status = without_gil(work->direct->is_capturing, work->handle, (Word)&state, 0, 0, 0);
        if ((Word)status == work->direct->capture_implicit || !went_well(work, "is_capturing", status) || state) return false;
    }
    if (work->mark && !work->direct->wait_for_event) return succeeded(PyObject_CallMethod(queue, "rejoin", NULL));
    return !work->mark || DRIVER(work, wait_for_event, work->handle, event_of(work->mark), 0, 0, 0);
}

/* Only what the queue has used before is sure to need no check and no wait. */
static bool uses(Work *work, Object resource) {
    if (GET(resource, Resource, index) != work->index) return false;
    if (SLOT_AT(resource, Resource_noted) != work->batch) {
        Object batch = lookup(GET(resource, Resource, users), work->queue);
        if (!batch || !IS_NOT(resource, Resource, closed)) return false;
        if (batch != work->batch) work->is_noted = false;
    }
    work->used[work->used_count++] = resource;
    return true;
}

/* The work has been queued. As `Queue.extend`, or else `note`: another thread may have ended the batch meanwhile. */
static bool note(Work *work) {
    if (work->is_noted && GET(work->queue, Queue, batch) == work->batch) {
        if (work->mark && !DRIVER(work, record_event, event_of(work->mark), work->handle, 0, 0, 0)) return false;
        if (GET(work->queue, Queue, batch) == work->batch) return true;
    }
    Object used = PyTuple_New(work->used_count);
    for (int i = 0; used && i < work->used_count; i++) PyTuple_SetItem(used, i, Py_NewRef(work->used[i]));
    return succeeded(PyObject_CallFunction(note_uses, "ON", work->queue, used));
}

/* ---- Events ---- */

static Object event_init(Call *call) {
    Object event = call->value[0], timing = call->value[2];
    if (GET(event, Event, _state) || !PyObject_TypeCheck(event, (PyTypeObject *)Event)) return NULL;
    if (timing && timing != Py_True && timing != Py_False) return NULL;
    Object api = PyObject_GetAttr(event, text_api), runtime = GET(api, DeviceApi, runtime);
    Py_XDECREF(api);
    Object index = IS_NOT(runtime, Runtime, forked) ? index_of(runtime, call->value[1]) : NULL;
    Object tracker = GET(runtime, Runtime, tracker), pools = GET(device_state(tracker, index), DeviceState, events);
    Object pool = pools ? PyTuple_GetItem(pools, timing == Py_True) : NULL;
    if (!last_of(pool)) return NULL;
    SET(event, Event, _tracked_by, tracker), SET(event, Event, _index, index), SET(event, Event, _state, last_of(pool));
    return none_if(drop_last(pool));
}

static Object event_del(Call *call) {
    Object state = GET(call->value[0], Event, _state), pool = GET(state, EventState, pool);
    if (!is_exactly(state, EventState) || is_none(pool) || PyList_Size(pool) >= number(pool_size)) return NULL;
    SET(state, EventState, number, zero), SET(state, EventState, queue, Py_None), SET(state, EventState, again, Py_None);
    return none_if(!PyList_Append(pool, state) && SET(call->value[0], Event, _state, Py_None));
}

static Object event_record(Call *call) {
    Work work;
    Object state = Py_XNewRef(GET(call->value[0], Event, _state)), index = GET(state, EventState, index);
    bool is_done = begin(&work, GET(state, EventState, tracker), index, call->value[1], false) && work.index == index &&
                   work.direct->record_event && is_plain(&work) &&
                   DRIVER(&work, record_event, NUMBER(state, EventState, handle), work.handle, 0, 0, 0) &&
                   SET_NEW(state, EventState, number, PyIter_Next(records));
    if (is_done && SLOT_AT(state, EventState_queue) != work.queue) {
        SET(state, EventState, again, Py_None);
        SET(state, EventState, queue, work.queue);
        SET(state, EventState, recording, Py_None);
    }
    Py_XDECREF(state);
    if (is_done && GET(work.queue, Queue, batch) == zero) is_done = succeeded(PyObject_CallMethod(work.queue, "touch", NULL));
    return end(&work, none_if(is_done));
}

/* ---- Copies and fills ---- */

static Object memory_of(Object buffer) { return is_exactly(buffer, Buffer) ? GET(buffer, Buffer, _memory) : NULL; }

/* A call with no stream takes its device from a buffer that has one. */
static bool begin_with(Work *work, Object api, Object memory, Object stream) {
    Object tracker = GET(memory, Resource, tracker);
    bool fits = GET(tracker, Tracker, runtime) == runtime_of(api) && (!is_none(stream) || IS_NOT(memory, Memory, on_host));
    return begin(work, fits ? tracker : NULL, GET(memory, Resource, index), stream, true);
}

static Object copy(Call *call) {
    Work work;
    Object target = memory_of(call->value[1]), source = memory_of(call->value[2]);
    if (!target || !source || call->value[4] != Py_True) return NULL;
    long long to = NUMBER(call->value[1], Buffer, _pointer), from = NUMBER(call->value[2], Buffer, _pointer);
    long long nbytes = NUMBER(call->value[1], Buffer, _nbytes);
    if (to <= 0 || from <= 0 || nbytes <= 0 || nbytes != NUMBER(call->value[2], Buffer, _nbytes) || nbytes > llabs(to - from))
        return NULL;
    if (!(begin_with(&work, call->value[0], IS(target, Memory, on_host) ? source : target, call->value[3]) &&
          work.direct->copy && uses(&work, target) && uses(&work, source) && is_plain(&work)))
        return end(&work, NULL);
    Word kind = work.direct->copy_kind;
    return end(&work, none_if(DRIVER(&work, copy, to, from, nbytes, kind ? kind : work.handle, work.handle) && note(&work)));
}

static Object fill(Call *call) {
    Work work;
    Object memory = memory_of(call->value[1]);
    long long pointer = NUMBER(call->value[1], Buffer, _pointer), nbytes = NUMBER(call->value[1], Buffer, _nbytes);
    long long byte = number(call->value[2]);
    if (!IS_NOT(memory, Memory, on_host) || call->value[4] != Py_True || pointer <= 0 || nbytes <= 0 || byte < 0 || byte > 255)
        return NULL;
    return end(&work, none_if(begin_with(&work, call->value[0], memory, call->value[3]) && work.direct->fill &&
                              uses(&work, memory) && is_plain(&work) &&
                              DRIVER(&work, fill, pointer, byte, nbytes, work.handle, 0) && note(&work)));
}

/* ---- Stream-ordered memory, into and out of its stream's cache ---- */

static bool add(Object *place, long long change) { return put(place, PyLong_FromLongLong(number(*place) + change)); }
static bool locked(void) { return succeeded(PyObject_CallNoArgs(lock)); }
static bool unlocked(bool is_done) { return succeeded(PyObject_CallNoArgs(unlock)) && is_done; }

/* The list of a queue's freed blocks of one size, if there is one. */
static Object cached_blocks(Object device, Object queue, Object capacity) {
    Object key = device && capacity ? PyTuple_Pack(2, queue, capacity) : NULL;
    Object blocks = key ? PyDict_GetItemWithError(GET(device, DeviceState, cached), key) : NULL;
    Py_XDECREF(key);
    return blocks;
}

/* Whether no other stream, library or graph has had to do with this memory. */
static bool is_queues_alone(Object memory, Object queue) {
    Object users = GET(memory, Resource, users);
    return GET(memory, OrderedMemory, home) == queue && GET(memory, OrderedMemory, exit) == queue && lookup(users, queue) &&
           PyDict_Size(users) == 1 && IS_NOT(memory, OrderedMemory, untracked) && IS_NOT(memory, OrderedMemory, postponed) &&
           !PyObject_IsTrue(GET(memory, OrderedMemory, exports)) && !PyObject_IsTrue(GET(memory, OrderedMemory, graphs));
}

/* Gives the last cached block to a new Buffer. The caller holds the lock. */
static bool take_block(Work *work, Object blocks, Object old, Object memory, Object buffer, Object nbytes, Object capacity) {
    Object device = device_state(work->tracker, work->index), batch = GET(work->queue, Queue, batch);
    if (last_of(blocks) != old || batch == zero) return false; /* another thread came between */
    if (PyDict_SetItem(GET(memory, Resource, users), work->queue, batch) || !drop_last(blocks)) return false;
    SET(memory, Resource, closed, Py_False), SET(memory, OrderedMemory, holds, one);
    SET(memory, Resource, noted, batch), SET(memory, OrderedMemory, born, batch);
    SET(memory, OrderedMemory, nbytes, nbytes), SET(memory, OrderedMemory, counted, nbytes);
    SET(memory, OrderedMemory, capacity, capacity), SET(memory, OrderedMemory, address_known, Py_False);
    SET(buffer, Owner, _owned, memory), SET(buffer, Buffer, _memory, memory), SET(buffer, Buffer, _whole, Py_None);
    SET(buffer, Buffer, _pointer, GET(memory, Resource, handle)), SET(buffer, Buffer, _nbytes, nbytes);
    Object *in_use = &SLOT_AT(device, DeviceState_bytes_in_use);
    bool is_done = add(in_use, number(nbytes)) && add(&SLOT_AT(device, DeviceState_cached_bytes), -number(capacity) - number(block_cost));
    if (number(*in_use) > NUMBER(device, DeviceState, peak)) SET(device, DeviceState, peak, *in_use);
    return is_done;
}

static Object malloc_async(Call *call) {
    Work work;
    Object runtime = runtime_of(call->value[0]), stream = call->value[2];
    long long nbytes = number(call->value[1]), step = 512;
    Object index = nbytes < 1 || nbytes >> 60 ? NULL : is_none(stream) ? index_of(runtime, NULL) : zero;
    if (!index) return NULL;
    if (!begin(&work, GET(runtime, Runtime, tracker), index, stream, false) || work.batch == zero) return end(&work, NULL);
    while (nbytes >= 16 * step) step *= 2;
    Object capacity = PyLong_FromLongLong((nbytes + step - 1) & -step), device = device_state(work.tracker, work.index);
    Object blocks = Py_XNewRef(cached_blocks(device, work.queue, capacity)), old = Py_XNewRef(last_of(blocks));
    Object memory = NULL, buffer = NULL;
    bool may_be_reset = work.queue == GET(device, DeviceState, default); /* no other stream outlives a reset */
    bool is_done = is_exactly(old, OrderedMemory) && is_queues_alone(old, work.queue) && is_plain(&work);
    if (is_done && may_be_reset) {
        Object is_gone = PyObject_CallMethod(work.tracker, "is_gone", "O", old);
        is_done = succeeded(is_gone) && is_gone == Py_False;
    }
    /* The block's old record serves again if only the cache and this call have it. */
    Word pointer = NUMBER(old, Resource, handle);
    is_done = is_done && (memory = Py_REFCNT(old) == 2 ? Py_NewRef(old) : clone(old, memory_size)) && (buffer = PyType_GenericAlloc((PyTypeObject *)Buffer, 0)) &&
              SET_NEW(buffer, Buffer, _argument, PyBytes_FromStringAndSize((char *)&pointer, sizeof pointer)) &&
              SET_NEW(buffer, Buffer, _address, PyLong_FromVoidPtr(PyBytes_AsString(GET(buffer, Buffer, _argument)))) &&
              locked() && unlocked(take_block(&work, blocks, old, memory, buffer, call->value[1], capacity));
    if (!is_done) Py_CLEAR(buffer);
    Py_DecRef(memory), Py_DecRef(old), Py_DecRef(blocks), Py_DecRef(capacity);
    return end(&work, buffer);
}

/* As `OrderedMemory._close_into_cache`. The caller holds the lock. */
static bool close_into_cache(Work *work, Object memory) {
    Object device = device_state(work->tracker, work->index);
    Object blocks = cached_blocks(device, work->queue, GET(memory, OrderedMemory, capacity));
    long long capacity = NUMBER(memory, OrderedMemory, capacity), counted = NUMBER(memory, OrderedMemory, counted);
    if (!blocks || !IS_NOT(memory, Resource, closed) || GET(memory, OrderedMemory, holds) != one || capacity < 1 ||
        !is_queues_alone(memory, work->queue) || PyDict_Size(GET(work->tracker, Tracker, captures)) ||
        NUMBER(memory, OrderedMemory, generation) != NUMBER(device, DeviceState, generation) ||
        NUMBER(device, DeviceState, cached_bytes) + capacity > NUMBER(device, DeviceState, cache_limit))
        return false;
    if (IS(memory, OrderedMemory, address_known) && GET(memory, Resource, noted) != GET(work->queue, Queue, batch)) return false;
    if (PyList_Append(blocks, memory)) return false;
    SET(memory, Resource, closed, Py_True), SET(memory, OrderedMemory, holds, zero);
    SET(memory, OrderedMemory, counted, zero), SET(memory, OrderedMemory, capacity, zero);
    SET(GET(work->tracker, Tracker, runtime), Runtime, quick_wait, take_slow_path);
    return SET_NEW(memory, Resource, noted, PyLong_FromLong(-1)) && add(&SLOT_AT(device, DeviceState_bytes_in_use), -counted) &&
           add(&SLOT_AT(device, DeviceState_cached_bytes), capacity + number(block_cost));
}

static Object buffer_free(Call *call) {
    Work work;
    Object memory = memory_of(call->value[0]), tracker = GET(memory, Resource, tracker);
    if (!is_exactly(memory, OrderedMemory) || GET(call->value[0], Buffer, _whole) != Py_None) return NULL;
    if (NUMBER(memory, OrderedMemory, capacity) < 1 || !IS_NOT(GET(tracker, Tracker, runtime), Runtime, forked)) return NULL;
    return end(&work, none_if(begin(&work, tracker, GET(memory, Resource, index), call->value[1], false) &&
                              IS_NOT(work.queue, Queue, closed) && (IS_NOT(memory, OrderedMemory, address_known) || is_plain(&work)) &&
                              locked() && unlocked(close_into_cache(&work, memory))));
}

static Object owner_del(Call *call) {
    Object owned = GET(call->value[0], Owner, _owned);
    return none_if(is_none(owned) || IS(owned, Resource, closed));
}

/* ---- Launches ---- */

/* No limit or size is checked here. A launch passes if it is no larger than those that Python has accepted with the
 * same block and the same types of arguments. `Kernel._compiled` is a tuple of this struct's bytes and those types. */
typedef struct { unsigned grid[3], shared_memory, block[3]; } Geometry;

static bool read_dimensions(Object value, unsigned sizes[3]) {
    bool is_tuple = value && PyTuple_CheckExact(value);
    Py_ssize_t given = is_tuple ? PyTuple_Size(value) : 1;
    for (int axis = 0; axis < 3; axis++) {
        long long size = axis >= given ? 1 : number(is_tuple ? PyTuple_GetItem(value, axis) : value);
        if (size < 1 || size > INT_MAX) return false;
        sizes[axis] = (unsigned)size;
    }
    return given >= 1 && given <= 3;
}

static Object kind_of(Object argument) { return argument == Py_None ? Buffer : (Object)Py_TYPE(argument); }

/* The largest launch that has been accepted with this block and such arguments. */
static const Geometry *accepted(Call *call, const Geometry *wanted) {
    Object known = GET(call->value[0], Kernel, _compiled);
    if (is_none(known) || PyTuple_Size(known) != call->rest_count + 1) return NULL;
    for (Py_ssize_t i = 0; i < call->rest_count; i++)
        if (PyTuple_GetItem(known, i + 1) != kind_of(call->args[3 + i])) return NULL;
    const Geometry *largest = (const Geometry *)PyBytes_AsString(PyTuple_GetItem(known, 0));
    return memcmp(largest->block, wanted->block, sizeof wanted->block) ? NULL : largest;
}

/* Makes `wanted` as large as `largest`, and says whether it was no larger. */
static bool widen(Geometry *wanted, const Geometry *largest) {
    if (!largest) return false;
    for (int axis = 0; axis < 3; axis++)
        if (wanted->grid[axis] < largest->grid[axis]) wanted->grid[axis] = largest->grid[axis];
    if (wanted->shared_memory < largest->shared_memory) wanted->shared_memory = largest->shared_memory;
    return !memcmp(wanted, largest, sizeof *wanted);
}

static Object launch_first(Call *call, const Geometry *widened) {
    if (!succeeded(in_python(call))) return NULL;
    Object known = PyTuple_New(call->rest_count + 1), bytes = PyBytes_FromStringAndSize((char *)widened, sizeof *widened);
    for (Py_ssize_t i = 0; known && bytes && i <= call->rest_count; i++)
        PyTuple_SetItem(known, i, Py_NewRef(i ? kind_of(call->args[2 + i]) : bytes));
    if (!succeeded(bytes)) Py_CLEAR(known);
    return none_if(SET_NEW(call->value[0], Kernel, _compiled, known));
}

/* A plain number for a parameter with this letter of the struct module's. The machine is little-endian. */
static bool pack_number(Object argument, char code, Word *room) {
    static const char letters[] = "bBhHiIqQ";
    if (PyFloat_CheckExact(argument)) {
        double wide = PyFloat_AsDouble(argument);
        if (code == 'd') return memcpy(room, &wide, sizeof wide);
        return code == 'f' && wide >= -FLT_MAX && wide <= FLT_MAX && memcpy(room, &(float){(float)wide}, sizeof(float));
    }
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(argument, &overflow);
    const char *letter = strchr(letters, code == 'P' ? 'Q' : code);
    int bits = letter ? 8 << (letter - letters) / 2 : 1, is_signed = letter && (letter - letters) % 2 == 0;
    *room = value;
    if (overflow || (!letter && code != '?') || (value < 0 && !is_signed)) return false;
    return bits == 64 || (value < 0 ? ~value : value) >> (bits - is_signed) == 0;
}

/* Another library's array. `interop.recall` has the rules; only its case of a foreign queue's mark is repeated here. */
static bool pack_array(Work *work, Object argument, Word *room) {
    Object id = work->mark ? PyLong_FromVoidPtr(argument) : NULL, interface = NULL;
    Object array = Py_XNewRef(lookup(GET(work->mark, Mark, arrays), id));
    bool is_fit = array ? (interface = PyObject_GetAttr(argument, text_interface)) &&
                              PyObject_RichCompareBool(interface, GET(array, Array, interface), Py_EQ) > 0
                        : !is_none(array = PyObject_CallFunctionObjArgs(recall, work->queue, argument, NULL));
    *room = NUMBER(array, Array, pointer);
    if (work->mark) work->used[work->used_count++] = argument;
    Py_DecRef(interface), Py_DecRef(array), Py_DecRef(id);
    return is_fit;
}

/* Where an argument's value lies. `room` is for one that has to be made. `code` is 0 if there is no signature. */
static void *pack(Work *work, Object argument, char code, Word *room) {
    if ((!code || code == 'P') && (argument == Py_None || is_exactly(argument, Buffer))) {
        *room = argument == Py_None ? 0 : NUMBER(argument, Buffer, _pointer);
        return argument == Py_None || ((long long)*room >= 0 && uses(work, memory_of(argument))) ? room : NULL;
    }
    if (code && (PyLong_CheckExact(argument) || PyFloat_CheckExact(argument) || PyBool_Check(argument)))
        return pack_number(argument, code, room) ? room : NULL;
    Object place = lookup(scalars, (Object)Py_TYPE(argument));
    if (code == 'P' || (!code && !place)) return pack_array(work, argument, room) ? room : NULL;
    if (!code && PyTuple_GetItem(place, 0) != zero) return (char *)argument + number(PyTuple_GetItem(place, 0));
    Py_buffer view; /* a signature converts by value, so a typed scalar goes as it is only if it has the declared type */
    if (PyObject_GetBuffer(argument, &view, PyBUF_RECORDS_RO)) return PyErr_Clear(), NULL;
    const char *format = !view.format ? "" : view.format + (view.format[0] == '<');
    char letter = view.len == 8 && format[0] == 'l' ? 'q' : view.len == 8 && format[0] == 'L' ? 'Q' : format[0];
    bool fits = !code || (!view.ndim && view.len <= 8 && letter == code && !format[1] && memcpy(room, view.buf, view.len));
    void *address = code ? room : view.buf;
    PyBuffer_Release(&view);
    return fits ? address : NULL;
}

static Object launch(Call *call) {
    typedef int (*Launch)(Word, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Word, void **, void **);
    Work work;
    Geometry size;
    Object kernel = call->value[0], loaded = GET(kernel, Kernel, _loaded), tracker = GET(loaded, Resource, tracker);
    long long shared_memory = call->value[3] ? number(call->value[3]) : 0;
    const Direct *direct = direct_calls(tracker);
    if (!direct || !direct->launch || !read_dimensions(call->value[1], size.grid) || !read_dimensions(call->value[2], size.block) ||
        shared_memory < 0 || shared_memory > INT_MAX || call->rest_count > MAX_ARGUMENTS || GET(kernel, Kernel, _line) == zero)
        return NULL;
    size.shared_memory = (unsigned)shared_memory;
    Geometry widened = size;
    if (!widen(&widened, accepted(call, &size))) return launch_first(call, &widened);

    void *addresses[MAX_ARGUMENTS];
    Word values[MAX_ARGUMENTS], handle = NUMBER(kernel, Kernel, _handle);
    const char *codes = PyBytes_AsString(GET(kernel, Kernel, _codes));
    bool is_ready = begin(&work, tracker, GET(loaded, Resource, index), call->value[4], true) && uses(&work, loaded);
    for (Py_ssize_t i = 0; is_ready && i < call->rest_count; i++)
        is_ready = (addresses[i] = pack(&work, call->args[3 + i], *codes ? codes[i] : 0, &values[i]));
    if (!is_ready || !is_plain(&work)) return end(&work, NULL);
    PyThreadState *state = PyEval_SaveThread();
    int status = ((Launch)direct->launch)(handle, size.grid[0], size.grid[1], size.grid[2], size.block[0], size.block[1],
                                          size.block[2], size.shared_memory, work.handle, call->rest_count ? addresses : NULL, NULL);
    PyEval_RestoreThread(state);
    return end(&work, none_if(went_well(&work, "launch", status) && note(&work)));
}

/* ---- The object that stands in a class in place of a function ---- */

#define SHORTCUTS(X) X(current_device) X(properties) X(set_device) X(device_guard) X(guard_enter) X(guard_exit) \
    X(current_stream) X(stream_guard) X(stream_handle) X(stream_synchronize) X(event_init) X(event_del) \
    X(event_record) X(copy) X(fill) X(malloc_async) X(buffer_free) X(owner_del) X(launch)
#define AS_ENTRY(name) {#name, name},
static Entry entries[] = {SHORTCUTS(AS_ENTRY){NULL}};

typedef struct {
    PyObject_HEAD
    Vectorcall vectorcall;
    Entry *entry;
    Object bound, weak_references;
} ShortcutObject;

static inline bool match_arguments(Call *call) {
    Entry *entry = call->entry;
    if (call->count == 1 && !call->bound && !call->kwnames) return (call->value[0] = call->args[0]);
    Py_ssize_t first = call->bound != NULL, given = first + call->count;
    call->rest_count = given > entry->positional ? given - entry->positional : 0;
    if (!given || (call->rest_count && !entry->takes_rest)) return false;
    call->value[0] = call->bound;
    for (Py_ssize_t i = first; i < given - call->rest_count; i++) call->value[i] = call->args[i - first];
    for (Py_ssize_t i = call->kwnames ? PyTuple_Size(call->kwnames) : 0; i--;) {
        Object name = PyTuple_GetItem(call->kwnames, i);
        Py_ssize_t place = entry->named - 1;
        while (place && PyTuple_GetItem(entry->names, place) != name) place--;
        if (call->value[place] || !place) return false;
        call->value[place] = call->args[call->count + i];
    }
    return true;
}

static Object shortcut_vectorcall(Object self, const Object *args, size_t flagged_count, Object kwnames) {
    ShortcutObject *shortcut = (ShortcutObject *)self;
    Call call = {shortcut->entry, shortcut->bound, kwnames, args, flagged_count & PY_SSIZE_T_MAX};
    Object result = match_arguments(&call) ? call.entry->attempt(&call) : NULL;
    return result || PyErr_Occurred() ? result : in_python(&call);
}

static Object shortcut_call(Object self, Object args, Object keywords) {
    return ((ternaryfunc)number(call_vectorcall))(self, args, keywords);
}

static Object new_shortcut(Entry *entry, Object bound) {
    ShortcutObject *shortcut = PyObject_New(ShortcutObject, (PyTypeObject *)Shortcut);
    if (shortcut) *shortcut = (ShortcutObject){shortcut->ob_base, shortcut_vectorcall, entry, Py_XNewRef(bound)};
    return (Object)shortcut;
}

static Object shortcut_bind(Object self, Object instance, Object kind) {
    ShortcutObject *shortcut = (ShortcutObject *)self;
    if (is_none(instance) || shortcut->bound) return Py_NewRef(self);
    if (is_exactly(instance, Guard)) return new_shortcut(shortcut->entry, instance); /* each `with` binds twice */
    return PyObject_CallFunctionObjArgs(MethodType, self, instance, NULL);
}

/* It answers as the function, even for `__class__`, so that inspect, pydoc and mock take it for that. */
static Object shortcut_getattr(Object self, Object name) {
    if (!PyUnicode_CompareWithASCIIString(name, "__reduce_ex__")) return PyObject_GenericGetAttr(self, name);
    return PyObject_GetAttr(((ShortcutObject *)self)->entry->function, name);
}

static int shortcut_setattr(Object self, Object name, Object value) {
    return PyObject_SetAttr(((ShortcutObject *)self)->entry->function, name, value);
}

static Object shortcut_repr(Object self) { return PyObject_Repr(((ShortcutObject *)self)->entry->function); }
static Object shortcut_doc(Object self, void *unused) { return PyObject_GetAttrString(self, "__doc__"); }
static Object shortcut_reduce(Object self, Object protocol) { return PyObject_GetAttrString(self, "__qualname__"); }

static void shortcut_dealloc(Object self) {
    if (((ShortcutObject *)self)->weak_references) PyObject_ClearWeakRefs(self);
    Object guard = ((ShortcutObject *)self)->bound;
    if (guard && Py_REFCNT(guard) == 1 && !is_none(GET(guard, Guard, _stream)) && prepared(GET(guard, Guard, _select)))
        SET(guard, Guard, _stream, Py_None), put(&spare_guard, guard);
    else Py_XDECREF(guard);
    PyObject_Free(self);
    Py_DECREF(Shortcut);
}

/* ---- The module ---- */

static bool find_slot(Object things, const char *kind, const char *name, Py_ssize_t *offset) {
    Object found = PyDict_GetItemString(things, kind);
    if (!found) return true;
    for (PyTypeObject *base = (PyTypeObject *)found; base; base = PyType_GetSlot(base, Py_tp_base))
        for (PyMemberDef *member = PyType_GetSlot(base, Py_tp_members); member && member->name; member++)
            if (member->type == T_OBJECT_EX && !strcmp(member->name, name)) return (*offset = member->offset);
    return PyErr_Format(PyExc_LookupError, "%s has no slot %s", kind, name);
}

/* Takes a dict of some of the THINGS, and raises if a class among them lacks one of its SLOTS. */
static Object install(Object module, Object things) {
#define FIND(kind, slot) if (!find_slot(things, #kind, #slot, &kind##_##slot)) return NULL;
#define KEEP(name) put(&name, Py_XNewRef(PyDict_GetItemString(things, #name)));
    SLOTS(FIND) THINGS(KEEP)
    call_python = (Vectorcall)number(vectorcall);
    return none_if(true);
}

static Object make_shortcut(Object module, Object args) {
    Entry given, *entry = entries;
    if (!PyArg_ParseTuple(args, "sOO!np", &given.name, &given.function, &PyTuple_Type, &given.names, &given.positional,
                          &given.takes_rest))
        return NULL;
    while (entry->name && strcmp(entry->name, given.name)) entry++;
    if (!entry->name) return PyErr_Format(PyExc_LookupError, "there is no short cut %s", given.name);
    *entry = (Entry){entry->name, entry->attempt, Py_NewRef(given.function), Py_NewRef(given.names), given.positional,
                     PyTuple_Size(given.names), given.takes_rest};
    return new_shortcut(entry, NULL);
}

static PyType_Slot prepared_slots[] = {{Py_tp_new, prepared_new}, {Py_tp_call, prepared_call}, {Py_tp_dealloc, prepared_dealloc}, {0}};
static PyType_Spec prepared_spec = {"gpurt._speedups.Prepared", sizeof(PreparedCall), 0, Py_TPFLAGS_IMMUTABLETYPE, prepared_slots};
static PyMemberDef shortcut_members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(ShortcutObject, vectorcall), READONLY},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(ShortcutObject, weak_references), READONLY},
    {0}};
static PyMethodDef shortcut_methods[] = {{"__reduce_ex__", shortcut_reduce, METH_O}, {0}};
static PyGetSetDef shortcut_getters[] = {{"__doc__", shortcut_doc}, {0}}; /* pydoc passes over `shortcut_getattr` */
static PyType_Slot shortcut_slots[] = {
    {Py_tp_call, shortcut_call},       {Py_tp_descr_get, shortcut_bind},  {Py_tp_getattro, shortcut_getattr},
    {Py_tp_setattro, shortcut_setattr}, {Py_tp_repr, shortcut_repr},       {Py_tp_dealloc, shortcut_dealloc},
    {Py_tp_members, shortcut_members}, {Py_tp_methods, shortcut_methods}, {Py_tp_getset, shortcut_getters}, {0}};
static PyType_Spec shortcut_spec = {
    "gpurt._speedups.Shortcut", sizeof(ShortcutObject), 0,
    Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_METHOD_DESCRIPTOR | HAVE_VECTORCALL, shortcut_slots};

static int set_up(Object module) {
#define AS_TEXT(name) #name " "
    /* The state above is the process's, so a second interpreter or a second import goes without. */
    if (Prepared) return PyErr_SetString(PyExc_ImportError, "it is in use already in this process"), -1;
    bool is_done = (Prepared = PyType_FromSpec(&prepared_spec)) && (Shortcut = PyType_FromSpec(&shortcut_spec)) &&
                   (zero = PyLong_FromLong(0)) && (one = PyLong_FromLong(1)) &&
                   !PyModule_AddObjectRef(module, "Prepared", Prepared) &&
                   !PyModule_AddStringConstant(module, "DIRECT_CALLS", DIRECT(AS_TEXT)) &&
                   !PyModule_AddStringConstant(module, "SOURCE_CHECKSUM", Py_STRINGIFY(SOURCE_CHECKSUM));
    return is_done ? 0 : -1;
}

static PyMethodDef functions[] = {{"install", install, METH_O}, {"shortcut", make_shortcut, METH_VARARGS}, {0}};
static PyModuleDef_Slot module_slots[] = {{Py_mod_exec, set_up}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_speedups", NULL, 0, functions, module_slots};

PyMODINIT_FUNC PyInit__speedups(void) { return PyModuleDef_Init(&definition); }

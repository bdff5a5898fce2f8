/* The command streamer: a thread for each queue runs the batches that Intel's driver submits.
 *
 * A command is an array of words, here always `w`. Names in capitals are those of Intel's manuals.
 */
#include "xe.h"

#include <stdarg.h>

/* A command's first word says which part of the card it is for, and then what to do. */
enum { STREAMER = 0, COPY_ENGINE = 2, PIPELINE = 3, BARRIER = 5 };
enum {
    MI_NOOP = 0x00,
    MI_SET_PREDICATE = 0x01,
    MI_USER_INTERRUPT = 0x02,
    MI_ARB_CHECK = 0x05,
    MI_ARB_ON_OFF = 0x08,
    MI_MEM_FENCE = 0x09,
    MI_BATCH_BUFFER_END = 0x0a,
    MI_MATH = 0x1a,
    MI_SEMAPHORE_WAIT = 0x1c,
    MI_STORE_DATA_IMM = 0x20,
    MI_LOAD_REGISTER_IMM = 0x22,
    MI_STORE_REGISTER_MEM = 0x24,
    MI_FLUSH_DW = 0x26,
    MI_LOAD_REGISTER_MEM = 0x29,
    MI_LOAD_REGISTER_REG = 0x2a,
    MI_ATOMIC = 0x2f,
    MI_BATCH_BUFFER_START = 0x31,
};
enum { MEM_COPY = 0x5a, MEM_SET = 0x5b };
enum { STATE_BASE_ADDRESS = 0x6101, COMPUTE_WALKER = 0x7208, PIPE_CONTROL = 0x7a00 };
enum { GLOBAL_TIME = 0x358, CONTEXT_TIME = 0x3a8, PREDICATE = 0x3bc, GENERAL_REGISTERS = 0x600 };
enum { WRITE_VALUE = 1, WRITE_TIME = 3 }; /* what a command does once its work is done */

#define REGISTER(offset) queue->registers[((offset) & 0xfff) / 4]
#define GENERAL(number) (((uint64_t *)&REGISTER(GENERAL_REGISTERS))[(number) & 15])

struct batch {
    uint64_t address, fence, value;
    struct batch *next;
};

struct cursor {
    uint64_t address, returns[4];
    int depth;
    bool skipping, ended;
};

void page_fault(struct queue *queue, uint64_t address) {
    fprintf(stderr, "xe: page fault at %#lx\n", address);
    longjmp(queue->escape, 1);
}

void not_modelled(struct queue *queue, const char *format, ...) {
    va_list rest;
    va_start(rest, format);
    fputs("xe: the rig does not model ", stderr);
    vfprintf(stderr, format, rest);
    fputs(". If Intel's packages have changed, see tests/rigs/intel/README.md\n", stderr);
    va_end(rest);
    longjmp(queue->escape, 1);
}

/* The bytes at an address. `size` is cut to as many as lie together. */
static char *span(struct queue *queue, uint64_t address, uint64_t *size) {
    uint64_t room;
    char *bytes = translate(queue, address, &room);
    if (!bytes) page_fault(queue, address);
    if (room < *size) *size = room;
    return bytes;
}

void *at(struct queue *queue, uint64_t address) {
    return span(queue, address, &(uint64_t){1});
}

static uint32_t load(struct queue *queue, uint64_t address) {
    return __atomic_load_n((uint32_t *)at(queue, address), __ATOMIC_ACQUIRE);
}

static void store(struct queue *queue, uint64_t address, uint64_t value, bool wide) {
    if (wide)
        __atomic_store_n((uint64_t *)at(queue, address), value, __ATOMIC_RELEASE);
    else
        __atomic_store_n((uint32_t *)at(queue, address), value, __ATOMIC_RELEASE);
}

static uint32_t read_register(struct queue *queue, uint32_t offset) {
    switch (offset & 0xfff) {
    case GLOBAL_TIME:
    case CONTEXT_TIME:
        return ticks();
    case GLOBAL_TIME + 4:
    case CONTEXT_TIME + 4:
        return ticks() >> 32;
    default:
        return REGISTER(offset);
    }
}

static void finish_with(struct queue *queue, int operation, uint64_t address, uint64_t value) {
    if (operation) store(queue, address, operation == WRITE_TIME ? ticks() : value, true);
}

static void calculate(struct queue *queue, const uint32_t *steps, int count) {
    enum { NOOP, FENCE_RD, FENCE_WR, LOAD = 0x80, LOAD0, LOADIND };
    enum { ADD = 0x100, SUB, AND, OR, XOR, SHL, SHR, STORE = 0x180, STOREIND };
    enum { RESULT = 0x31, ZERO_FLAG, CARRY_FLAG };
    uint64_t sources[2] = {0}, result = 0, carry = 0;
    for (const uint32_t *step = steps; step < steps + count; step++) {
        uint32_t source = bits(*step, 0, 10), target = bits(*step, 10, 10);
        uint64_t a = sources[0], b = sources[1], invert = bits(*step, 30, 1) ? ~0ull : 0;
        uint64_t value = source == RESULT       ? result
                         : source == ZERO_FLAG  ? -(uint64_t)!result
                         : source == CARRY_FLAG ? -carry
                                                : GENERAL(source);
        switch (bits(*step, 20, 10)) {
        case NOOP:
        case FENCE_RD:
        case FENCE_WR:
            break;
        case LOAD:
            sources[target & 1] = value ^ invert;
            break;
        case LOAD0:
            sources[target & 1] = invert;
            break;
        case LOADIND:
            GENERAL(target) = *(uint64_t *)at(queue, result);
            break;
        case ADD:
            carry = __builtin_add_overflow(a, b, &result);
            break;
        case SUB:
            carry = __builtin_sub_overflow(a, b, &result);
            break;
        case AND:
            result = a & b;
            break;
        case OR:
            result = a | b;
            break;
        case XOR:
            result = a ^ b;
            break;
        case SHL:
            result = a << b;
            break;
        case SHR:
            result = a >> b;
            break;
        case STORE:
            GENERAL(target) = value ^ invert;
            break;
        case STOREIND:
            store(queue, result, value, true);
            break;
        default:
            not_modelled(queue, "the arithmetic %#x", *step);
        }
    }
}

static void await_semaphore(struct queue *queue, const uint32_t *w) {
    bool is_register = bits(w[0], 16, 1), is_indirect = bits(w[0], 17, 1);
    uint32_t wanted = is_indirect ? REGISTER(GENERAL_REGISTERS) : w[1];
    for (;; usleep(20)) {
        uint32_t seen = is_register ? REGISTER(w[2]) : load(queue, pair(w + 2));
        bool holds[8] = {(seen > wanted), seen >= wanted, (seen < wanted),
                         seen <= wanted,  seen == wanted, seen != wanted};
        if (holds[bits(w[0], 12, 3)]) return;
        if (queue->closed) longjmp(queue->escape, 1);
    }
}

static void change_atomically(struct queue *queue, const uint32_t *w) {
    enum { MOVE = 4, INCREMENT, DECREMENT, ADD, SUBTRACT };
    bool has_operand = bits(w[0], 18, 1), wide = bits(w[0], 19, 1);
    uint64_t operand = has_operand ? w[3] | (uint64_t)w[5] << 32 : 0, address = pair(w + 1) & ~3ull;
    uint64_t steps[] = {[INCREMENT] = 1, [DECREMENT] = -1, [ADD] = operand, [SUBTRACT] = -operand};
    int operation = bits(w[0], 8, 5);
    if (operation < MOVE || operation > SUBTRACT) not_modelled(queue, "the atomic %#x", w[0]);
    if (operation == MOVE)
        store(queue, address, operand, wide);
    else if (wide)
        __atomic_add_fetch((uint64_t *)at(queue, address), steps[operation], __ATOMIC_SEQ_CST);
    else
        __atomic_add_fetch((uint32_t *)at(queue, address), steps[operation], __ATOMIC_SEQ_CST);
}

/* The copy engine's two commands. Widths, heights and pitches are stored less one. */
static void copy_or_fill(struct queue *queue, const uint32_t *w, bool is_fill) {
    uint64_t width = w[1] + 1, rows = bits(w[0], 17, 2) ? w[2] + 1 : 1;
    uint64_t target = pair(w + (is_fill ? 4 : 7)), target_pitch = w[is_fill ? 3 : 4] + 1;
    for (uint64_t row = 0; row < rows; row++)
        for (uint64_t done = 0, size; (size = width - done); done += size) {
            char *to = span(queue, target + row * target_pitch + done, &size);
            if (is_fill) {
                memset(to, w[6] >> 24, size);
            } else {
                char *from = span(queue, pair(w + 5) + row * (w[3] + 1) + done, &size);
                memmove(to, from, size);
            }
        }
}

static void launch(struct queue *queue, const uint32_t *w) {
    enum { CONTEXT_START, GLOBAL_START, CONTEXT_END, GLOBAL_END };
    bool wide = is_xe2(&queue->card->model);
    const uint32_t *descriptor = w + (wide ? 19 : 18), *finish = descriptor + 8;
    uint64_t start = ticks(), address = pair(finish + 1), step = wide ? 8 : 4;
    if (bits(w[0], 9, 1)) not_modelled(queue, "a kernel that is spread over tiles");
    run_kernel(queue, w, descriptor);
    if (bits(finish[0], 0, 2) == WRITE_VALUE) store(queue, address, pair(finish + 3), true);
    if (bits(finish[0], 0, 2) == WRITE_TIME) {
        store(queue, address + CONTEXT_START * step, start, wide);
        store(queue, address + GLOBAL_START * step, start, wide);
        store(queue, address + GLOBAL_END * step, ticks(), wide);
        store(queue, address + CONTEXT_END * step, ticks(), wide); /* last, since the driver watches it */
    }
}

static void set_base(uint64_t *base, const uint32_t *w) {
    if (w[0] & 1) *base = pair(w) & ~0xfffull;
}

static void run_pipeline_command(struct queue *queue, const uint32_t *w) {
    switch (w[0] >> 16) {
    case PIPE_CONTROL:
        finish_with(queue, bits(w[1], 14, 2), pair(w + 2), pair(w + 4));
        break;
    case COMPUTE_WALKER:
        launch(queue, w);
        break;
    case STATE_BASE_ADDRESS:
        set_base(&queue->general_base, w + 1);
        set_base(&queue->instruction_base, w + 10);
        set_base(&queue->bindless_base, w + 16);
        break;
    default:
        break; /* state that only real hardware needs */
    }
}

static void jump(struct queue *queue, struct cursor *cursor, const uint32_t *w) {
    bool is_conditional = bits(w[0], 15, 1), is_indirect = bits(w[0], 18, 1), is_call = bits(w[0], 22, 1);
    if (is_conditional && !(REGISTER(PREDICATE) & 1)) return;
    if (is_call) cursor->returns[cursor->depth++ % COUNT(cursor->returns)] = cursor->address;
    cursor->address = is_indirect ? GENERAL(0) : pair(w + 1);
}

static void run_streamer_command(struct queue *queue, struct cursor *cursor, const uint32_t *w, int length) {
    switch (bits(w[0], 23, 6)) {
    case MI_NOOP:
    case MI_USER_INTERRUPT:
    case MI_ARB_CHECK:
    case MI_ARB_ON_OFF:
    case MI_MEM_FENCE:
        break;
    case MI_BATCH_BUFFER_START:
        jump(queue, cursor, w);
        break;
    case MI_BATCH_BUFFER_END:
        cursor->ended = !cursor->depth;
        if (cursor->depth) cursor->address = cursor->returns[--cursor->depth];
        break;
    case MI_MATH:
        calculate(queue, w + 1, length - 1);
        break;
    case MI_SEMAPHORE_WAIT:
        await_semaphore(queue, w);
        break;
    case MI_ATOMIC:
        change_atomically(queue, w);
        break;
    case MI_FLUSH_DW:
        finish_with(queue, bits(w[0], 14, 2), pair(w + 1) & ~7ull, pair(w + 3));
        break;
    case MI_STORE_DATA_IMM:
        store(queue, pair(w + 1) & ~3ull, pair(w + 3), bits(w[0], 21, 1));
        break;
    case MI_STORE_REGISTER_MEM:
        store(queue, pair(w + 2), read_register(queue, w[1]), false);
        break;
    case MI_LOAD_REGISTER_MEM:
        REGISTER(w[1]) = load(queue, pair(w + 2));
        break;
    case MI_LOAD_REGISTER_REG:
        REGISTER(w[2]) = read_register(queue, w[1]);
        break;
    case MI_LOAD_REGISTER_IMM:
        for (int i = 1; i < length; i += 2)
            REGISTER(w[i]) = w[i + 1];
        break;
    default:
        not_modelled(queue, "the command %#x", w[0]);
    }
}

static int length_of(uint32_t first) {
    uint32_t part = first >> 29, code = bits(first, 23, 6);
    if (part == STREAMER ? code < 0x10 : part == PIPELINE && bits(first, 27, 2) == 1) return 1;
    return bits(first, 0, part == STREAMER && code == MI_FLUSH_DW ? 6 : 8) + 2;
}

static void trace(uint64_t address, const uint32_t *w, int length) {
    fprintf(stderr, "xe: %#lx:", address);
    for (int i = 0; i < length; i++)
        fprintf(stderr, " %x", w[i]);
    fputc('\n', stderr);
}

static bool should_skip(struct queue *queue, uint32_t mode) {
    enum { IF_CLEAR = 1, IF_SET = 2, ALWAYS = 15 };
    return mode == ALWAYS || mode == (REGISTER(PREDICATE) & 1 ? IF_SET : IF_CLEAR);
}

static void run_batch(struct queue *queue, uint64_t address) {
    for (struct cursor cursor = {.address = address}; !cursor.ended;) {
        uint32_t w[260] = {load(queue, cursor.address)}, part = w[0] >> 29, copy_code = bits(w[0], 22, 7);
        int length = length_of(w[0]);
        for (int i = 1; i < length; i++)
            w[i] = load(queue, cursor.address + 4 * i);
        if (tracing && w[0]) trace(cursor.address, w, length);
        cursor.address += 4 * length;
        if (w[0] >> 23 == MI_SET_PREDICATE)
            cursor.skipping = should_skip(queue, bits(w[0], 0, 4));
        else if (cursor.skipping || part == BARRIER)
            continue;
        else if (part == STREAMER)
            run_streamer_command(queue, &cursor, w, length);
        else if (part == PIPELINE)
            run_pipeline_command(queue, w);
        else if (part == COPY_ENGINE && (copy_code == MEM_COPY || copy_code == MEM_SET))
            copy_or_fill(queue, w, copy_code == MEM_SET);
        else
            not_modelled(queue, "the command %#x", w[0]);
    }
}

static struct batch next_batch(struct queue *queue) {
    pthread_mutex_lock(&queue->lock);
    while (!queue->first)
        pthread_cond_wait(&queue->arrived, &queue->lock);
    struct batch batch = *queue->first;
    free(queue->first);
    queue->first = batch.next;
    pthread_mutex_unlock(&queue->lock);
    return batch;
}

static int delay; /* in microseconds */

__attribute__((constructor)) static void read_delay(void) {
    delay = atoi(getenv("XE_DELAY_US") ?: "0");
}

static void *serve(void *argument) {
    struct queue *queue = argument;
    if (setjmp(queue->escape)) {
        queue->banned = true;
        return NULL;
    }
    for (;;) {
        struct batch batch = next_batch(queue);
        if (delay) usleep(delay);
        while (queue->card->held)
            usleep(1000);
        run_batch(queue, batch.address);
        if (batch.fence) store(queue, batch.fence, batch.value, true);
    }
}

struct queue *new_queue(struct card *card, struct space *space) {
    struct queue *queue = calloc(1, sizeof *queue);
    queue->card = card;
    queue->space = space;
    return queue;
}

void submit(struct queue *queue, uint64_t address, uint64_t fence, uint64_t value) {
    struct batch *batch = malloc(sizeof *batch);
    *batch = (struct batch){address, fence, value, NULL};
    pthread_mutex_lock(&queue->lock);
    *(queue->first ? &queue->last->next : &queue->first) = batch;
    queue->last = batch;
    if (!queue->started) queue->started = !pthread_create(&(pthread_t){0}, NULL, serve, queue);
    pthread_cond_signal(&queue->arrived);
    pthread_mutex_unlock(&queue->lock);
}

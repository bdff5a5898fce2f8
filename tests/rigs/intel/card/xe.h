/* What the parts of the emulated card share. README.md has the overview. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define POINTER(number) ((void *)(uintptr_t)(number))

enum { TICKS_A_SECOND = 19200000, MAX_CARDS = 16, MAX_FILES = 4096 };

/* The numbers of `Model` in machine.py, in its order. */
struct model {
    uint32_t pci_id, revision, ip_major, ip_minor, ip_revision;
    uint32_t tiles, memory_gib, slices, cores, working_cores, units, cache_banks, bank_kib;
    uint32_t address_bits, compute_engines;
};

struct card {
    struct model model;
    uint64_t used[3]; /* bytes in each region: the system's memory, then each tile's */
    volatile bool held;
};

struct queue {
    struct card *card;
    struct space *space;
    volatile bool banned, closed;
    bool started;
    pthread_mutex_t lock;
    pthread_cond_t arrived;
    struct batch *first, *last;
    jmp_buf escape;
    uint32_t registers[0x1000 / 4];
    uint64_t general_base, instruction_base, bindless_base;
};

static inline uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static inline uint64_t ticks(void) {
    return (unsigned __int128)now() * TICKS_A_SECOND / 1000000000;
}

static inline bool is_xe2(const struct model *model) {
    return model->ip_major >= 20;
}

static inline uint64_t tile_memory(const struct model *model) {
    return (uint64_t)model->memory_gib << 30;
}

/* `count` bits of a word, from bit `first` up. */
static inline uint32_t bits(uint32_t word, int first, int count) {
    return word >> first & ((1u << count) - 1);
}

static inline uint64_t pair(const uint32_t *words) {
    return words[0] | (uint64_t)words[1] << 32;
}

/* ioctls.c. The lock guards these tables, and all of memory.c. */
extern pthread_mutex_t driver_lock;
extern struct card cards[MAX_CARDS], *card_of[MAX_FILES];
extern struct object *exported[MAX_FILES];
extern bool tracing;
uint32_t new_handle(void *thing);
void *behind(uint32_t handle);

/* queries.c */
struct drm_xe_device_query;
int query(const struct card *card, struct drm_xe_device_query *request);

/* memory.c */
struct object {
    uint64_t offset, size, *used;
    char *bytes;
    int users;
};
struct drm_xe_gem_create;
struct drm_xe_vm_bind;
int memory_file(void);
int create_object(struct card *card, struct drm_xe_gem_create *request);
void let_go(struct object *object);
struct space *new_space(void);
int bind_memory(struct drm_xe_vm_bind *request);
/* The bytes behind an address of the card, and how many follow; NULL if nothing is bound there. */
void *translate(struct queue *queue, uint64_t address, uint64_t *room);

/* commands.c */
struct queue *new_queue(struct card *card, struct space *space);
void submit(struct queue *queue, uint64_t address, uint64_t fence, uint64_t value);
void *at(struct queue *queue, uint64_t address);
/* Each prints a line and bans the queue, which the driver reports as a lost device. */
_Noreturn void page_fault(struct queue *queue, uint64_t address);
_Noreturn void not_modelled(struct queue *queue, const char *format, ...);

/* units.c */
void run_kernel(struct queue *queue, const uint32_t *walker, const uint32_t *descriptor);

#pragma GCC visibility pop

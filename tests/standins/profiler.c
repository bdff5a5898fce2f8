/* NVTX, ROCTx and an ITT collector in one file. Each build exports one set, and logs the calls. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    uint64_t first, second, third;
} IttId;

/* The leading fields of __itt_domain and of __itt_string_handle. */
typedef struct {
    int flags;
    const char *name;
} IttDomain;

typedef struct {
    const char *name;
} IttString;

enum { MAX_NAMES = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char log_text[1 << 16];
static size_t log_length;
static _Thread_local int depth;

/* Once the log is full, later calls are left out of it. */
static int note(const char *call, const char *text) {
    pthread_mutex_lock(&lock);
    if (log_length + strlen(call) + strlen(text) + 2 < sizeof log_text)
        log_length += sprintf(log_text + log_length, "%s\x1f%s\x1e", call, text);
    pthread_mutex_unlock(&lock);
    return 0;
}

static int note_thread(const char *call, uint64_t thread) {
    char text[24];
    sprintf(text, "%llu", (unsigned long long)thread);
    return note(call, text);
}

static int push(const char *call, const char *name) {
    note(call, name);
    return depth++;
}

static int pop(const char *call) {
    note(call, "");
    return depth ? --depth : -1;
}

const char *standin_log(void) {
    return log_text;
}

void standin_clear_log(void) {
    pthread_mutex_lock(&lock);
    log_length = 0;
    log_text[0] = 0;
    pthread_mutex_unlock(&lock);
}

int nvtxRangePushA(const char *name) {
    return push(__func__, name);
}

int nvtxRangePop(void) {
    return pop(__func__);
}

int roctxRangePushA(const char *name) {
    return push(__func__, name);
}

int roctxRangePop(void) {
    return pop(__func__);
}

int roctxProfilerResume(uint64_t thread) {
    return note_thread(__func__, thread);
}

int roctxProfilerPause(uint64_t thread) {
    return note_thread(__func__, thread);
}

void __itt_resume(void) {
    note(__func__, "");
}

void __itt_pause(void) {
    note(__func__, "");
}

/* The same name always gets the same index. Names past the limit share the last one. */
static int intern(const char *name, const char **kept) {
    static char *names[MAX_NAMES];
    int index = 0;
    pthread_mutex_lock(&lock);
    while (index < MAX_NAMES - 1 && names[index] && strcmp(names[index], name))
        index++;
    if (!names[index])
        names[index] = strdup(name);
    *kept = names[index];
    pthread_mutex_unlock(&lock);
    return index;
}

IttDomain *__itt_domain_create(const char *name) {
    static IttDomain domains[MAX_NAMES];
    IttDomain *domain = &domains[intern(name, &name)];
    *domain = (IttDomain){1, name};
    note(__func__, name);
    return domain;
}

IttString *__itt_string_handle_create(const char *name) {
    static IttString strings[MAX_NAMES];
    IttString *string = &strings[intern(name, &name)];
    string->name = name;
    note(__func__, name);
    return string;
}

void __itt_task_begin(const IttDomain *domain, IttId task, IttId parent, const IttString *name) {
    int ids_are_null = !(task.first | task.second | task.third | parent.first | parent.second | parent.third);
    if (domain->flags)
        push(__func__, ids_are_null ? name->name : "(the ids were not passed by value as __itt_null)");
}

void __itt_task_end(const IttDomain *domain) {
    if (domain->flags)
        pop(__func__);
}

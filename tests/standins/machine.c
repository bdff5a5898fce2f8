/* The configured machine: start-up, the devices, and the masks that hide some of them. */
#include <ctype.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <strings.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core.h"

Gpu gpus[MAX_DEVICES];
Device devices[MAX_DEVICES];
int gpu_count, device_count;
atomic_int start_status = UNSTARTED;
bool forked;

const char *setting(const char *name) {
    char variable[64];
    snprintf(variable, sizeof variable, "%s%s", vendor.variable_prefix, name);
    return getenv(variable);
}

long long number_setting(const char *name, long long fallback) {
    const char *text = setting(name);
    return text ? strtoll(text, NULL, 0) : fallback;
}

/* Reads hex digits and the comma after them. */
static char *read_bytes(char *text, void *bytes, size_t size) {
    for (size_t i = 0; *text != ','; i++, text += 2) {
        char digits[] = {text[0], text[1], 0};
        if (i < size)
            ((unsigned char *)bytes)[i] = strtol(digits, NULL, 16);
    }
    return text + 1;
}

static void read_gpus(void) {
    char *text = (char *)setting("GPUS");
    while (text && *text && gpu_count < MAX_DEVICES) {
        Gpu *gpu = &gpus[gpu_count++];
        text = read_bytes(text, gpu->name, sizeof gpu->name - 1);
        text = read_bytes(text, gpu->arch, sizeof gpu->arch - 1);
        text = read_bytes(text, gpu->uuid, sizeof gpu->uuid);
        for (size_t offset = offsetof(Gpu, major); offset < sizeof *gpu; offset += sizeof(long long)) {
            long long number = strtoll(text, &text, 10);
            memcpy((char *)gpu + offset, &number, sizeof number);
            text++;
        }
    }
}

static void misbehave(void) {
    if (setting("START_PRINT")) {
        puts(setting("START_PRINT"));
        fflush(stdout);
    }
    if (setting("START_DELAY_MS"))
        usleep(number_setting("START_DELAY_MS", 0) * 1000);
    if (number_setting("START_CRASH", 0)) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        raise(SIGSEGV);
    }
    while (number_setting("START_HANG", 0))
        pause();
}

int start(void) {
    if (start_status != UNSTARTED)
        return start_status;
    LOCK_SCOPE;
    if (start_status == UNSTARTED) {
        misbehave();
        read_gpus();
        int status = number_setting("START_ERROR", OK);
        if (!status)
            status = vendor.select_devices();
        start_status = status || device_count ? status : NO_DEVICE;
    }
    return start_status;
}

static void before_fork(void) {
    lock();
}

static void in_parent(void) {
    unlock(NULL);
}

static void in_child(void) {
    forked = start_status != UNSTARTED;
    unlock(NULL);
}

__attribute__((constructor)) static void on_load(void) {
    pthread_atfork(before_fork, in_parent, in_child);
    configure_control();
}

Device *add_device(const Gpu *gpu) {
    Device *device = &devices[device_count];
    device->dispatch = vendor.dispatch;
    device->gpu = gpu;
    device->index = device_count++;
    device->tile = -1;
    device->capacity = gpu->total_memory;
    return device;
}

int find_device(int index, Device **device) {
    REQUIRE(index >= 0 && index < device_count, BAD_DEVICE);
    *device = &devices[index];
    return OK;
}

/* The position in `order` that one entry of a mask names, or -1. */
static int mask_position(const char *entry, const MaskRules *rules, const int *order, int count) {
    if (isalpha((unsigned char)*entry)) {
        int named = rules->match_name ? rules->match_name(entry) : -1;
        for (int position = 0; position < count; position++)
            if (order[position] == named)
                return position;
        return -1;
    }
    char *end;
    char plain[24];
    long position = strtol(entry, &end, 10);
    snprintf(plain, sizeof plain, "%ld", position);
    if (rules->numbers_wrap)
        position = (int32_t)position;
    bool well_formed = rules->loose_numbers ? end != entry : !strcmp(plain, entry);
    return well_formed && position >= 0 && position < count ? position : -1;
}

/* Narrows `order`, a list of indices into gpus[], to what the mask names. NULL names everything. */
int apply_mask(const char *mask, const MaskRules *rules, int *order, int *count) {
    if (!mask)
        return OK;
    int kept[MAX_DEVICES];
    int kept_count = 0;
    bool taken[MAX_DEVICES] = {0};
    bool by_name = isalpha((unsigned char)*mask);
    while (*mask) {
        if (rules->one_kind && by_name != !!isalpha((unsigned char)*mask))
            break;
        char entry[64];
        int length = strcspn(mask, ",");
        snprintf(entry, sizeof entry, "%.*s", length, mask);
        mask += length + (mask[length] == ',');
        int position = mask_position(entry, rules, order, *count);
        if (position < 0 || (taken[position] && rules->on_repeat == REPEAT_ENDS_LIST))
            break;
        REQUIRE(!taken[position] || rules->on_repeat == REPEAT_IS_SKIPPED, BAD_DEVICE);
        if (!taken[position])
            kept[kept_count++] = order[position];
        taken[position] = true;
    }
    memcpy(order, kept, kept_count * sizeof *order);
    *count = kept_count;
    return OK;
}

/* The one GPU whose name, as `spell` writes it, begins with `entry`; -1 for none or several. */
int match_prefix(const char *entry, void (*spell)(const Gpu *gpu, char text[64])) {
    int found = -1;
    for (int i = 0; i < gpu_count; i++) {
        char text[64];
        spell(&gpus[i], text);
        if (strncasecmp(text, entry, strlen(entry)))
            continue;
        if (found >= 0)
            return -1;
        found = i;
    }
    return found;
}

int compare_pci(const Gpu *a, const Gpu *b) {
    return a->pci_domain - b->pci_domain ?: a->pci_bus - b->pci_bus ?: a->pci_device - b->pci_device ?: a - b;
}

int describe_pci(const Gpu *gpu, char *text, int size, bool upper_case) {
    REQUIRE(text && size >= 13, BAD_VALUE);
    const char *format = upper_case ? "%04llX:%02llX:%02llX.0" : "%04llx:%02llx:%02llx.0";
    snprintf(text, size, format, gpu->pci_domain, gpu->pci_bus, gpu->pci_device);
    return OK;
}

bool can_access_peer(const Device *device, const Device *peer) {
    return device != peer && number_setting("PEER_ACCESS", 1);
}

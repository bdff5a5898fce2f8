/* The least of libcuda and of HIP that gpurt's device API needs, for systems that the stand-ins do not build on.
   FAKE_DRIVER chooses a fault, or a status for the start to fail with. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int is(const char *fault) {
    const char *chosen = getenv("FAKE_DRIVER");
    return chosen && !strcmp(chosen, fault);
}

static void crash(void) { *(volatile int *)8 = 0; }

#ifdef _WIN32
#include <windows.h>

static DWORD WINAPI crash_elsewhere(void *unused) { return crash(), 0; }

BOOL WINAPI DllMain(HINSTANCE self, DWORD reason, void *unused) {
    if (reason == DLL_PROCESS_ATTACH && is("crash-on-load")) crash();
    return TRUE;
}

static void misbehave(void) {
    if (is("crash-on-thread")) WaitForSingleObject(CreateThread(0, 0, crash_elsewhere, 0, 0, 0), INFINITE);
    if (is("hang")) { /* It says who it is, and ends by itself should a test fail to. */
        FILE *note = fopen(getenv("FAKE_PID_FILE"), "w");
        fprintf(note, "%lu\n", GetCurrentProcessId());
        fclose(note);
        Sleep(100000);
    }
}
#else
static void misbehave(void) {}
#endif

static int start(void) {
    const char *mask = getenv("ROCR_VISIBLE_DEVICES"), *status = getenv("FAKE_DRIVER");
    if (is("crash") || (mask && strstr(mask, ",,"))) crash();
    misbehave();
    return status ? atoi(status) : 0;
}

static __thread void *context;
static __thread int device;

int cuInit(unsigned flags) { return start(); }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuGetErrorName(int status, const char **name) { return *name = "CUDA_ERROR_FAKE", 0; }
int cuDeviceGetCount(int *count) { return *count = 2, 0; }
int cuDeviceGetName(char *name, int size, int index) {
    if (is("crash-later")) crash();
    return snprintf(name, size, "NVIDIA GeForce RTX 4070"), 0;
}
int cuDeviceGetAttribute(int *value, int which, int index) {
    return *value = which == 75 ? 8 : which == 76 ? 9 : which == 18 ? 0 : 32, 0;
}
int cuDeviceTotalMem_v2(size_t *size, int index) { return *size = 12ull << 30, 0; }
int cuDeviceGetUuid_v2(char *uuid, int index) { return memset(uuid, index + 1, 16), 0; }
int cuDeviceGetPCIBusId(char *text, int size, int index) {
    return snprintf(text, size, "0000:%02X:00.0", index + 1), 0;
}
/* A handle above 4 GiB shows any place where Windows' 32-bit long would cut it off. */
int cuDevicePrimaryCtxRetain(void **handle, int index) { return *handle = (void *)((1ull << 40) + index), 0; }
int cuDevicePrimaryCtxGetState(int index, unsigned *flags, int *active) { return *flags = 0, *active = 1, 0; }
int cuCtxGetCurrent(void **handle) { return *handle = context, 0; }
int cuCtxSetCurrent(void *handle) { return handle && (size_t)handle >> 40 != 1 ? 201 : (context = handle, 0); }
int cuCtxGetDevice(int *index) { return context ? (*index = (size_t)context & 1, 0) : 201; }
int cuCtxSynchronize(void) { return context ? 0 : 201; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { return *free = 11ull << 30, *total = 12ull << 30, 0; }
int cuMemAlloc_v2(void **pointer, size_t size) { return (*pointer = malloc(size)) ? 0 : 2; }
int cuMemFree_v2(void *pointer) { return free(pointer), 0; }
int cuMemcpyAsync(void *to, const void *from, size_t size, void *stream) { return memcpy(to, from, size), 0; }
int cuMemsetD8Async(void *to, unsigned char byte, size_t size, void *stream) { return memset(to, byte, size), 0; }
int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority) { return *stream = malloc(1), 0; }
int cuStreamDestroy_v2(void *stream) { return free(stream), 0; }
int cuStreamSynchronize(void *stream) { return 0; }
int cuStreamQuery(void *stream) { return 0; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return 0; }
int cuStreamIsCapturing(void *stream, int *state) { return *state = 0, 0; }
int cuThreadExchangeStreamCaptureMode(int *mode) { return 0; }
int cuEventCreate(void **event, unsigned flags) { return *event = malloc(1), 0; }
int cuEventDestroy_v2(void *event) { return free(event), 0; }
int cuEventRecord(void *event, void *stream) { return 0; }
int cuEventQuery(void *event) { return 0; }
int cuEventSynchronize(void *event) { return 0; }

int hipGetDeviceCount(int *count) { return *count = 0, start() ?: 100; }
int hipGetLastError(void) { return 0; }
int hipRuntimeGetVersion(int *version) { return *version = 70200000, 0; }
const char *hipGetErrorName(int status) { return "hipErrorNoDevice"; }

// What the kernel driver and the interpreter share: above all, the GPUs' address space.
#pragma once
#include <cstdint>
#include <cstdio>
#include <cstdlib>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i32 = int32_t;
using i64 = int64_t;

#define DIE(...) (fprintf(stderr, "emulated AMD GPU: " __VA_ARGS__), fputc('\n', stderr), abort())

inline char architecture[16];

struct PageFault {
    u64 address;
};

// Where the host finds `size` bytes that GPU `gpu` sees at `address`. Throws PageFault.
u8 *translate(int gpu, u64 address, u64 size);

template <class T> T &at(int gpu, u64 address) {
    return *(T *)translate(gpu, address, sizeof(T));
}

// Gives the other queues and the host a turn, from inside a kernel. Returns the time in nanoseconds.
u64 pause_kernel();

// Runs the kernel dispatch packet at this GPU address to its end.
void dispatch(int gpu, u64 packet, u64 queue, u64 index);

// Runs the packets of the compute queues and the copy engines, on one thread.
#pragma once
#include "events.h"

// A signal has its value at 8, a mailbox at 16, an event at 24, and two times at 32.
void complete(int gpu, u64 signal, u64 began) {
    if (!signal) return;
    u64 *fields = (u64 *)translate(gpu, signal, 48);
    u64 mailbox = fields[2];
    u32 event = fields[3];
    fields[4] = began;
    fields[5] = gpu_clock();
    __atomic_fetch_sub(&fields[1], 1, __ATOMIC_SEQ_CST);
    if (mailbox) set_event(event);
}

bool held_back(Queue &queue) {
    if (!queue.due) queue.due = now() + driver->delay;
    if (now() < queue.due) return true;
    queue.due = 0;
    return false;
}

enum Packet { VENDOR = 0, INVALID = 1, DISPATCH = 2, WAIT_FOR_ALL = 3, WAIT_FOR_ANY = 5 };
enum Command {
    NOTHING = 0,
    COPY = 1,
    FENCE = 5,
    TRAP = 6,
    POLL = 8,
    ADD = 10,
    FILL = 11,
    TIME = 13,
    FLUSH = 17
};

// Each step runs a queue's next packet if it can, and says whether it did.
bool step_compute(Queue &queue) {
    int gpu = queue.gpu;
    auto &index = at<volatile u64>(gpu, queue.read_pointer);
    if (index >= at<volatile u64>(gpu, queue.write_pointer)) return false;
    u64 address = queue.ring + index * 64 % queue.size, began = gpu_clock();
    u64 *packet = (u64 *)translate(gpu, address, 64);
    u32 header = __atomic_load_n((u32 *)packet, __ATOMIC_ACQUIRE), type = header & 0xff;
    auto value = [&](u64 signal) { return at<volatile int64_t>(gpu, signal + 8); };
    if (type == INVALID) return false; // not written yet
    if (type == WAIT_FOR_ALL || type == WAIT_FOR_ANY) {
        int waiting = 0, given = 0;
        for (int i = 1; i <= 5; i++)
            if (packet[i]) {
                given++;
                waiting += value(packet[i]) != 0;
            }
        if (type == WAIT_FOR_ALL ? waiting : given && waiting == given) return false;
    } else if (type == VENDOR && (header >> 16 & 0xff) == 2 && packet[1]) { // AMD's wait for a value
        int64_t left = value(packet[1]) & packet[3], right = packet[2];
        bool holds[] = {left == right, left != right, left < right, left >= right};
        if (!holds[packet[4] & 3]) return false;
    } // AMD's other packets only flush caches
    if (held_back(queue)) return false;
    if (type == DISPATCH) dispatch(gpu, address, queue.read_pointer - 128, index);
    u64 signal = packet[7];
    __atomic_store_n((u16 *)packet, INVALID, __ATOMIC_RELEASE);
    index = index + 1;
    complete(gpu, signal, began);
    return true;
}

bool step_copy_engine(u32 id, Queue &queue) {
    int gpu = queue.gpu;
    auto &position = at<volatile u64>(gpu, queue.read_pointer);
    if (position >= __atomic_load_n(&driver->doorbells[gpu * DOORBELLS / 8 + id], __ATOMIC_ACQUIRE))
        return false;
    u32 *word = (u32 *)translate(gpu, queue.ring + position % queue.size, 4), length;
    auto wide = [&](int i) { return word[i] | (u64)word[i + 1] << 32; };
    switch (word[0] & 0xff) {
    case NOTHING:
        length = 1 + (word[0] >> 16 & 0x3fff);
        break;
    case COPY: {
        if (word[0] >> 8 & 0xff) DIE("only linear copies are emulated");
        if (held_back(queue)) return false;
        u64 size = (word[1] & 0x3fffffff) + 1;
        memmove(translate(gpu, wide(5), size), translate(gpu, wide(3), size), size);
        length = 7;
        break;
    }
    case FENCE:
        at<volatile u32>(gpu, wide(1)) = word[3];
        length = 4;
        break;
    case TRAP:
        set_event(word[1] & 0xfffffff);
        length = 2;
        break;
    case POLL: // wait for a word; with no address it only flushes
        if (wide(1) >> 63 == 0 && word[0] >> 31 && (at<volatile u32>(gpu, wide(1)) & word[4]) != word[3])
            return false;
        length = 6;
        break;
    case ADD:
        __atomic_fetch_add(&at<u64>(gpu, wide(1)), wide(3), __ATOMIC_SEQ_CST);
        length = 8;
        break;
    case FILL: {
        u64 size = (word[4] & 0x3ffffffc) + 4;
        std::fill_n((u32 *)translate(gpu, wide(1), size), size / 4, word[3]);
        length = 5;
        break;
    }
    case TIME:
        at<u64>(gpu, wide(1)) = gpu_clock();
        length = 3;
        break;
    case FLUSH:
        length = 5;
        break;
    default:
        DIE("unknown copy engine packet %#x", word[0]);
    }
    position = position + 4 * length;
    return true;
}

bool step_queues() {
    std::lock_guard guard(driver->queue_lock);
    bool worked = false;
    for (auto &[id, queue] : driver->queues) {
        if (!queue.ring || queue.busy) continue;
        queue.busy = true;
        try {
            worked |= queue.computes ? step_compute(queue) : step_copy_engine(id, queue);
        } catch (PageFault &fault) {
            queue.ring = 0;
            report_fault(queue.gpu, fault.address);
        }
        queue.busy = false;
    }
    return worked;
}

// A doorbell is a plain store, so one thread polls all queues.
void run_queues() {
    for (u32 idle = 0;; idle++) {
        if (step_queues()) idle = 0;
        if (idle) usleep(idle < 200 ? 20 : 1000);
    }
}

u64 pause_kernel() {
    driver->queue_lock.unlock();
    if (!step_queues()) usleep(20);
    driver->queue_lock.lock();
    return now();
}

// The events by which a GPU wakes the host, and reports a page fault.
#pragma once
#include "driver.h"

void set_event(u32 id) {
    std::lock_guard guard(driver->event_lock);
    if (auto found = driver->events.find(id); found != driver->events.end()) {
        found->second.signaled = true;
        found->second.age++;
    }
    driver->event_set.notify_all();
}

int wait_events(kfd_ioctl_wait_events_args &args) {
    auto *list = (kfd_event_data *)args.events_ptr;
    std::vector<bool> fired(args.num_events);
    auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(args.timeout);
    std::unique_lock guard(driver->event_lock);
    for (;;) {
        u32 count = 0;
        for (u32 i = 0; i < args.num_events; i++) {
            auto found = driver->events.find(list[i].event_id);
            if (found == driver->events.end()) return EINVAL;
            Event &event = found->second;
            u64 &age = *(u64 *)&list[i];
            bool aged = event.type == KFD_IOC_EVENT_SIGNAL && age;
            if (!fired[i] && (event.signaled || (aged && age != event.age))) {
                fired[i] = true;
                event.signaled &= !event.auto_reset;
                if (aged) age = event.age;
                if (event.type == KFD_IOC_EVENT_MEMORY) list[i].memory_exception_data = event.fault;
            }
            count += fired[i];
        }
        bool done = args.wait_for_all ? count == args.num_events : count;
        args.wait_result = done ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
        if (done || std::chrono::steady_clock::now() >= end) return 0;
        driver->event_set.wait_until(guard, end);
    }
}

void report_fault(int gpu, u64 address) {
    std::lock_guard guard(driver->event_lock);
    for (auto &[id, event] : driver->events)
        if (event.type == KFD_IOC_EVENT_MEMORY) {
            event.fault.failure.NotPresent = 1;
            event.fault.va = address;
            event.fault.gpu_id = FIRST_GPU_ID + gpu;
            event.signaled = true;
        }
    driver->event_set.notify_all();
}

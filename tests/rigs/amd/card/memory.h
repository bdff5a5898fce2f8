// Allocations, and which GPUs they are mapped on.
#pragma once
#include "driver.h"

int allocate(kfd_ioctl_alloc_memory_of_gpu_args &args) {
    std::lock_guard guard(driver->memory_lock);
    Region region{args.va_addr, args.size, 0, (u8 *)args.mmap_offset, int(args.gpu_id - FIRST_GPU_ID),
                  args.flags,   0};
    if (args.flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM) {
        if (args.size > driver->vram - driver->used[region.gpu]) return ENOMEM;
        driver->used[region.gpu] += args.size;
    } else if (args.size > 16ull << 30) {
        return ENOMEM;
    }
    if (!(args.flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR)) {
        args.mmap_offset = region.offset = driver->next_offset;
        driver->next_offset += (args.size + 4095) & ~4095ull;
        region.host =
            (u8 *)mmap(0, args.size, PROT_READ | PROT_WRITE, MAP_SHARED, driver->file, region.offset);
    }
    args.handle = driver->next_handle++;
    driver->by_address[region.address] = &(driver->regions[args.handle] = region);
    return 0;
}

int release(u64 handle) {
    std::scoped_lock guard(driver->queue_lock, driver->memory_lock); // not under a running packet
    auto found = driver->regions.find(handle);
    if (found == driver->regions.end()) return EINVAL;
    Region &region = found->second;
    if (region.flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM) driver->used[region.gpu] -= region.size;
    if (region.offset) {
        munmap(region.host, region.size);
        fallocate(driver->file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, region.offset, region.size);
    }
    if (driver->by_address[region.address] == &region) driver->by_address.erase(region.address);
    driver->regions.erase(found);
    driver->generation++;
    return 0;
}

int set_mapped(kfd_ioctl_map_memory_to_gpu_args &args, bool on) {
    std::lock_guard guard(driver->memory_lock);
    auto found = driver->regions.find(args.handle);
    if (found == driver->regions.end()) return EINVAL;
    for (args.n_success = 0; args.n_success < args.n_devices; args.n_success++) {
        u32 bit = 1u << (((u32 *)args.device_ids_array_ptr)[args.n_success] - FIRST_GPU_ID);
        found->second.mapped_on = on ? found->second.mapped_on | bit : found->second.mapped_on & ~bit;
    }
    driver->generation++;
    return 0;
}

u8 *translate(int gpu, u64 address, u64 size) {
    static Region recent[4]; // only the queue thread comes here
    static u64 generation, turn;
    if (generation != driver->generation) {
        generation = driver->generation;
        std::fill_n(recent, 4, Region{});
    }
    auto holds = [&](const Region &region) {
        return address - region.address < region.size && size <= region.address + region.size - address &&
               region.mapped_on >> gpu & 1;
    };
    for (Region &region : recent)
        if (holds(region)) return region.host + (address - region.address);
    std::lock_guard guard(driver->memory_lock);
    if (auto window = driver->windows.upper_bound(address);
        window != driver->windows.begin() && holds((--window)->second))
        return (recent[turn++ % 4] = window->second).host + (address - window->first);
    auto found = driver->by_address.upper_bound(address);
    if (found == driver->by_address.begin() || !holds(*(--found)->second)) throw PageFault{address};
    Region &region = recent[turn++ % 4] = *found->second;
    return region.host + (address - region.address);
}

/* Part of level_zero.c: as much of Sysman as it takes to read free memory.
 *
 * A Sysman device is a whole card, masked or not. After zesInit its handle is the Gpu's address.
 * Under ZES_ENABLE_SYSMAN=1 a core device's handle serves instead, and the two ways must not be mixed.
 */

enum { MAX_TILES = 4 };

static atomic_bool sysman_started;
static Dispatch memory_modules[MAX_DEVICES][MAX_TILES]; /* their addresses are the modules' handles */

#define ENTER_SYSMAN \
    INJECT;          \
    LOCK_SCOPE;      \
    REQUIRE(sysman_started || sysman_by_variable, ZE_RESULT_ERROR_UNINITIALIZED)

#define CHECK_SYSMAN_STYPE(structure, name)                                                     \
    RULE((structure)->stype == ZES_STRUCTURE_TYPE_##name, BAD_VALUE, "stype %#x is not " #name, \
         (structure)->stype)

static int find_card(zes_device_handle_t handle, const Gpu **card) {
    if (sysman_by_variable) {
        FIND_DEVICE(device, handle);
        *card = device->gpu;
        return OK;
    }
    *card = (const Gpu *)handle;
    REQUIRE(*card >= gpus && *card < gpus + gpu_count, ZE_RESULT_ERROR_UNINITIALIZED);
    return OK;
}

ze_result_t zesInit(zes_init_flags_t flags) {
    INJECT;
    TRY(start());
    RULE(!sysman_by_variable, ZE_RESULT_ERROR_UNINITIALIZED, "zesInit under ZES_ENABLE_SYSMAN=1");
    sysman_started = true;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zesDriverGet(uint32_t *count, zes_driver_handle_t *handles) {
    INJECT;
    if (to_write(count, sysman_started, handles))
        *handles = (zes_driver_handle_t)&sysman_started;
    return ZE_RESULT_SUCCESS;
}

/* In reverse, to catch a caller that pairs these with core devices by index. */
ze_result_t zesDeviceGet(zes_driver_handle_t driver, uint32_t *count, zes_device_handle_t *handles) {
    ENTER_SYSMAN;
    for (uint32_t i = 0, n = to_write(count, gpu_count, handles); i < n; i++)
        handles[i] = (zes_device_handle_t)&gpus[gpu_count - 1 - i];
    return ZE_RESULT_SUCCESS;
}

ze_result_t zesDeviceGetProperties(zes_device_handle_t handle, zes_device_properties_t *properties) {
    ENTER_SYSMAN;
    const Gpu *card;
    TRY(find_card(handle, &card));
    CHECK_SYSMAN_STYPE(properties, DEVICE_PROPERTIES);
    properties->core.type = ZE_DEVICE_TYPE_GPU;
    properties->core.uuid = uuid_of(card, -1);
    strcpy(properties->core.name, card->name);
    properties->numSubdevices = card->tiles > 1 ? card->tiles : 0;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zesDriverGetDeviceByUuidExp(zes_driver_handle_t driver, zes_uuid_t uuid,
                                        zes_device_handle_t *handle, ze_bool_t *is_tile,
                                        uint32_t *tile_index) {
    ENTER_SYSMAN;
    for (Gpu *card = gpus; card < gpus + gpu_count; card++)
        for (int tile = -1; tile < (card->tiles > 1 ? card->tiles : 0); tile++) {
            ze_device_uuid_t candidate = uuid_of(card, tile);
            if (memcmp(&candidate, &uuid, sizeof uuid))
                continue;
            *handle = (zes_device_handle_t)card;
            *is_tile = tile >= 0;
            *tile_index = tile >= 0 ? tile : 0;
            return ZE_RESULT_SUCCESS;
        }
    return ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

ze_result_t zesDeviceEnumMemoryModules(zes_device_handle_t handle, uint32_t *count,
                                       zes_mem_handle_t *modules) {
    ENTER_SYSMAN;
    const Gpu *card;
    TRY(find_card(handle, &card));
    for (uint32_t tile = 0, n = to_write(count, card->integrated ? 0 : card->tiles, modules); tile < n;
         tile++) {
        memory_modules[card - gpus][tile] = vendor.dispatch;
        modules[tile] = (zes_mem_handle_t)&memory_modules[card - gpus][tile];
    }
    return ZE_RESULT_SUCCESS;
}

static const Gpu *card_of(zes_mem_handle_t module, int *tile) {
    size_t index = (Dispatch *)module - (Dispatch *)memory_modules;
    *tile = index % MAX_TILES;
    return &gpus[index / MAX_TILES];
}

ze_result_t zesMemoryGetProperties(zes_mem_handle_t module, zes_mem_properties_t *properties) {
    ENTER_SYSMAN;
    CHECK_SYSMAN_STYPE(properties, MEM_PROPERTIES);
    int tile;
    const Gpu *card = card_of(module, &tile);
    properties->type = ZES_MEM_TYPE_HBM;
    properties->onSubdevice = card->tiles > 1;
    properties->subdeviceId = tile;
    properties->location = ZES_MEM_LOC_DEVICE;
    properties->physicalSize = card->total_memory;
    properties->busWidth = card->memory_bus_width;
    properties->numChannels = -1;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zesMemoryGetState(zes_mem_handle_t module, zes_mem_state_t *state) {
    ENTER_SYSMAN;
    CHECK_SYSMAN_STYPE(state, MEM_STATE);
    int tile;
    const Gpu *card = card_of(module, &tile);
    TRY(card->context_error);
    state->health = ZES_MEM_HEALTH_OK;
    state->size = state->free = card->total_memory;
    for (const Device *device = devices; device < devices + device_count; device++)
        if (device->gpu == card && (device->tile < 0 || device->tile == tile))
            state->free -= device->used / tile_count(device);
    return ZE_RESULT_SUCCESS;
}

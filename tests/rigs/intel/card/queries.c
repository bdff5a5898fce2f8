/* How the kernel driver describes a card. Each function writes its answer, and returns the answer's end. */
#include "xe.h"

#include <drm/xe_drm.h>
#include <errno.h>

enum { SYSTEM_PAGE = 4096, CARD_PAGE = 65536, MASK_BYTES = 16 };

static void *configuration(const struct model *model, void *answer) {
    struct drm_xe_query_config *config = answer;
    config->num_params = DRM_XE_QUERY_CONFIG_MAX_EXEC_QUEUE_PRIORITY + 1;
    config->info[DRM_XE_QUERY_CONFIG_REV_AND_DEVICE_ID] = model->pci_id | model->revision << 16;
    config->info[DRM_XE_QUERY_CONFIG_FLAGS] = model->memory_gib ? DRM_XE_QUERY_CONFIG_FLAG_HAS_VRAM : 0;
    config->info[DRM_XE_QUERY_CONFIG_MIN_ALIGNMENT] = model->memory_gib ? CARD_PAGE : SYSTEM_PAGE;
    config->info[DRM_XE_QUERY_CONFIG_VA_BITS] = model->address_bits;
    config->info[DRM_XE_QUERY_CONFIG_MAX_EXEC_QUEUE_PRIORITY] = 1;
    return &config->info[config->num_params];
}

static void *firmware_table(const struct model *model, void *answer) {
    uint32_t rows[][3] = {
        /* a key, the number of values, the value */
        {1, 1, model->slices},
        {2, 1, model->cores},
        {3, 1, model->units},
        {15, 1, 8},  /* threads of a unit */
        {62, 1, 16}, /* MiB for saving a context */
        {64, 1, model->bank_kib},
        {65, 1, 128}, /* KiB of shared memory in a core */
    };
    return mempcpy(answer, rows, sizeof rows);
}

static void *engines(const struct model *model, struct drm_xe_query_engines *list) {
    uint32_t counts[] = {
        [DRM_XE_ENGINE_CLASS_RENDER] = model->address_bits == 48, /* a Max cannot draw */
        [DRM_XE_ENGINE_CLASS_COPY] = 1,
        [DRM_XE_ENGINE_CLASS_COMPUTE] = model->compute_engines,
    };
    for (uint32_t tile = 0; tile < model->tiles; tile++)
        for (uint32_t kind = 0; kind < COUNT(counts); kind++)
            for (uint32_t i = 0; i < counts[kind]; i++)
                list->engines[list->num_engines++].instance = (struct drm_xe_engine_class_instance){
                    .engine_class = kind, .engine_instance = i, .gt_id = tile};
    return &list->engines[list->num_engines];
}

static void *regions(const struct card *card, struct drm_xe_query_mem_regions *list) {
    list->mem_regions[list->num_mem_regions++] = (struct drm_xe_mem_region){
        .mem_class = DRM_XE_MEM_REGION_CLASS_SYSMEM,
        .min_page_size = SYSTEM_PAGE,
        .total_size = (uint64_t)sysconf(_SC_PHYS_PAGES) * SYSTEM_PAGE,
        .used = card->used[0],
    };
    for (uint32_t i = 1; card->model.memory_gib && i <= card->model.tiles; i++)
        list->mem_regions[list->num_mem_regions++] = (struct drm_xe_mem_region){
            .mem_class = DRM_XE_MEM_REGION_CLASS_VRAM,
            .instance = i,
            .min_page_size = CARD_PAGE,
            .total_size = tile_memory(&card->model),
            .used = card->used[i],
            .cpu_visible_size = tile_memory(&card->model),
        };
    return &list->mem_regions[list->num_mem_regions];
}

static void *tiles(const struct model *model, struct drm_xe_query_gt_list *list) {
    for (uint32_t tile = 0; tile < model->tiles; tile++)
        list->gt_list[list->num_gt++] = (struct drm_xe_gt){
            .tile_id = tile,
            .gt_id = tile,
            .reference_clock = TICKS_A_SECOND,
            .near_mem_regions = model->memory_gib ? 2 << tile : 1,
            .ip_ver_major = model->ip_major,
            .ip_ver_minor = model->ip_minor,
            .ip_ver_rev = model->ip_revision,
        };
    return &list->gt_list[list->num_gt];
}

static void *mask(struct drm_xe_query_topology_mask *entry, int tile, int type, int count) {
    *entry = (struct drm_xe_query_topology_mask){.gt_id = tile, .type = type, .num_bytes = MASK_BYTES};
    for (int bit = 0; bit < count; bit++)
        entry->mask[bit / 8] |= 1 << bit % 8;
    return entry->mask + MASK_BYTES;
}

static void *topology(const struct model *model, void *end) {
    for (uint32_t tile = 0; tile < model->tiles; tile++) {
        end = mask(end, tile, DRM_XE_TOPO_DSS_COMPUTE, model->working_cores);
        end = mask(end, tile, DRM_XE_TOPO_L3_BANK, model->cache_banks);
        end = mask(end, tile, DRM_XE_TOPO_EU_PER_DSS, model->units);
    }
    return end;
}

static void *clocks(const struct model *model, struct drm_xe_query_engine_cycles *cycles) {
    cycles->width = is_xe2(model) ? 64 : 36;
    cycles->cpu_timestamp = now();
    cycles->engine_cycles = ticks();
    return cycles + 1;
}

static void *describe(const struct card *card, uint32_t question, void *answer) {
    switch (question) {
    case DRM_XE_DEVICE_QUERY_CONFIG:
        return configuration(&card->model, answer);
    case DRM_XE_DEVICE_QUERY_HWCONFIG:
        return firmware_table(&card->model, answer);
    case DRM_XE_DEVICE_QUERY_ENGINES:
        return engines(&card->model, answer);
    case DRM_XE_DEVICE_QUERY_MEM_REGIONS:
        return regions(card, answer);
    case DRM_XE_DEVICE_QUERY_GT_LIST:
        return tiles(&card->model, answer);
    case DRM_XE_DEVICE_QUERY_GT_TOPOLOGY:
        return topology(&card->model, answer);
    case DRM_XE_DEVICE_QUERY_ENGINE_CYCLES:
        return clocks(&card->model, answer);
    default:
        return NULL;
    }
}

int query(const struct card *card, struct drm_xe_device_query *request) {
    uint64_t answer[512] = {0};
    char *end = describe(card, request->query, answer);
    if (!end) return EINVAL;
    if (request->size)
        memcpy(POINTER(request->data), answer, request->size);
    else
        request->size = end - (char *)answer;
    return 0;
}

/* Part of cuda.c: which images NVIDIA's driver loads. Real cubins, fatbins and PTX pass, and have whichever
 * built-in kernels they name. */

enum { NEWEST_PTX = 92, PTX_MEMBER = 1, CUBIN_MEMBER = 2 };

static int capability(const Object *context) {
    return context->device->gpu->major * 10 + context->device->gpu->minor;
}

static bool runs_cubin(const Object *context, int arch) {
    return arch / 10 == capability(context) / 10 && arch <= capability(context);
}

static const char *after_comments(const char *text) {
    for (;;) {
        text += strspn(text, " \t\r\n");
        if (!strncmp(text, "//", 2))
            text += strcspn(text, "\n");
        else if (!strncmp(text, "/*", 2) && strstr(text, "*/"))
            text = strstr(text, "*/") + 2;
        else
            return text;
    }
}

static int load_ptx(Object *context, const char *text, Object **module, const char **log) {
    int major, minor, arch;
    REQUIRE(sscanf(after_comments(text), ".version %d.%d", &major, &minor) == 2, BAD_IMAGE);
    *log = "stand-in compiler: unsupported .version";
    REQUIRE(major * 10 + minor <= NEWEST_PTX, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    *log = CORRUPT_IMAGE_LOG;
    REQUIRE(is_whole_ptx(text) && sscanf(strstr(text, ".target"), ".target sm_%d", &arch),
            CUDA_ERROR_INVALID_PTX);
    *log = "stand-in compiler: the .target is newer than this GPU";
    REQUIRE(arch <= capability(context), CUDA_ERROR_INVALID_PTX);
    *log = "";
    *module = create_module(context, context->device, text, has_entry);
    create_variables(*module, text);
    return OK;
}

static bool has_code_section(const char *image, const char *name) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(image + header->e_shoff);
    for (int i = 0; i < header->e_shnum; i++) {
        const char *title = image + sections[header->e_shstrndx].sh_offset + sections[i].sh_name;
        if (!strncmp(title, ".text.", 6) && !strcmp(title + 6, name))
            return true;
    }
    return false;
}

/* One with no sections is from standins.image(), and has text after its header. */
static int load_cubin(Object *context, const char *image, Object **module, const char **log) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    REQUIRE(header->e_machine == EM_CUDA, BAD_IMAGE);
    int arch = header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
    REQUIRE(!arch || runs_cubin(context, arch), CUDA_ERROR_NO_BINARY_FOR_GPU);
    if (!header->e_shnum)
        return load_module(context, context->device, image, SIZE_MAX, module, log);
    *module = create_module(context, context->device, image, has_code_section);
    return OK;
}

typedef struct __attribute__((packed)) {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
    uint32_t compressed_size, options_offset;
    uint16_t minor, major;
    uint32_t arch;
} FatbinMember;

static bool has_any(const char *image, const char *name) {
    return true;
}

/* A compressed member is not unpacked, and passes for having every kernel. */
static int load_fatbin(Object *context, const char *image, Object **module, const char **log) {
    const char *at = image + *(const uint16_t *)(image + 6), *end = at + *(const uint64_t *)(image + 8);
    const FatbinMember *chosen = NULL;
    while (at + sizeof *chosen <= end) {
        const FatbinMember *member = (const FatbinMember *)at;
        REQUIRE(member->header_size, BAD_IMAGE);
        if (member->kind == CUBIN_MEMBER
                ? runs_cubin(context, member->arch)
                : !chosen && member->kind == PTX_MEMBER && member->arch <= capability(context))
            chosen = member;
        at += member->header_size + member->size;
    }
    REQUIRE(chosen, CUDA_ERROR_NO_BINARY_FOR_GPU);
    const char *code = (const char *)chosen + chosen->header_size;
    if (!chosen->compressed_size)
        return (chosen->kind == CUBIN_MEMBER ? load_cubin : load_ptx)(context, code, module, log);
    *module = create_module(context, context->device, code, has_any);
    return OK;
}

static int load_image(Object *context, const char *image, Object **module, const char **log) {
    if (!strncmp(image, ELFMAG, SELFMAG))
        return load_cubin(context, image, module, log);
    return (strncmp(image, "\x50\xed\x55\xba", 4) ? load_ptx : load_fatbin)(context, image, module, log);
}

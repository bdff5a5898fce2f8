/* The end of cuda.c: calls that gpurt never makes, but that cuda-bindings and cuda.core need. */

/* The versions of a call that differ in their arguments. Any other name gets its _v2 if there is one. */
static const struct {
    const char *name;
    int since;
    const char *suffix;
} versions[] = {
    {"cuCtxCreate", 12050, "_v4"},
    {"cuCtxCreate", 11040, "_v3"},
    {"cuCtxGetDevice", 13000, "_v2"},
    {"cuCtxGetDevice", 0, ""},
    {"cuStreamGetCtx", 12050, "_v2"},
    {"cuStreamGetCtx", 0, ""},
    {"cuCtxSynchronize", 13000, "_v2"},
    {"cuCtxSynchronize", 0, ""},
    {"cuStreamGetCaptureInfo", 13000, "_v3"},
};

/* cuda.core will not start unless every call of its CUDA version has an address. */
static CUresult unsupported(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

static void *exported(const char *name, const char *suffix) {
    char symbol[128];
    Dl_info self;
    snprintf(symbol, sizeof symbol, "%s%s", name, suffix);
    dladdr(&vendor, &self);
    void *library = dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    void *address = dlsym(library, symbol);
    dlclose(library);
    return address;
}

static void *find_call(const char *name, int version) {
    for (size_t i = 0; i < COUNT(versions); i++)
        if (!strcmp(name, versions[i].name) && version >= versions[i].since)
            return exported(name, versions[i].suffix) ?: unsupported;
    return exported(name, "_v2") ?: exported(name, "") ?: unsupported;
}

API(GetProcAddress_v2)(const char *name, void **address, int version, cuuint64_t flags,
                       CUdriverProcAddressQueryResult *result) {
    *address = find_call(name, version);
    if (result)
        *result = CU_GET_PROC_ADDRESS_SUCCESS;
    return OK;
}

API(GetProcAddress)(const char *name, void **address, int version, cuuint64_t flags) {
    *address = find_call(name, version);
    return OK;
}

API(CtxGetDevice_v2)(CUdevice *ordinal, CUcontext handle) {
    ENTER_WITHOUT_LOCK;
    Object *context = (Object *)handle ?: current();
    REQUIRE(context, BAD_CONTEXT);
    *ordinal = context->device->index;
    return OK;
}

API(CtxSynchronize_v2)(CUcontext handle) {
    ENTER_WITHOUT_LOCK;
    return RESULT(synchronize((Object *)handle ?: current()));
}

API(StreamGetCtx_v2)(CUstream handle, CUcontext *context, CUgreenCtx *green_context) {
    ENTER;
    FIND_STREAM(stream, handle);
    *context = (CUcontext)family_of(stream->context);
    if (green_context)
        *green_context = stream->context->parent ? (CUgreenCtx)stream->context : NULL;
    return OK;
}

API(StreamGetDevice)(CUstream handle, CUdevice *ordinal) {
    ENTER;
    FIND_STREAM(stream, handle);
    *ordinal = stream->device->index;
    return OK;
}

/* A library is a module here, so it works only in the context that loaded it. */
API(LibraryLoadData)(CUlibrary *library, const void *image, CUjit_option *jit_options, void **jit_values,
                     unsigned jit_count, CUlibraryOption *options, void **values, unsigned count) {
    return cuModuleLoadDataEx((CUmodule *)library, image, jit_count, jit_options, jit_values);
}

API(LibraryUnload)(CUlibrary library) {
    return cuModuleUnload((CUmodule)library);
}

API(LibraryGetKernel)(CUkernel *kernel, CUlibrary library, const char *name) {
    return cuModuleGetFunction((CUfunction *)kernel, (CUmodule)library, name);
}

// Builds CUDA C++, and simple PTX, into a module for the emulated GPU.
#pragma once
#include <cstring>
#include <cxxabi.h>
#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#include <map>
#include <mutex>
#include <regex>
#include <utility>
#include <vector>

using std::string;

// The code object, or null.
const char *compile(const string &source) {
    static auto &known = *new std::map<string, string>; // never freed: HIP may read an image again
    static std::mutex compiling;
    std::lock_guard guard(compiling);
    if (known.count(source)) return known[source].data();
    hipDeviceProp_t properties;
    hiprtcProgram program;
    size_t size;
    hipGetDeviceProperties(&properties, 0);
    string target = string("--offload-arch=") + properties.gcnArchName;
    const char *options[] = {target.c_str()};
    hiprtcCreateProgram(&program, source.c_str(), "bridge", 0, nullptr, nullptr);
    bool failed = hiprtcCompileProgram(program, 1, options);
    (failed ? hiprtcGetProgramLogSize : hiprtcGetCodeSize)(program, &size);
    string result(size, 0);
    (failed ? hiprtcGetProgramLog : hiprtcGetCode)(program, result.data());
    hiprtcDestroyProgram(&program);
    if (!failed) return (known[source] = result).data();
    fprintf(stderr, "CUDA bridge: %s\n", result.c_str());
    return nullptr;
}

int build(hipModule_t *module, const string &source) {
    const char *image = compile(source);
    if (!image) return hipErrorInvalidImage;
    auto mode = hipStreamCaptureModeRelaxed;
    hipThreadExchangeStreamCaptureMode(&mode);
    int status = hipModuleLoadData(module, image);
    hipThreadExchangeStreamCaptureMode(&mode);
    return status;
}

// Rewrites as much of PTX as the hardware suite's kernels use.
string from_ptx(string text) {
    const char *rules[][2] = {
        {R"(//.*|\.(version|target|address_size) .*)", ""},
        {R"(\.visible \.entry)", "extern \"C\" __global__ void"},
        {R"(\.(?:param|reg) \.)", ""},
        {R"(mov\.u64 (\w+), %clock64;)", "$1 = clock64();"},
        {R"(%ctaid)", "blockIdx"},
        {R"(%ntid)", "blockDim"},
        {R"(%tid)", "threadIdx"},
        {R"(\b0f(\w{8}))", "__uint_as_float(0x$1)"},
        {R"((?:mov|ld\.param)\.\w+ (\w+), \[?([\w.]+)\]?;)", "$1 = $2;"},
        {R"(ld\.volatile\.(\w+) (\w+), \[(\w+)\];)", "$2 = *(volatile $1 *)$3;"},
        {R"(ld\.(\w+) (\w+), \[(\w+)\];)", "$2 = *($1 *)$3;"},
        {R"(st\.(\w+) \[(\w+)\], (\w+);)", "*($1 *)$2 = $3;"},
        {R"(add\.\w+ (\w+), (.+), (.+);)", "$1 = $2 + $3;"},
        {R"(mul\.wide\.u32 (\w+), (.+), (.+);)", "$1 = (u64)$2 * $3;"},
        {R"(mad\.lo\.\w+ (\w+), (.+), (.+), (.+);)", "$1 = $2 * $3 + $4;"},
        {R"(setp\.ge\.\w+ (\w+), (.+), (.+);)", "$1 = $2 >= $3;"},
        {R"(@(\w+) bra )", "if ($1) goto "},
        {R"(\bbra )", "goto "},
        {R"(\bret;)", "return;"},
    };
    for (auto [pattern, replacement] : rules)
        text = std::regex_replace(text, std::regex(pattern), replacement);
    return "using pred = bool; using u32 = unsigned; using u64 = unsigned long; using f32 = float;\n" + text;
}

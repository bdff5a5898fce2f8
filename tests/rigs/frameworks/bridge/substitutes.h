// NVIDIA's machine code is never read: a launch by PyTorch is known by its kernel's name, and replaced.
#pragma once
#include "building.h"

std::vector<string> match(const string &text, const char *pattern) {
    std::smatch found;
    std::regex_search(text, found, std::regex(pattern));
    return {found.begin(), found.end()};
}

// One elementwise launch. Operand 0 is the result, strides are in bytes, and no dimensions means contiguous.
#define JOB                                                    \
    struct Job {                                               \
        char *data[3], functor[16];                            \
        unsigned count, dimensions, sizes[25], strides[25][3]; \
    }
#define TEXT(...) #__VA_ARGS__
#define EXPANDED(...) TEXT(__VA_ARGS__)
JOB;

const char *ELEMENTWISE = EXPANDED(JOB) R"(;
extern "C" __global__ void run(Job job) {
    unsigned i = blockIdx.x * 256 + threadIdx.x, at[] = {i * (int)sizeof(S0), i * (int)sizeof(S1), i * (int)sizeof(S2)};
    if (i >= job.count) return;
    if (job.dimensions) at[0] = at[1] = at[2] = 0;
    for (unsigned d = 0, rest = i; d < job.dimensions; rest /= job.sizes[d++])
        for (int k = 0; k < 3; k++) at[k] += rest % job.sizes[d] * job.strides[d][k];
    M *p = (M *)job.functor, a = INPUTS > 0 ? (M)*(S1 *)(job.data[1] + at[1]) : 0, b = INPUTS > 1 ? (M)*(S2 *)(job.data[2] + at[2]) : 0;
    *(S0 *)(job.data[0] + at[0]) = (S0)(RESULT);
})";

// A functor's name, with its element type T, and what it computes from inputs a and b and its own fields p.
// M is the type of the arithmetic, which is float for the 16-bit floats. A wrapper's first field is empty.
const struct {
    const char *pattern;
    int inputs;
    const char *result, *output = "T";
} FUNCTORS[] = {
    {R"(FillFunctor<([\w: ]+)>)", 0, "*(T *)p"},
    {R"(CUDAFunctor_add<([\w: ]+)>)", 2, "a + p[0] * b"},
    {R"(CUDAFunctorOnSelf_add<([\w: ]+)>)", 1, "a + p[1] * p[0]"},
    {R"(CUDAFunctorOnOther_add<([\w: ]+)>)", 1, "p[0] + p[1] * a"},
    {R"(BinaryFunctor<([\w: ]+),[^<]*MulFunctor)", 2, "a * b"},
    {R"([AB]UnaryFunctor<([\w: ]+),[^<]*MulFunctor)", 1, "a * p[1]"},
    {R"(direct_copy_kernel_cuda.*?\{lambda\(([\w: ]+)\))", 1, "a"},
    {R"(::b?float16tofloat32_copy_kernel_cuda.*?\{lambda\(([\w: ]+)\))", 1, "a", "float"},
    {R"(::float16_copy_kernel_cuda.*?\{lambda\((float)\))", 1, "a", "_Float16"},
    {R"(::bfloat16_copy_kernel_cuda.*?\{lambda\((float)\))", 1, "a", "__bf16"},
    {R"(arange_cuda_out.*>\(\w+, .*()\*\)$)", 0, "p[0] + p[1] * (M)i"},
};

// By PyTorch's number for the type.
string type_name(int number) {
    const char *names[] = {"unsigned char", "signed char", "short", "int",
                           "long",          "_Float16",    "float", "double"};
    return number < 8 ? names[number] : number == 11 ? "bool" : number == 15 ? "__bf16" : "unknown_type";
}

const char *SLEEP =
    R"(extern "C" __global__ void run(long cycles) { for (long start = clock64(); clock64() - start < cycles;); })";

int launch(const string &source, unsigned blocks, unsigned threads, void *argument, hipStream_t stream) {
    static auto &built = *new std::map<std::pair<int, string>, hipFunction_t>;
    int device;
    hipGetDevice(&device);
    hipFunction_t &function = built[{device, source}];
    if (hipModule_t module; !function) {
        if (int status = build(&module, source)) return status;
        hipModuleGetFunction(&function, module, "run");
    }
    return hipModuleLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, &argument, nullptr);
}

int launch_substitute(const string &name, void **arguments, hipStream_t stream) {
    auto has = [&](const char *part) { return name.find(part) != string::npos; };
    if (has("::spin_kernel(")) return launch(SLEEP, 1, 1, arguments[0], stream);
    static auto &parsed = *new std::map<string, std::pair<int, string>>;
    if (!parsed.count(name))
        for (auto &functor : FUNCTORS)
            if (auto found = match(name, functor.pattern); found.size())
                parsed.insert({name, {&functor - FUNCTORS, found[1]}});
    if (!parsed.count(name)) return hipErrorNotSupported;
    auto [row, type] = parsed[name];
    auto &functor = FUNCTORS[row];
    int operands = functor.inputs + 1;
    string stored[] = {functor.output, "T", "T"}, arithmetic = "T";
    Job job{.count = *(unsigned *)arguments[0]};
    char *closure = (char *)arguments[1];

    if (has("::vectorized_elementwise_kernel<") ||
        (has("::unrolled_elementwise_kernel<") && has("TrivialOffset"))) {
        memcpy(job.data, arguments[2], 8 * operands);
        if (has("WithCast")) {
            stored[0] = type_name(*(char *)arguments[6]);
            for (int k = 1; k < operands; k++)
                stored[k] = type_name(((char *)arguments[5])[k - 1]);
        }
    } else if (has("::elementwise_kernel<") && has("gpu_kernel_impl_nocast<")) {
        // The closure has the dimension count, 25 sizes of three words, 25 rows of strides, the addresses,
        // the functor.
        unsigned *words = (unsigned *)closure;
        for (job.dimensions = 0; job.dimensions < words[0]; job.dimensions++) {
            job.sizes[job.dimensions] = words[1 + 3 * job.dimensions];
            memcpy(job.strides[job.dimensions], words + 76 + operands * job.dimensions, 4 * operands);
        }
        closure += (4 * (76 + 25 * operands) + 7) & ~7;
        memcpy(job.data, closure, 8 * operands);
        closure += 8 * operands;
    } else if (has("::elementwise_kernel_with_index<")) {
        // The name gives its type only as the number of a case among PyTorch's types.
        int order[] = {0, 1, 3, 4, 2, 7, 6, 5, 15};
        type = type_name(
            order[stoi(match(name, R"(#(\d)\}::operator\(\)\(\) const::\{lambda\(long\))").at(1)) - 1]);
        if (type != "float" && type != "double" && type[0] != '_') arithmetic = "long";
        job.data[0] = *(char **)arguments[2];
    } else {
        return hipErrorNotSupported;
    }
    memcpy(job.functor, closure, sizeof job.functor);
    type = type == "c10::Half" ? "_Float16" : type == "c10::BFloat16" ? "__bf16" : type;
    string source = "using T = " + type + "; using M = " + (type[0] == '_' ? "float" : arithmetic) + ";\n";
    for (int k = 0; k < 3; k++)
        source += "using S" + std::to_string(k) + " = " + stored[k] + ";\n";
    source +=
        "#define INPUTS " + std::to_string(functor.inputs) + "\n#define RESULT " + functor.result + "\n";
    return launch(source + ELEMENTWISE, (job.count + 255) / 256, 256, &job, stream);
}

// Plays NVRTC. A program's "cubin" is its own text, which the bridge builds when it is loaded.
#include <cstring>
#include <string>

using Program = std::string *;

extern "C" {

int nvrtcVersion(int *major, int *minor) {
    *major = 13;
    *minor = 0;
    return 0;
}

int nvrtcGetNumSupportedArchs(int *count) {
    *count = 1;
    return 0;
}

int nvrtcGetSupportedArchs(int *archs) {
    archs[0] = 90; // as which gfx90a reports itself
    return 0;
}

int nvrtcCreateProgram(Program *program, const char *source) {
    *program = new std::string(source);
    return 0;
}

int nvrtcDestroyProgram(Program *program) {
    delete *program;
    return 0;
}

int nvrtcCompileProgram() {
    return 0;
}

int nvrtcGetProgramLogSize(Program, size_t *size) {
    *size = 0;
    return 0;
}

// A caller may insist that these exist.
#define REFUSE(name) \
    int name() { return 11; }
REFUSE(nvrtcAddNameExpression)
REFUSE(nvrtcGetLoweredName)
REFUSE(nvrtcGetProgramLog)
REFUSE(nvrtcGetPTXSize)
REFUSE(nvrtcGetPTX)

int nvrtcGetCUBINSize(Program program, size_t *size) {
    *size = program->size();
    return 0;
}

int nvrtcGetCUBIN(Program program, char *cubin) {
    memcpy(cubin, program->data(), program->size());
    return 0;
}
}

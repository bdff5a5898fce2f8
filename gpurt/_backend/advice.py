"""What a driver's status usually means, and what a person can do about it."""

_POISONED = "Every later call in this process fails too: mend the kernel and restart."

# CUDA, HIP and MUSA number these alike.
_COMMON = {
    2: "Free memory on the device, or stop other programs that use it.",
    46: "The GPU is busy or barred by its compute mode: stop the program that holds it, or change the mode.",
    200: "The image is damaged, or is not one that this platform loads.",
    209: "The image holds no code for this GPU: build it for properties().arch.",
    700: f"A kernel used a bad address. {_POISONED}",
    701: "The kernel needs more registers or shared memory than such a block can have: use a smaller block.",
    719: f"A kernel crashed. {_POISONED}",
    900: "That is not allowed while a stream is being captured: move it out of the capture.",
    901: "An earlier call broke the capture: capture again without it.",
    904: "Work went to a second stream during the capture: wait for that stream before the capture ends.",
    905: "A captured stream cannot wait for work outside its capture: wait before the capture begins.",
}
_COMMON_AT_START = {
    3: "This process was probably forked from one that had started the driver: use the 'spawn' start method.",
    34: "The library is a link stub: take the toolkit's 'stubs' folder off the library path.",
    35: "The driver is missing or older than the runtime: update the driver.",
    101: "The visibility variable may repeat an entry or name a missing device: correct it.",
    304: "The system refused a call: check access to the GPU's device files, and any sandbox's rules.",
    802: "The system is not ready: start the vendor's fabric or management service.",
    803: "The library and the kernel module differ in version: reboot after a driver upgrade.",
    804: "A compatibility library does not support this GPU: remove it, or update the host's driver.",
    999: "The kernel driver is in a bad state: reload its module, or reboot.",
}
_NVIDIA_AT_START = {
    802: "On an NVSwitch host, Fabric Manager must be running: start nvidia-fabricmanager.",
    803: "The library and the kernel module differ in version: take any 'compat' folder off the "
    "library path, and reboot if the driver was just upgraded.",
    804: "A forward-compatibility library does not support this GPU: remove cuda-compat from the "
    "library path, or update the host's driver.",
    999: "nvidia_uvm is not loaded, or was broken by a suspend: "
    "run 'sudo modprobe -r nvidia_uvm; sudo modprobe nvidia_uvm', or reboot.",
}
_AT_LAUNCH = {
    1: "The block may be too large for this kernel, or shared_memory with the kernel's own static share.",
    719: "The block may exceed the kernel's launch bounds. If not, an earlier kernel crashed: restart.",
}
_LEVEL_ZERO = {
    0x70000001: "The device hung or was reset: see the kernel's log, and restart the program.",
    0x70000003: _COMMON[2],
    0x70000006: "The device needs a reset: reload its kernel module, or reboot.",
    0x70010000: "This user may not open /dev/dri/renderD*: join the group that owns it, usually 'render'.",
    0x70020000: "A part of Intel's runtime is missing: SPIR-V needs the graphics compiler, libigc.",
    0x7800000F: _COMMON[200],
}


def remedy(platform: str, code: int, *, starting: bool = False, launching: bool = False) -> str | None:
    """Advice for a status. A failed start always gets some."""
    table = _LEVEL_ZERO if platform == "xpu" else _COMMON
    if not starting:
        return (_AT_LAUNCH.get(code) if launching else None) or table.get(code)
    if platform != "xpu":
        table = table | _COMMON_AT_START | (_NVIDIA_AT_START if platform == "cuda" else {})
    return table.get(code, "Reinstall or update the GPU driver, and see the kernel's log.")

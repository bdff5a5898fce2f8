// What a PyTorch backend cannot register from Python: a device guard, allocators and generators.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstdlib>

namespace {
using namespace c10;
constexpr auto MUSA = DeviceType::PrivateUse1;
thread_local DeviceIndex current = 0;

// All work is done by the time a call returns, so streams and events have nothing to order.
struct Guard final : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return MUSA; }
  Device getDevice() const override { return {MUSA, current}; }
  Device exchangeDevice(Device device) const override {
    Device previous = getDevice();
    setDevice(device);
    return previous;
  }
  void setDevice(Device device) const override {
    TORCH_CHECK(device.index() < deviceCount(), "MUSA error: invalid device ordinal");
    uncheckedSetDevice(device);
  }
  void uncheckedSetDevice(Device device) const noexcept override {
    if (device.has_index()) current = device.index();
  }
  DeviceIndex deviceCount() const noexcept override { return 2; }
  Stream getStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream getNewStream(Device device, int) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return stream; }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeDevice(const DeviceIndex) const override {}
  void record(void**, const Stream&, const DeviceIndex, const EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Memory final : Allocator {
  DataPtr allocate(size_t size) override {
    void* data = std::malloc(size + 1);
    return {data, data, std::free, Device(MUSA, current)};
  }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }
} memory;

// The CPU's generator under the device's name.
struct Random final : at::CPUGeneratorImpl {
  explicit Random(DeviceIndex index) { device_ = Device(MUSA, index); }
  uint64_t get_offset() const override { return 0; }
  void set_offset(uint64_t) override {}
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  Allocator* getPinnedMemoryAllocator() const override { return GetAllocator(kCPU); }
  at::Generator getNewGenerator(DeviceIndex index) const override { return at::make_generator<Random>(index); }
} hooks;
}  // namespace

extern "C" void install() {
  SetAllocator(MUSA, &memory);
  at::RegisterPrivateUse1HooksInterface(&hooks);
}
extern "C" int get_device() { return current; }
extern "C" void set_device(int index) { current = index; }

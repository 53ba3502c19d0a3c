// Starting the driver, and device queries.
#include <cctype>
#include <cstdio>

#include "core/settings.hpp"
#include "cuda/status.hpp"

namespace fake::cuda {
namespace {

constexpr int kVersion = 13000, kMultiprocessors = 132;
enum Attribute { kMultiprocessorCount = 16, kCapabilityMajor = 75, kCapabilityMinor = 76 };

// 90 for sm_90.
int capability() {
    int digits;
    if (sscanf(machine().arch.c_str(), "sm_%d", &digits) != 1) bad_setting("for CUDA, ARCH is sm_ and a number");
    return digits;
}

int attribute_value(int attribute) {
    switch (attribute) {
        case kMultiprocessorCount: return kMultiprocessors;
        case kCapabilityMajor: return capability() / 10;
        case kCapabilityMinor: return capability() % 10;
        default: reject(Misuse::Value, "the attribute is unknown to the double");
    }
}

}  // namespace

extern "C" {

int cuInit(unsigned flags) {
    return early_call(__func__, [&] {
        require(flags == 0, "flags must be 0");
        inject();
        start_cuda();
        if (machine().visible.empty()) throw Failure{hip::kNoDevice};
    });
}

int cuDriverGetVersion(int* version) {
    return early_call(__func__, [&] {
        inject();
        out(version) = kVersion;
    });
}

int cuDeviceGetCount(int* count) {
    return driver_call(__func__, [&] { hip::hipGetDeviceCount(count); });
}

int cuDeviceGet(int* device, int ordinal) {
    return driver_call(__func__, [&] { hip::hipDeviceGet(device, ordinal); });
}

int cuDeviceGetName(char* name, int length, int device) {
    return driver_call(__func__, [&] { hip::hipDeviceGetName(name, length, device); });
}

int cuDeviceGetPCIBusId(char* id, int length, int device) {
    return driver_call(__func__, [&] {
        hip::hipDeviceGetPCIBusId(id, length, device);
        // Unlike HIP and sysfs, the driver writes hexadecimal in capitals.
        for (; *id; id++) *id = toupper(*id);
    });
}

int cuDeviceGetUuid_v2(char* uuid, int device) {
    return driver_call(__func__, [&] { hip::hipDeviceGetUuid(uuid, device); });
}

int cuDeviceCanAccessPeer(int* can, int device, int peer) {
    return driver_call(__func__, [&] { hip::hipDeviceCanAccessPeer(can, device, peer); });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    return driver_call(__func__, [&] {
        inject();
        card_of(device);
        out(value) = attribute_value(attribute);
    });
}

}  // extern "C"
}  // namespace fake::cuda

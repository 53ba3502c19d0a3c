// Device queries, the current device and peer access.
#include <cstdio>
#include <cstring>

#include "core/memory.hpp"
#include "hip/status.hpp"

namespace fake::hip {
namespace {

constexpr int kVersion = 70253211;
constexpr int kBusIdBytes = 13, kUuidBytes = 16, kNameBytes = 256, kPropertiesBytes = 1472;
// On RDNA, HIP counts half the compute units.
constexpr int kMultiprocessors = 24;

void write_text(char* buffer, int length, const std::string& text) {
    require(buffer && length > 0, "no room for the text");
    snprintf(buffer, length, "%s", text.c_str());
}

void write_uuid(char* uuid, Card card) {
    const std::string text = "dbl-" + machine().bus_ids[card];
    memcpy(&out(uuid), text.data(), std::min<size_t>(text.size(), kUuidBytes));
}

}  // namespace

extern "C" {

int hipRuntimeGetVersion(int* version) {
    return call(__func__, [&] { out(version) = kVersion; });
}

int hipGetDeviceCount(int* count) {
    return call(__func__, [&] {
        if ((out(count) = machine().visible.size()) == 0) throw Failure{kNoDevice};
    });
}

int hipSetDevice(int ordinal) {
    return detailed_call(__func__, [&] {
        choose_card(card_of(ordinal));
        inject();
    });
}

int hipDeviceGet(int* device, int ordinal) {
    return call(__func__, [&] { out(device) = ordinal_of(card_of(ordinal)); });
}

int hipDeviceGetName(char* name, int length, int ordinal) {
    return call(__func__, [&] {
        card_of(ordinal);
        write_text(name, length, machine().name);
    });
}

int hipDeviceGetPCIBusId(char* id, int length, int ordinal) {
    return call(__func__, [&] {
        require(length >= kBusIdBytes, "a bus id needs 13 bytes");
        write_text(id, length, machine().bus_ids[card_of(ordinal)]);
    });
}

int hipDeviceGetUuid(char* uuid, int ordinal) {
    return call(__func__, [&] { write_uuid(uuid, card_of(ordinal)); });
}

int hipDeviceGetAttribute(int* value, int attribute, int ordinal) {
    constexpr int kMultiprocessorCount = 63;
    return call(__func__, [&] {
        card_of(ordinal);
        require(attribute == kMultiprocessorCount, "the attribute is unknown to the double");
        out(value) = kMultiprocessors;
    });
}

int hipGetDevicePropertiesR0600(char* properties, int ordinal) {
    constexpr int kUuidAt = 256, kMemoryAt = 288, kArchAt = 1160;
    return call(__func__, [&] {
        const Card card = card_of(ordinal);
        memset(&out(properties), 0, kPropertiesBytes);
        write_text(properties, kNameBytes, machine().name);
        write_uuid(properties + kUuidAt, card);
        memcpy(properties + kMemoryAt, &machine().memory_bytes, sizeof(size_t));
        write_text(properties + kArchAt, kNameBytes, machine().arch);
    });
}

int hipMemGetInfo(size_t* free, size_t* total) {
    return call(__func__, [&] {
        out(total) = machine().memory_bytes;
        out(free) = free_bytes(current_card());
    });
}

int hipDeviceCanAccessPeer(int* can, int ordinal, int peer) {
    return call(__func__, [&] { out(can) = can_access(card_of(ordinal), card_of(peer)); });
}

int hipDeviceEnablePeerAccess(int ordinal, unsigned flags) {
    return detailed_call(__func__, [&] {
        const Card card = current_card(), peer = card_of(ordinal);
        require(flags == 0, "flags must be 0");
        inject({0, peer});
        if (!can_access(card, peer)) throw Failure{kInvalidDevice};
        if (access_enabled(card, peer)) throw Failure{kPeerAccessAlreadyEnabled};
        set_access(card, peer, true);
    });
}

int hipDeviceDisablePeerAccess(int ordinal) {
    return call(__func__, [&] {
        if (!access_enabled(current_card(), card_of(ordinal))) throw Failure{kPeerAccessNotEnabled};
        set_access(current_card(), card_of(ordinal), false);
    });
}

}  // extern "C"
}  // namespace fake::hip

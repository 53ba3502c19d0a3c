#include "rccl/release.hpp"

#include <strings.h>

#include "core/machine.hpp"
#include "core/settings.hpp"

namespace fake::rccl {
namespace {

constexpr int kAffectedVersion = 22707;

bool read_deadlock() {
    if (is_cuda()) return false;
    const std::string mode = setting("DEADLOCK", is_gfx12() && version_code() == kAffectedVersion ? "1" : "0");
    if (mode == "always") return true;
    const char* protocol = getenv("NCCL_PROTO");
    return number(mode) && (!protocol || strcasecmp(protocol, "LL") == 0);
}

}  // namespace

int version_code() {
    const std::vector<std::string> parts = split(setting("RCCL_VERSION", "2.27.7"), '.');
    if (parts.size() != 3) bad_setting("RCCL_VERSION is not MAJOR.MINOR.PATCH");
    return number(parts[0]) * 10'000 + number(parts[1]) * 100 + number(parts[2]);
}

bool has_deadlock() {
    static const bool answer = read_deadlock();
    return answer;
}

}  // namespace fake::rccl

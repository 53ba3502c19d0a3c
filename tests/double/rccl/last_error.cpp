#include "rccl/last_error.hpp"

#include <atomic>
#include <mutex>

#include "core/objects.hpp"

namespace fake::rccl {
namespace {

// The misspelling is RCCL's.
constexpr char kStandingWarning[] =
    "Missing \"iommu=pt\" from kernel command line which can lead to system instablity or hang!";

std::atomic<const char*> last_warning{""};

}  // namespace

void warn(const char* text) { last_warning = text; }

void warn_at_start() {
    static std::once_flag started;
    std::call_once(started, warn, kStandingWarning);
}

extern "C" const char* ncclGetLastError(Handle) { return last_warning; }

}  // namespace fake::rccl

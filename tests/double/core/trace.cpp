#include "core/trace.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "core/settings.hpp"

namespace fake {

void trace(const char* event, Card card, const char* key, size_t value) {
    static const bool wanted = !setting("TRACE").empty();
    if (!wanted) return;
    static const int file = open(setting("TRACE").c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    // One write for each line keeps the lines of different processes whole.
    char line[128];
    const int length = snprintf(line, sizeof line, "%s card=%d %s=%zu\n", event, card, key, value);
    if (write(file, line, length) != length) bad_setting("cannot write to " + setting("TRACE"));
}

}  // namespace fake

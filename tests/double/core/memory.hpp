// Allocations, and the check of every pointer against them.
#pragma once
#include <memory>

#include "core/objects.hpp"
#include "core/shared_file.hpp"

namespace fake {

enum class Origin { Device, Imported, Pinned, Registered };

// `card` is where the bytes are: for an import, the exporter's card.
struct Allocation : Object {
    Origin origin;
    char* base;
    size_t bytes;
    Card importer = kHost;
    bool exported = false;
    std::unique_ptr<SharedFile> file;  // none for registered memory
    Handle handle;

    // Where `base` lies in the file.
    size_t file_offset() const;
    // Whether the alignment padding after the last byte is untouched. Beyond it, an access faults.
    bool padding_intact() const;
};

// A checked range. Work holds its spans until it has run, so that freeing them early is caught.
struct Span {
    std::shared_ptr<Allocation> allocation;  // none for pageable host memory
    char* data = nullptr;
    size_t bytes = 0;

    Card card() const { return allocation ? allocation->card : kHost; }
};

// On a card, or pinned on the host.
char* allocate(Card card, size_t bytes);
char* import_memory(std::unique_ptr<SharedFile> file, Card owner, size_t bytes);
void register_memory(void* base, size_t bytes);
// The allocation that starts at `base`.
std::shared_ptr<Allocation> allocation_at(const void* base, Origin origin);
void release(const void* base, Origin origin);

// Whether memory that was shared through IPC stays in use until the process ends.
bool exports_leak();
// Counts bytes as in use that no allocation stands for, until they are restored.
void withhold(Card card, size_t bytes);
void restore(Card card, size_t bytes);
size_t free_bytes(Card card);
void trace_free_bytes(Card card);

// A range that is in bounds.
Span locate(const void* pointer, size_t bytes);
// A range that is in bounds, and that the current card's copy engine may touch.
Span reach(const void* pointer, size_t bytes);
// As `reach`, for kernels and fills, which cannot touch pageable memory.
Span reach_mapped(const void* pointer, size_t bytes);
// As `reach_mapped`, for RCCL and hipBLASLt, which take only the current card's memory.
Span reach_own(const void* pointer, size_t bytes);

}  // namespace fake

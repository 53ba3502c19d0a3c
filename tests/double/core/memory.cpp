#include "core/memory.hpp"

#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>

#include "core/hip_statuses.hpp"
#include "core/settings.hpp"
#include "core/trace.hpp"

namespace fake {
namespace {

// Allocations are cut from one inaccessible range that is never reused, so any other address in it is stale or out of
// bounds. Each ends, but for its padding, right before a gap.
constexpr size_t kArenaBytes = size_t(8) << 40;
constexpr size_t kGapBytes = 2 << 20;
constexpr size_t kAlignment = 256;
constexpr char kPadding = 0x5a;

std::mutex memory_mutex;
auto& allocations = *new std::map<const char*, std::shared_ptr<Allocation>>;
auto& withheld_bytes = *new std::map<Card, size_t>;
size_t arena_used = kGapBytes;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
size_t file_bytes(size_t bytes) { return round_up(bytes, getpagesize()); }

char* map_or_abort(char* at, size_t bytes, int protection, int flags, int descriptor) {
    void* mapped = mmap(at, bytes, protection, flags | (at ? MAP_FIXED : 0), descriptor, 0);
    if (mapped != MAP_FAILED) return static_cast<char*>(mapped);
    perror("collbench-double: cannot map memory");
    abort();
}

char* reserve(char* at, size_t bytes) {
    return map_or_abort(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

char* arena() {
    static char* const start = reserve(nullptr, kArenaBytes);
    return start;
}

std::shared_ptr<Allocation> describe_memory(Origin origin, Card card, size_t bytes) {
    auto allocation = std::make_shared<Allocation>();
    allocation->origin = origin;
    allocation->card = card;
    allocation->bytes = bytes;
    return allocation;
}

void list(const std::shared_ptr<Allocation>& allocation) {
    // A separate object stands in the leak list, so that the allocation's use count tells of pending work.
    auto token = std::make_shared<Object>();
    token->card = allocation->card;
    allocation->handle = publish(token, "memory");
    const std::lock_guard lock(memory_mutex);
    allocations[allocation->base] = allocation;
}

void unlist(const Allocation& allocation) {
    retire(allocation.handle);
    const std::lock_guard lock(memory_mutex);
    allocations.erase(allocation.base);
}

void map_into_arena(Allocation& allocation) {
    const std::lock_guard lock(memory_mutex);
    const size_t bytes = file_bytes(allocation.bytes);
    if (arena_used + bytes + kGapBytes > kArenaBytes) throw Failure{hip::kOutOfMemory};
    char* start =
        map_or_abort(arena() + arena_used, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, allocation.file->descriptor());
    arena_used += bytes + kGapBytes;
    allocation.base = start + allocation.file_offset();
}

std::shared_ptr<Allocation> containing(const char* pointer) {
    const std::lock_guard lock(memory_mutex);
    const auto after = allocations.upper_bound(pointer);
    if (after == allocations.begin()) return nullptr;
    const std::shared_ptr<Allocation>& before = std::prev(after)->second;
    return pointer < before->base + before->bytes ? before : nullptr;
}

// An importer holds a shared lock on the file, which the kernel drops if that process dies.
void unmap(const Allocation& allocation) {
    const int descriptor = allocation.file->descriptor();
    if (allocation.origin == Origin::Device && flock(descriptor, LOCK_EX | LOCK_NB) != 0)
        reject(Misuse::Value, "the memory is still imported by another process");
    flock(descriptor, LOCK_UN);
    reserve(allocation.base - allocation.file_offset(), file_bytes(allocation.bytes));
}

}  // namespace

size_t Allocation::file_offset() const { return file_bytes(bytes) - round_up(bytes, kAlignment); }

bool Allocation::padding_intact() const {
    for (size_t at = bytes; file && at < round_up(bytes, kAlignment); at++)
        if (base[at] != kPadding) return false;
    return true;
}

char* allocate(Card card, size_t bytes) {
    if (bytes == 0) return nullptr;
    if (bytes > (card == kHost ? kArenaBytes : free_bytes(card))) throw Failure{hip::kOutOfMemory};
    const auto allocation = describe_memory(card == kHost ? Origin::Pinned : Origin::Device, card, bytes);
    allocation->file = std::make_unique<SharedFile>(file_bytes(bytes));
    map_into_arena(*allocation);
    memset(allocation->base + bytes, kPadding, round_up(bytes, kAlignment) - bytes);
    list(allocation);
    if (card != kHost) trace_free_bytes(card);
    return allocation->base;
}

char* import_memory(std::unique_ptr<SharedFile> file, Card owner, size_t bytes) {
    const auto allocation = describe_memory(Origin::Imported, owner, bytes);
    allocation->importer = current_card();
    allocation->file = std::move(file);
    flock(allocation->file->descriptor(), LOCK_SH);
    map_into_arena(*allocation);
    list(allocation);
    return allocation->base;
}

void register_memory(void* base, size_t bytes) {
    const Span span = locate(base, bytes);
    if (span.allocation) throw Failure{hip::kAlreadyRegistered};
    const auto allocation = describe_memory(Origin::Registered, kHost, bytes);
    allocation->base = span.data;
    list(allocation);
}

std::shared_ptr<Allocation> allocation_at(const void* base, Origin origin) {
    const auto allocation = containing(static_cast<const char*>(base));
    if (!allocation || allocation->base != base)
        reject(Misuse::Value, "stale handle: not the start of a live allocation");
    require(allocation->origin == origin, "the memory is of the wrong kind for this call");
    return allocation;
}

void release(const void* base, Origin origin) {
    const auto allocation = allocation_at(base, origin);
    constexpr long kListAndThisCall = 2;
    require(allocation.use_count() == kListAndThisCall, "unfinished work still uses the memory");
    if (allocation->file) unmap(*allocation);
    unlist(*allocation);
    if (allocation->exported && exports_leak()) withhold(allocation->card, allocation->bytes);
    if (origin == Origin::Device) trace_free_bytes(allocation->card);
}

bool exports_leak() { return !is_cuda() && number(setting("LEAK", "1")); }

void withhold(Card card, size_t bytes) {
    const std::lock_guard lock(memory_mutex);
    withheld_bytes[card] += bytes;
}

void restore(Card card, size_t bytes) {
    const std::lock_guard lock(memory_mutex);
    withheld_bytes[card] -= bytes;
}

size_t free_bytes(Card card) {
    const std::lock_guard lock(memory_mutex);
    size_t total = withheld_bytes[card];
    for (const auto& [base, allocation] : allocations)
        if (allocation->origin == Origin::Device && allocation->card == card) total += allocation->bytes;
    return machine().memory_bytes - total;
}

void trace_free_bytes(Card card) { trace("free", card, "bytes", free_bytes(card)); }

Span locate(const void* pointer, size_t bytes) {
    if (bytes == 0) return {};
    char* data = static_cast<char*>(const_cast<void*>(pointer));
    require(data, "a buffer is null");
    const auto allocation = containing(data);
    if (!allocation && data >= arena() && data < arena() + kArenaBytes)
        reject(Misuse::Address, "stale handle: the pointer is freed, or outside its allocation");
    if (allocation && bytes > size_t(allocation->base + allocation->bytes - data))
        reject(Misuse::Address, "out of bounds: " + std::to_string(bytes) + " bytes at offset " +
                                    std::to_string(data - allocation->base) + " of " +
                                    std::to_string(allocation->bytes));
    return {allocation, data, bytes};
}

Span reach(const void* pointer, size_t bytes) {
    const Span span = locate(pointer, bytes);
    const Card card = current_card();
    if (span.card() == kHost) return span;
    if (span.allocation->origin == Origin::Imported) require_current(span.allocation->importer, "import");
    else if (span.card() != card && !access_enabled(card, span.card()))
        reject(Misuse::PeerAccess, "missing peer access from " + describe(card) + " to " + describe(span.card()));
    return span;
}

Span reach_mapped(const void* pointer, size_t bytes) {
    const Span span = reach(pointer, bytes);
    if (bytes > 0 && !span.allocation) reject(Misuse::Address, "a device cannot reach pageable host memory");
    return span;
}

Span reach_own(const void* pointer, size_t bytes) {
    const Span span = reach_mapped(pointer, bytes);
    if (span.allocation) require_current(span.card(), "buffer");
    return span;
}

}  // namespace fake

#include "kernels/cpu/host_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <new>

#include "kernels/cpu/control_groups.h"

namespace kvscope::cpu {
namespace {

constexpr size_t smallestMapping = size_t{64} << 10;
constexpr std::align_val_t cacheLine{cacheLineBytes};
constexpr size_t kibibyte = 1024;
constexpr size_t unlimited = SIZE_MAX;

size_t roomUnder(size_t limit, size_t used) {
    return limit - std::min(limit, used);
}

struct ControlGroupFiles {
    const char* limit;
    const char* usage;
    const char* statisticPrefix;  // of the lines of memory.stat that count the groups below too
};

constexpr ControlGroupFiles version1{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"};
constexpr ControlGroupFiles version2{"memory.max", "memory.current", ""};

size_t roomInGroup(const std::filesystem::path& folder, const ControlGroupFiles& files) {
    const std::optional<size_t> limit = readNumber(folder / files.limit);
    if (!limit) return unlimited;
    // Cached files count as used, but the kernel drops them before it refuses memory.
    size_t used = readNumber(folder / files.usage).value_or(0);
    for (const char* cached : {"active_file ", "inactive_file "}) {
        const std::string key = std::string(files.statisticPrefix) + cached;
        used = roomUnder(used, readNumber(folder / "memory.stat", key).value_or(0));
    }
    return roomUnder(*limit, used);
}

size_t roomInControlGroups(const std::filesystem::path& root) {
    size_t room = unlimited;
    for (const ControlGroup& group : controlGroupsOf("memory", root)) {
        room = std::min(room, roomInGroup(group.folder, group.isVersion2 ? version2 : version1));
    }
    return room;
}

size_t roomInAddressSpace(const std::filesystem::path& root) {
    rlimit limit{};
    if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return unlimited;
    return roomUnder(limit.rlim_cur, readNumber(root / "proc/self/status", "VmSize:").value_or(0) * kibibyte);
}

}  // namespace

Buffer allocateZeroed(size_t bytes) {
    if (bytes < smallestMapping) {
        auto* memory = static_cast<std::byte*>(operator new(bytes, cacheLine));
        std::fill_n(memory, bytes, std::byte{});
        return {memory, [](std::byte* block) { operator delete(block, cacheLine); }};
    }
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    // Attention jumps from page to page of a cache, and small pages would each miss the TLB. It is only a hint.
    madvise(memory, bytes, MADV_HUGEPAGE);
    return {static_cast<std::byte*>(memory), [bytes](std::byte* block) { munmap(block, bytes); }};
}

size_t availableBytes(const std::filesystem::path& root) {
    const std::optional<size_t> system = readNumber(root / "proc/meminfo", "MemAvailable:");
    return std::min({system ? *system * kibibyte : unlimited, roomInControlGroups(root), roomInAddressSpace(root)});
}

}  // namespace kvscope::cpu

#pragma once

#include <array>

#include "tests/unit/backend_suite/test_formats.h"
#include "tests/unit/backend_suite/test_rows.h"

namespace kvscope::testing {

// K and V of some tokens, each [tokens, heads * headDim].
using SideTables = std::array<Table, sideCount>;

// What a cache can have beyond its format and sizes.
struct CacheOptions {
    bool tokenMajor = false;
    int padding = 0;  // bytes after each tile
    bool headScales = false;
};

// One layer's pages on the host, written and read one value at a time. Bytes never written are all ones, which is NaN
// in every float type.
class ReferenceCache {
public:
    ReferenceCache(const TestFormat& format, int heads, int headDim, int pageTokens, int pages, CacheOptions options,
                   std::mt19937& engine);

    const PageLayout& layout() const { return m_layout; }
    const std::vector<std::byte>& bytes() const { return m_bytes; }

    CacheView view() { return {m_bytes.data(), m_layout, headScales.empty() ? nullptr : headScales.data()}; }
    StoredRow row(int slot, int head) { return view().row(slot, head); }

    // A side with no rows is passed over.
    void store(const SideTables& tokens, std::span<const int32_t> slots);

    enum class Reading : uint8_t {
        Rounded,  // as gather does
        Exact,    // as fused attention would in real arithmetic
    };
    Table read(Side side, std::span<const int32_t> slots, Reading reading);

    static void setCodes(const SideLayout& side, const StoredRow& row, std::span<const uint32_t> codes);

    std::vector<float> headScales;  // [side][head], or empty

private:
    PageLayout m_layout;
    std::vector<std::byte> m_bytes;
};

// A copy of a reference cache in a back end's memory. Page -1 is there too, as one that was never written.
class DeviceCache {
public:
    DeviceCache(Backend& backend, const ReferenceCache& from);

    CacheView view() const { return {m_bytes.data() + m_layout.pageBytes(), m_layout, m_headScales.data()}; }
    std::vector<std::byte> download() const { return m_bytes.download(m_layout.pageBytes(), m_size); }

private:
    PageLayout m_layout;
    size_t m_size;
    DeviceArray<std::byte> m_bytes;
    DeviceArray<float> m_headScales;
};

// K, V and their slots in a back end's memory.
struct DeviceTokens {
    DeviceTokens(Backend& backend, Scalar type, const SideTables& tables, std::span<const int32_t> hostSlots)
        : keys(backend, type, tables[Keys]), values(backend, type, tables[Values]), slots(backend, hostSlots) {}

    TokenRows view() const {
        const auto viewOf = [](const TestRows& side) { return side.view().count > 0 ? side.view() : Rows{}; };
        return {{viewOf(keys), viewOf(values)}, slots.data()};
    }

    TestRows keys;
    TestRows values;
    DeviceArray<int32_t> slots;
};

// The numbers below `count` in a random order.
std::vector<int32_t> shuffledNumbers(int count, std::mt19937& engine);

// Random tokens of many magnitudes, and among them NaNs, infinities, zeros, constants and ties.
SideTables awkwardTokens(int tokens, int width, Scalar type, std::mt19937& engine);

}  // namespace kvscope::testing

#pragma once

#include <array>

#include "engine/format/format.h"
#include "tests/unit/backend_suite/test_rows.h"

namespace kvscope::testing {

// K and V of some tokens, each [tokens, heads * headDim].
using SideTables = std::array<Table, sideCount>;

// One layer's pages on the host, written and read one value at a time. Bytes never written are all ones, which is NaN
// in every float type.
class ReferenceCache {
public:
    ReferenceCache(const PageLayout& layout, int pages);

    const PageLayout& layout() const { return m_layout; }
    const std::vector<std::byte>& bytes() const { return m_bytes; }

    void store(const SideTables& tokens, std::span<const int32_t> slots);
    Table gather(Side side, std::span<const int32_t> slots);

    StoredRow row(int slot, int head) { return CacheView{m_bytes.data(), m_layout}.row(slot, head); }

    // The code of a channel, which must be zero so far.
    static void setCode(const SideLayout& side, const StoredRow& row, int channel, uint32_t code);

private:
    PageLayout m_layout;
    std::vector<std::byte> m_bytes;
};

// A copy of a reference cache in a back end's memory.
class DeviceCache {
public:
    DeviceCache(Backend& backend, const ReferenceCache& from)
        : m_size(from.bytes().size()), m_bytes(backend, from.bytes()), m_layout(from.layout()) {}

    CacheView view() const { return {m_bytes.data(), m_layout}; }
    std::vector<std::byte> download() const { return m_bytes.download(0, m_size); }

private:
    size_t m_size;
    DeviceArray<std::byte> m_bytes;
    PageLayout m_layout;
};

// K, V and their slots in a back end's memory.
struct DeviceTokens {
    DeviceTokens(Backend& backend, Scalar type, const SideTables& tables, std::span<const int32_t> hostSlots)
        : keys(backend, type, tables[Keys]), values(backend, type, tables[Values]), slots(backend, hostSlots) {}

    TokenRows view() const { return {{keys.view(), values.view()}, slots.data()}; }

    TestRows keys;
    TestRows values;
    DeviceArray<int32_t> slots;
};

// The numbers below `count` in a random order.
std::vector<int32_t> shuffledNumbers(int count, std::mt19937& engine);

// Random tokens of many magnitudes, and among them NaNs, infinities, zeros, constants and ties.
SideTables awkwardTokens(int tokens, int width, Scalar type, std::mt19937& engine);

// Every preset, then pairs in which each preset has a turn as K and as V.
std::vector<std::string> formatNames();

// Adds the column "format" and a row for each of formatNames().
void addFormatRows();

// Whether the format's groups divide the head size.
bool fitsHead(const Format& format, int headDim);

}  // namespace kvscope::testing

#include "tests/unit/backend_suite/reference_cache.h"

#include <numeric>

namespace kvscope::testing {
namespace {

constexpr std::byte unwritten{0xff};

PageLayout padded(PageLayout layout, int padding) {
    layout.tileBytes += padding;
    return layout;
}

template <Element E>
void storeHead(const SideLayout& side, const StoredRow& row, std::span<const float> values, float headScale) {
    uint32_t codes[latentHeadDim];
    for (int first = 0, group = 0; first < std::ssize(values); first += side.quantizer.groupSize, ++group) {
        row.setScale(side, group, quantizeGroup<E>(side.quantizer, &values[first], headScale, codes + first));
    }
    ReferenceCache::setCodes(side, row, {codes, values.size()});
}

template <Element E>
void readHead(const SideLayout& side, const StoredRow& row, float headScale, ReferenceCache::Reading reading,
              std::span<double> values) {
    for (int first = 0, group = 0; first < std::ssize(values); first += side.quantizer.groupSize, ++group) {
        const Decoding decoding = row.decoding(side, group, headScale);
        for (int channel = first; channel < first + side.quantizer.groupSize; ++channel) {
            const uint32_t code = row.code<E>(side, channel);
            const double level = levelOf<E>(side.quantizer, code);
            values[channel] = reading == ReferenceCache::Reading::Rounded
                                  ? decode<E>(side.quantizer, code, decoding)
                                  : ((level - decoding.zero) * decoding.scale + decoding.offset) * headScale;
        }
    }
}

// Gives one token one kind of trouble; the kinds past the last leave it alone.
void spoil(std::span<double> token, int kind, std::mt19937& engine) {
    double& any = token[engine() % token.size()];
    switch (kind) {
    case 1:
        any = NAN;
        break;
    case 2:
        any = engine() % 2 == 0 ? INFINITY : -INFINITY;
        break;
    case 3:
        std::ranges::fill(token, 0.0);
        any = -0.0;
        break;
    case 4:
        std::ranges::fill(token, -2.5);
        break;
    case 5:  // both signs have the largest magnitude
        for (double& value : token) value = std::copysign(3.0, value);
        break;
    case 6:  // halves, of which many lie between two codes
        for (double& value : token) value = static_cast<double>(engine() % 33) / 2 - 8;
        break;
    case 7:
        for (double& value : token) value = static_cast<double>(engine() % 255) - 126.5;
        any = 127;
        break;
    case 8:
        std::ranges::fill(token, NAN);
        break;
    case 9:  // an outlier that flushes the rest
        any = 1e7;
        break;
    case 10:  // subnormal in f32
        for (double& value : token) value = std::copysign(1e-39, value) * static_cast<double>(engine() % 4);
        break;
    default:
        break;
    }
}

}  // namespace

ReferenceCache::ReferenceCache(const TestFormat& format, int heads, int headDim, int pageTokens, int pages,
                               CacheOptions options, std::mt19937& engine)
    : headScales(options.headScales ? sideCount * heads : 0),
      m_layout(padded(format.layoutFor(heads, headDim, pageTokens, options.tokenMajor), options.padding)),
      m_bytes(m_layout.pageBytes() * pages, unwritten) {
    for (float& scale : headScales) scale = std::exp2(std::uniform_real_distribution<float>(-4, 2)(engine));
}

void ReferenceCache::setCodes(const SideLayout& side, const StoredRow& row, std::span<const uint32_t> codes) {
    const Element element = side.quantizer.element;
    const int bits = packedBitsOf(element);
    for (int chunk = 0; chunk < side.chunks; ++chunk) std::fill_n(row.chunk(side, chunk), chunkBytes, std::byte{});
    for (int channel = 0; channel < std::ssize(codes); ++channel) {
        auto* words = reinterpret_cast<uint32_t*>(row.chunk(side, channel / channelsPerChunk(element)));
        const int firstBit = firstBitInChunk(element, channel);
        words[firstBit / 32] |= (codes[channel] & ~0U >> (32 - bits)) << firstBit % 32;
        if (!hasTopBits(element)) continue;
        const int place = channel % channelsPerTopBitWord;
        uint32_t& topBits = *row.topBits(side, channel / channelsPerTopBitWord);
        topBits = (place == 0 ? 0 : topBits) | codes[channel] >> bits << place;
    }
}

void ReferenceCache::store(const SideTables& tokens, std::span<const int32_t> slots) {
    for (const Side side : {Keys, Values}) {
        const std::vector<float> values = tokens[side].floats();
        const SideLayout& layout = m_layout.sides[side];
        for (int index = 0; index < tokens[side].rows * m_layout.heads; ++index) {
            const int head = index % m_layout.heads;
            const StoredRow stored = row(slots[index / m_layout.heads], head);
            const auto own = std::span(values).subspan(size_t{1} * index * m_layout.headDim, m_layout.headDim);
            const float headScale = view().headScale(side, head);
            withElement(layout.quantizer.element,
                        [&](auto tag) { storeHead<tag.value>(layout, stored, own, headScale); });
        }
    }
}

Table ReferenceCache::read(Side side, std::span<const int32_t> slots, Reading reading) {
    const SideLayout& layout = m_layout.sides[side];
    Table table(static_cast<int>(slots.size()), m_layout.heads * m_layout.headDim);
    for (int token = 0; token < table.rows; ++token) {
        for (int head = 0; head < m_layout.heads; ++head) {
            const StoredRow stored = row(slots[token], head);
            const std::span own(&table.at(token, head * m_layout.headDim), m_layout.headDim);
            const float headScale = view().headScale(side, head);
            withElement(layout.quantizer.element,
                        [&](auto tag) { readHead<tag.value>(layout, stored, headScale, reading, own); });
        }
    }
    return table;
}

DeviceCache::DeviceCache(Backend& backend, const ReferenceCache& from)
    : m_layout(from.layout()),
      m_size(from.bytes().size()),
      m_bytes(backend, m_layout.pageBytes() + m_size),
      m_headScales(backend, from.headScales) {
    std::vector bytes(m_layout.pageBytes(), unwritten);
    bytes.insert(bytes.end(), from.bytes().begin(), from.bytes().end());
    m_bytes.upload(bytes);
}

std::vector<int32_t> shuffledNumbers(int count, std::mt19937& engine) {
    std::vector<int32_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    std::ranges::shuffle(numbers, engine);
    return numbers;
}

SideTables awkwardTokens(int tokens, int width, Scalar type, std::mt19937& engine) {
    constexpr int kinds = 17;
    SideTables sides{Table::random(tokens, width, type, engine), Table::random(tokens, width, type, engine)};
    for (Table& table : sides) {
        for (int token = 0; token < tokens; ++token) {
            const std::span values(&table.at(token, 0), width);
            const double spread = std::exp2(static_cast<double>(engine() % 40) - 22);
            for (double& value : values) value *= spread;
            spoil(values, token % kinds, engine);
        }
        table.roundTo(type);
    }
    return sides;
}

}  // namespace kvscope::testing

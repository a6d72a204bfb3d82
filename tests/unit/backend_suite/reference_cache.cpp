#include "tests/unit/backend_suite/reference_cache.h"

#include <numeric>

namespace kvscope::testing {
namespace {

template <Element E>
void storeHead(const SideLayout& side, const StoredRow& row, std::span<const float> values) {
    for (int chunk = 0; chunk < side.chunks; ++chunk) {
        std::fill_n(row.chunk(side, chunk), chunkBytes, std::byte{});
        if (E == Element::Int5) *row.fifthBits(side, chunk) = 0;
    }
    const int groupSize = side.quantizer.groupSize;
    for (int first = 0; first < std::ssize(values); first += groupSize) {
        GroupRange range;
        for (const float value : values.subspan(first, groupSize)) range.add(value);
        const GroupScale scale = chooseScale<E>(side.quantizer, range);
        row.setScale(side, first / groupSize, scale);
        for (int channel = first; channel < first + groupSize; ++channel) {
            const uint32_t code = encode<E>(side.quantizer, values[channel], scale.offset, scale.reciprocal());
            ReferenceCache::setCode(side, row, channel, code);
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

ReferenceCache::ReferenceCache(const PageLayout& layout, int pages)
    : m_layout(layout), m_bytes(layout.pageBytes() * pages, std::byte{0xff}) {}

void ReferenceCache::setCode(const SideLayout& side, const StoredRow& row, int channel, uint32_t code) {
    const Element element = side.quantizer.element;
    const int bits = packedBitsOf(element);
    auto* words = reinterpret_cast<uint32_t*>(row.chunk(side, channel / channelsPerChunk(element)));
    const int firstBit = channel % channelsPerChunk(element) * bits;
    words[firstBit / 32] |= (code & ~0U >> (32 - bits)) << firstBit % 32;
    if (element == Element::Int5) *row.fifthBits(side, channel / 32) |= code >> 4 << channel % 32;
}

void ReferenceCache::store(const SideTables& tokens, std::span<const int32_t> slots) {
    for (const Side side : {Keys, Values}) {
        const std::vector<float> values = tokens[side].floats();
        const SideLayout& layout = m_layout.sides[side];
        for (size_t index = 0; index < slots.size() * m_layout.heads; ++index) {
            const StoredRow stored = row(slots[index / m_layout.heads], static_cast<int>(index % m_layout.heads));
            const auto head = std::span(values).subspan(index * m_layout.headDim, m_layout.headDim);
            withElement(layout.quantizer.element, [&](auto tag) { storeHead<tag.value>(layout, stored, head); });
        }
    }
}

Table ReferenceCache::gather(Side side, std::span<const int32_t> slots) {
    const SideLayout& layout = m_layout.sides[side];
    Table table(static_cast<int>(slots.size()), m_layout.heads * m_layout.headDim);
    withElement(layout.quantizer.element, [&](auto tag) {
        for (int token = 0; token < table.rows; ++token) {
            for (int column = 0; column < table.columns; ++column) {
                const StoredRow stored = row(slots[token], column / m_layout.headDim);
                const int channel = column % m_layout.headDim;
                table.at(token, column) =
                    decode<tag.value>(layout.quantizer.rule, stored.code<tag.value>(layout, channel),
                                      stored.scale(layout, channel / layout.quantizer.groupSize));
            }
        }
    });
    return table;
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

std::vector<std::string> formatNames() {
    const std::span<const Preset> all = presets();
    std::vector<std::string> names;
    for (const Preset& preset : all) names.push_back(preset.name);
    for (size_t index = 0; index < all.size(); ++index) {
        names.push_back("k=" + all[index].name + ",v=" + all[(index + all.size() / 2 - 1) % all.size()].name);
    }
    return names;
}

void addFormatRows() {
    QTest::addColumn<QString>("format");
    for (const std::string& name : formatNames()) QTest::newRow(name.c_str()) << QString::fromStdString(name);
}

bool fitsHead(const Format& format, int headDim) {
    return std::ranges::all_of(format.sides,
                               [&](const Quantizer& side) { return headDim % std::max(side.groupSize, 1) == 0; });
}

}  // namespace kvscope::testing

#include "engine/gguf/gguf_metadata.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstring>

#include "engine/support/input_error.h"

namespace kvscope {
namespace {

template <typename Number>
Number unalignedAt(const std::byte* bytes) {
    Number number{};
    std::memcpy(&number, bytes, sizeof number);
    return number;
}

double numberAt(GgufType type, const std::byte* bytes) {
    switch (type) {
    case GgufType::I8:
        return unalignedAt<int8_t>(bytes);
    case GgufType::U16:
        return unalignedAt<uint16_t>(bytes);
    case GgufType::I16:
        return unalignedAt<int16_t>(bytes);
    case GgufType::U32:
        return unalignedAt<uint32_t>(bytes);
    case GgufType::I32:
        return unalignedAt<int32_t>(bytes);
    case GgufType::F32:
        return unalignedAt<float>(bytes);
    case GgufType::U64:
        return static_cast<double>(unalignedAt<uint64_t>(bytes));
    case GgufType::I64:
        return static_cast<double>(unalignedAt<int64_t>(bytes));
    case GgufType::F64:
        return unalignedAt<double>(bytes);
    default:
        return unalignedAt<uint8_t>(bytes);
    }
}

}  // namespace

size_t bytesOf(GgufType type) {
    constexpr auto sizes = std::to_array<size_t>({1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8});
    return sizes.at(std::to_underlying(type));
}

const GgufValue& GgufMetadata::valueOf(std::string_view key) const {
    const auto found = m_values.find(key);
    if (found == m_values.end())
        throw InputError("{} lacks {} in its metadata. Use the GGUF file of a whole language model.", m_source, key);
    return found->second;
}

std::vector<double> GgufMetadata::numbers(std::string_view key) const {
    const GgufValue& value = valueOf(key);
    if (value.type == GgufType::Text) refuse(key, "a number");
    const size_t itemBytes = bytesOf(value.type);
    std::vector<double> all(value.count);
    for (size_t index = 0; index < all.size(); ++index) {
        all[index] = numberAt(value.type, &value.bytes[index * itemBytes]);
        if (!std::isfinite(all[index])) refuse(key, "finite");
    }
    return all;
}

double GgufMetadata::number(std::string_view key, std::optional<double> fallback) const {
    if (!has(key) && fallback) return *fallback;
    const std::vector<double> all = numbers(key);
    if (all.empty() || std::ranges::count(all, all.front()) != std::ssize(all)) refuse(key, "one number");
    return all.front();
}

int GgufMetadata::whole(std::string_view key, std::optional<int> fallback) const {
    if (!has(key) && fallback) return *fallback;
    const double value = number(key);
    if (value < 0 || value > INT_MAX || value != std::floor(value))
        refuse(key, std::format("a whole number from 0 to {}", INT_MAX));
    return static_cast<int>(value);
}

std::vector<std::string_view> GgufMetadata::texts(std::string_view key) const {
    const GgufValue& value = valueOf(key);
    if (value.type != GgufType::Text) refuse(key, "text");
    std::vector<std::string_view> all(value.count);
    const std::byte* next = value.bytes.data();
    for (std::string_view& text : all) {
        text = {reinterpret_cast<const char*>(next + sizeof(uint64_t)), unalignedAt<uint64_t>(next)};
        next += sizeof(uint64_t) + text.size();
    }
    return all;
}

std::string_view GgufMetadata::text(std::string_view key, std::optional<std::string_view> fallback) const {
    if (!has(key) && fallback) return *fallback;
    if (count(key) != 1) refuse(key, "one text");
    return texts(key).front();
}

void GgufMetadata::refuse(std::string_view key, std::string_view expected) const {
    throw InputError("In {}, {} must be {}. Convert the model again, or use another.", m_source, key, expected);
}

}  // namespace kvscope

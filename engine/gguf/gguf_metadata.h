#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvscope {

// By the format's numbers.
enum class GgufType : uint8_t { U8, I8, U16, I16, U32, I32, F32, Bool, Text, List, U64, I64, F64 };

// 0 for a text or a list.
size_t bytesOf(GgufType type);

// One item or a list of them, in bytes whose lengths the header's parser has checked.
struct GgufValue {
    GgufType type = GgufType::U8;  // of the items
    size_t count = 0;
    std::span<const std::byte> bytes;
};

// A GGUF file's settings, as views of its bytes. A reader takes any type of number, and throws an InputError that
// names the key for a value of another kind, or a missing one without a fallback.
class GgufMetadata {
public:
    using Values = std::map<std::string_view, GgufValue>;

    GgufMetadata(Values values, std::string source) : m_values(std::move(values)), m_source(std::move(source)) {}

    const std::string& source() const { return m_source; }
    bool has(std::string_view key) const { return m_values.contains(key); }
    size_t count(std::string_view key) const { return valueOf(key).count; }

    // These three also take a list whose items are all the same.
    double number(std::string_view key, std::optional<double> fallback = {}) const;
    int whole(std::string_view key, std::optional<int> fallback = {}) const;  // not negative
    bool flag(std::string_view key, bool fallback) const { return number(key, fallback) != 0; }
    std::vector<double> numbers(std::string_view key) const;  // all finite

    // Not checked to be UTF-8.
    std::string_view text(std::string_view key, std::optional<std::string_view> fallback = {}) const;
    std::vector<std::string_view> texts(std::string_view key) const;

    // "In FILE, KEY must be `expected`."
    [[noreturn]] void refuse(std::string_view key, std::string_view expected) const;

private:
    const GgufValue& valueOf(std::string_view key) const;

    Values m_values;
    std::string m_source;
};

}  // namespace kvscope

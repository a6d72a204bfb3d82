#include "engine/gguf/gguf_header.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstring>

#include "engine/support/files.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr uint32_t mostDimensions = 4;
constexpr int usualAlignment = 32;
constexpr int smallestAlignment = 8;
constexpr int largestAlignment = 1 << 21;
constexpr size_t largestTensorEnd = size_t{1} << 48;  // which keeps sums of offsets and sizes from overflowing

class HeaderParser {
public:
    HeaderParser(std::span<const std::byte> bytes, const std::filesystem::path& path) : m_bytes(bytes), m_path(path) {}

    GgufHeader parse() {
        checkMagicAndVersion();
        const size_t tensorCount = count(mostGgufTensors, "tensors");
        GgufHeader header{GgufMetadata(values(count(mostGgufKeys, "keys")), m_path.string()), {}};
        for (size_t index = 0; index < tensorCount; ++index) {
            const std::string tensorName(name());
            if (!header.tensors.emplace(tensorName, tensor(tensorName)).second)
                refuse(std::format("it has two tensors named {:.80}", tensorName));
        }
        header.bytes = m_position;
        placeTensors(header);
        return header;
    }

private:
    [[noreturn]] void refuse(std::string_view fault) const {
        throw InputError("{} is not a valid GGUF file: {}. {}", m_path.string(), fault,
                         adviceToReplace(m_path, "Download or convert it again."));
    }

    const std::byte* take(size_t count) {
        if (count > largestGgufHeaderBytes - m_position)
            refuse(std::format("its header passes the limit of {}", formatBytes(largestGgufHeaderBytes)));
        if (count > m_bytes.size() - m_position) throw GgufCutShort(m_path, m_position + count - m_bytes.size());
        return m_bytes.data() + std::exchange(m_position, m_position + count);
    }

    template <typename Number>
    Number number() {
        Number value{};
        std::memcpy(&value, take(sizeof value), sizeof value);
        return value;
    }

    size_t count(size_t limit, std::string_view what) {
        const auto value = number<uint64_t>();
        if (value > limit) refuse(std::format("it declares {} {}, and the limit is {}", value, what, limit));
        return value;
    }

    // Names reach messages as they are.
    std::string_view name() {
        const size_t length = count(longestGgufNameBytes, "bytes for a name");
        const std::string_view text(reinterpret_cast<const char*>(take(length)), length);
        if (text.empty() || !std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; }))
            refuse(std::format("the name before byte {} is empty or not ASCII", m_position));
        return text;
    }

    void checkMagicAndVersion() {
        const std::string_view text(reinterpret_cast<const char*>(m_bytes.data()), m_bytes.size());
        if (text.starts_with("version https://"))
            throw InputError("{} is a Git LFS pointer, not the model. Run `git lfs pull`.", m_path.string());
        if (!ggufMagic.starts_with(text.substr(0, ggufMagic.size()))) refuse("it does not start with \"GGUF\"");
        take(ggufMagic.size());
        const auto version = number<uint32_t>();
        const auto isKnown = [](uint32_t each) { return each == 2 || each == 3; };
        if (isKnown(version)) return;
        if (isKnown(std::byteswap(version)))
            throw InputError("{} is a big-endian GGUF file. Use the little-endian one.", m_path.string());
        throw InputError("{} has GGUF version {}, and KVScope reads versions 2 and 3. Convert the model again.",
                         m_path.string(), version);
    }

    GgufType typeOf(std::string_view key) {
        const auto type = number<uint32_t>();
        if (type > std::to_underlying(GgufType::F64)) refuse(std::format("{:.80} has the unknown type {}", key, type));
        return static_cast<GgufType>(type);
    }

    GgufValue value(std::string_view key) {
        GgufValue result{typeOf(key), 1, {}};
        if (result.type == GgufType::List) {
            result.type = typeOf(key);
            if (result.type == GgufType::List) refuse(std::format("{:.80} is a list of lists", key));
            result.count = count(mostGgufListItems, std::format("items for {:.80}", key));
        }
        const size_t start = m_position;
        take(result.count * bytesOf(result.type));
        for (size_t index = 0; result.type == GgufType::Text && index < result.count; ++index) take(number<uint64_t>());
        result.bytes = m_bytes.subspan(start, m_position - start);
        return result;
    }

    GgufMetadata::Values values(size_t keyCount) {
        GgufMetadata::Values all;
        while (all.size() < keyCount) {
            const std::string_view key = name();
            if (!all.emplace(key, value(key)).second) refuse(std::format("it has the key {:.80} twice", key));
        }
        return all;
    }

    GgufTensor tensor(const std::string& tensorName) {
        const auto require = [&](bool holds, std::string_view fault) {
            if (!holds) refuse(std::format("the tensor {:.80} {}", tensorName, fault));
        };
        GgufTensor result;
        const auto dimensions = number<uint32_t>();
        require(dimensions <= mostDimensions, "has more than 4 dimensions");
        size_t valueCount = 1;
        while (result.shape.size() < dimensions) {
            const auto size = number<uint64_t>();
            require(size > 0 && size <= INT_MAX, "has a dimension of 0, or of 2^31 or more");
            require(size <= largestTensorEnd / valueCount, "has more than 2^48 values");
            valueCount *= size;
            result.shape.insert(result.shape.begin(), static_cast<int64_t>(size));
        }
        if (result.shape.empty()) result.shape = {1};
        result.type = {number<uint32_t>()};
        result.offset = number<uint64_t>();
        require(result.offset <= largestTensorEnd, "starts past byte 2^48");
        if (const int block = result.type.blockValues(); block > 0) {
            require(result.shape.back() % block == 0, "has rows that are not whole blocks");
            result.bytes = valueCount / block * result.type.blockBytes();
        }
        return result;
    }

    void placeTensors(GgufHeader& header) const {
        constexpr std::string_view key = "general.alignment";
        const auto alignment = static_cast<size_t>(header.metadata.whole(key, usualAlignment));
        if (!std::has_single_bit(alignment) || alignment < smallestAlignment || alignment > largestAlignment)
            header.metadata.refuse(key, std::format("a power of 2 from {} to {}", smallestAlignment, largestAlignment));
        std::vector<std::pair<size_t, size_t>> ranges;
        for (auto& [tensorName, each] : header.tensors) {
            if (each.offset % alignment != 0) refuse(std::format("the tensor {:.80} is not aligned", tensorName));
            each.offset += roundUp(header.bytes, alignment);
            ranges.emplace_back(each.offset, each.offset + each.bytes);
        }
        std::ranges::sort(ranges);
        const auto overlap = [](const auto& first, const auto& second) { return first.second > second.first; };
        if (std::ranges::adjacent_find(ranges, overlap) != ranges.end()) refuse("its tensors overlap");
    }

    std::span<const std::byte> m_bytes;
    const std::filesystem::path& m_path;
    size_t m_position = 0;
};

}  // namespace

GgufCutShort::GgufCutShort(const std::filesystem::path& path, size_t missingBytes)
    : InputError("{} is cut short: {} bytes or more are missing. {}", path.string(), missingBytes,
                 adviceToReplace(path, "Download or copy it again.")) {}

GgufHeader readGgufHeader(std::span<const std::byte> start, const std::filesystem::path& path) {
    return HeaderParser(start, path).parse();
}

}  // namespace kvscope

#include "engine/checkpoint/safetensors.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <cstring>
#include <format>
#include <optional>

#include "engine/support/input_error.h"
#include "engine/support/json_file.h"

namespace kvscope {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "Tensors are used as the file stores them");

constexpr size_t lengthBytes = sizeof(uint64_t);
constexpr uint64_t largestHeaderBytes = 100'000'000;  // the format's own limit

struct Dtype {
    std::string_view name;
    int bits = 0;
    std::optional<Scalar> scalar{};
};

constexpr auto dtypes = std::to_array<Dtype>({
    {"F32", 32, Scalar::F32},
    {"F16", 16, Scalar::F16},
    {"BF16", 16, Scalar::Bf16},
    {"F64", 64},
    {"C64", 64},
    {"F8_E4M3", 8},
    {"F8_E5M2", 8},
    {"F8_E8M0", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F4", 4},
    {"BOOL", 8},
    {"I8", 8},
    {"U8", 8},
    {"I16", 16},
    {"U16", 16},
    {"I32", 32},
    {"U32", 32},
    {"I64", 64},
    {"U64", 64},
});

const Dtype* findDtype(std::string_view name) {
    const auto* found = std::ranges::find(dtypes, name, &Dtype::name);
    return found == dtypes.end() ? nullptr : found;
}

[[noreturn]] void refuseDamaged(const fs::path& path, std::string_view fault) {
    throw InputError("{} is not a valid safetensors file: {}. {}", path.string(), fault,
                     adviceToReplace(path, "Download or save it again."));
}

[[noreturn]] void refuseCut(const fs::path& path, uint64_t missingBytes) {
    throw InputError("{} is cut short: {} bytes or more are missing. {}", path.string(), missingBytes,
                     adviceToReplace(path, "Download or copy it again."));
}

std::string_view headerOf(std::span<const std::byte> bytes, const fs::path& path) {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    // A Git LFS pointer has no length before it, and parseJson knows one when it sees it.
    if (text.starts_with("version https://")) return text;
    if (text.size() < lengthBytes) refuseCut(path, lengthBytes - text.size());
    uint64_t length = 0;
    std::memcpy(&length, text.data(), lengthBytes);
    if (length == 0 || length > largestHeaderBytes)
        refuseDamaged(path, "it does not start with the length of a header");
    if (length > text.size() - lengthBytes) refuseCut(path, length + lengthBytes - text.size());
    return text.substr(lengthBytes, length);
}

std::optional<std::vector<int64_t>> sizesOf(const Json& entry, const char* key) {
    const auto list = entry.find(key);
    const auto isSize = [](const Json& item) { return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX; };
    if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), isSize)) return {};
    return list->get<std::vector<int64_t>>();
}

// -1 if it overflows.
int64_t productOf(std::span<const int64_t> factors, int64_t product = 1) {
    for (const int64_t factor : factors) {
        if (__builtin_mul_overflow(product, factor, &product)) return -1;
    }
    return product;
}

StoredTensor readEntry(const std::string& name, const Json& entry, std::span<const std::byte> data,
                       const fs::path& path) {
    const auto refuse = [&](std::string_view fault) { refuseDamaged(path, std::format("{:.200} {}", name, fault)); };
    const auto type = entry.find("dtype");
    const Dtype* dtype = type != entry.end() && type->is_string() ? findDtype(type->get<std::string>()) : nullptr;
    if (dtype == nullptr) refuse("has no known dtype");
    const auto shape = sizesOf(entry, "shape");
    if (!shape) refuse("has no shape of whole numbers");
    const auto offsets = sizesOf(entry, "data_offsets").value_or(std::vector<int64_t>());
    if (offsets.size() != 2 || offsets[0] > offsets[1]) refuse("has no start and end in data_offsets");

    const int64_t bits = productOf(*shape, dtype->bits);
    const int64_t size = offsets[1] - offsets[0];
    if (bits % CHAR_BIT != 0 || bits / CHAR_BIT != size) {
        refuse(std::format("has {} bytes, which does not fit its shape and dtype", size));
    }
    if (offsets[1] > std::ssize(data)) refuseCut(path, offsets[1] - std::ssize(data));
    return {std::string(dtype->name), *shape, data.subspan(offsets[0], size)};
}

// The format gives each byte after the header to exactly one tensor.
void requireCovered(const std::map<std::string, StoredTensor>& tensors, std::span<const std::byte> data,
                    const fs::path& path) {
    std::vector<std::pair<const std::byte*, size_t>> ranges;
    ranges.reserve(tensors.size() + 1);
    for (const auto& [name, tensor] : tensors) ranges.emplace_back(tensor.bytes.data(), tensor.bytes.size());
    ranges.emplace_back(data.data() + data.size(), 0);
    std::ranges::sort(ranges);
    const std::byte* next = data.data();
    for (const auto& [start, size] : ranges) {
        if (start < next) refuseDamaged(path, "its tensors overlap");
        if (start > next) refuseDamaged(path, std::format("{} bytes belong to no tensor", start - next));
        next += size;
    }
}

}  // namespace

SafetensorsFile::SafetensorsFile(const fs::path& path) : m_path(path), m_file(path) {
    const std::string_view text = headerOf(m_file.bytes(), path);
    const Json header = parseJson(text, path.string());
    if (!header.is_object()) refuseDamaged(path, "its header is not a JSON object");
    const auto data = m_file.bytes().subspan(lengthBytes + text.size());
    for (const auto& [name, entry] : header.items()) {
        if (name != "__metadata__") m_tensors.emplace(name, readEntry(name, entry, data, path));
    }
    requireCovered(m_tensors, data, path);
}

HostTensor SafetensorsFile::floats(const std::string& name) {
    const auto found = m_tensors.find(name);
    if (found == m_tensors.end()) {
        throw InputError("{} has no tensor named '{}'. Check that it is the right file.", m_path.string(), name);
    }
    const StoredTensor& tensor = found->second;
    const std::optional<Scalar> type = findDtype(tensor.dtype)->scalar;
    if (!type) {
        throw InputError("The tensor {} in {} has the type {}. Use a file with F32, F16 or BF16 values.", name,
                         m_path.string(), tensor.dtype);
    }
    const bool hasRows = tensor.shape.size() > 1;
    const int64_t rows = hasRows ? tensor.shape.front() : 1;
    const int64_t columns = productOf(std::span(tensor.shape).subspan(hasRows ? 1 : 0));
    if (rows > INT_MAX || columns > INT_MAX || columns < 0) {
        throw InputError("The tensor {} in {} has more than the limit of {} rows or columns. Use a smaller one.", name,
                         m_path.string(), INT_MAX);
    }
    return {alignedBytes(name), *type, static_cast<int>(rows), static_cast<int>(columns)};
}

const std::byte* SafetensorsFile::alignedBytes(const std::string& name) {
    const StoredTensor& tensor = m_tensors.at(name);
    const int alignment = divideUp(findDtype(tensor.dtype)->bits, CHAR_BIT);
    if (reinterpret_cast<uintptr_t>(tensor.bytes.data()) % alignment == 0) return tensor.bytes.data();
    return m_alignedCopies.try_emplace(name, tensor.bytes.begin(), tensor.bytes.end()).first->second.data();
}

void writeSafetensors(const fs::path& path, const std::map<std::string, StoredTensor>& tensors) {
    Json header = Json::object();
    size_t dataBytes = 0;
    for (const auto& [name, tensor] : tensors) {
        const size_t end = dataBytes + tensor.bytes.size();
        header[name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {dataBytes, end}}};
        dataBytes = end;
    }
    std::string text = header.dump();
    text.append((lengthBytes - text.size() % lengthBytes) % lengthBytes, ' ');  // aligns the data
    const uint64_t length = text.size();

    writeFile(path, [&](OutputFile& file) {
        file.write(std::string(reinterpret_cast<const char*>(&length), lengthBytes) + text);
        for (const auto& [name, tensor] : tensors) {
            file.write({reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()});
        }
    });
}

}  // namespace kvscope

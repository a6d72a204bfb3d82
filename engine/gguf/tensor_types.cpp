#include "engine/gguf/tensor_types.h"

#include <array>
#include <vector>

#include "engine/support/wording.h"
#include "kernels/ggml_blocks.h"

namespace kvscope {
namespace {

// By number. ggml has withdrawn those without a name.
constexpr auto tensorTypeNames = std::to_array<std::string_view>(
    {"F32",   "F16",    "Q4_0",  "Q4_1", "",     "",        "Q5_0",   "Q5_1",    "Q8_0",  "Q8_1",   "Q2_K",
     "Q3_K",  "Q4_K",   "Q5_K",  "Q6_K", "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S",
     "IQ2_S", "IQ4_XS", "I8",    "I16",  "I32",  "I64",     "F64",    "IQ1_M",   "BF16",  "",       "",
     "",      "TQ1_0",  "TQ2_0", "",     "",     "",        "MXFP4",  "NVFP4",   "Q1_0",  "Q2_0"});

GgmlBlock blockOfType(const GgufTensorType& type) {
    if (const std::optional<Scalar> scalar = type.scalar()) return {1, bytesOf(*scalar)};
    return type.number < tensorTypeNames.size() ? ggmlBlockOf(static_cast<GgmlType>(type.number)) : GgmlBlock{};
}

}  // namespace

std::string GgufTensorType::name() const {
    const bool isNamed = number < tensorTypeNames.size() && !tensorTypeNames[number].empty();
    return isNamed ? std::string(tensorTypeNames[number]) : std::format("number {}", number);
}

std::optional<Scalar> GgufTensorType::scalar() const {
    constexpr uint32_t bf16Number = 30;
    if (number <= 1) return number == 0 ? Scalar::F32 : Scalar::F16;
    return number == bf16Number ? std::optional(Scalar::Bf16) : std::nullopt;
}

int GgufTensorType::blockValues() const {
    return blockOfType(*this).values;
}

int GgufTensorType::blockBytes() const {
    return blockOfType(*this).bytes;
}

std::string decodableTensorTypes() {
    std::vector<std::string> names;
    for (GgufTensorType type; type.number < tensorTypeNames.size(); ++type.number) {
        if (type.blockValues() > 0) names.push_back(type.name());
    }
    return joined(names, ", ");
}

}  // namespace kvscope

#include "engine/checkpoint/tensor_shelf.h"

#include <format>

#include "engine/checkpoint/weight_files.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr std::string_view matchAdvice = "Use the config and the weights of one model.";

}  // namespace

TensorShelf::TensorShelf(const std::filesystem::path& folder)
    : m_folder(folder.string()), m_files(openWeightFiles(folder)) {
    for (SafetensorsFile& file : m_files) {
        for (const auto& [name, tensor] : file.tensors()) {
            const auto [earlier, isNew] = m_unused.emplace(name, Entry{name, &tensor, &file});
            if (isNew) continue;
            throw InputError("The tensor {:.200} is in both {} and {}. Get the checkpoint again.", name,
                             earlier->second.file->path().string(), file.path().string());
        }
    }
}

TensorShelf::Entry TensorShelf::take(const std::string& name) {
    const auto entry = m_unused.extract(name);
    if (!entry.empty()) return m_taken.emplace_back(std::move(entry.mapped()));
    throw InputError("The weights in {} lack the tensor {}, which config.json calls for. {}", m_folder, name,
                     matchAdvice);
}

void TensorShelf::discard(std::string_view prefix) {
    std::erase_if(m_unused, [&](const auto& entry) { return entry.first.starts_with(prefix); });
}

void TensorShelf::requireShape(const Entry& entry, const std::vector<int64_t>& shape) {
    if (entry.tensor->shape == shape) return;
    refuse(entry, std::format("has the shape [{:.200}], but config.json calls for [{}]",
                              joined(entry.tensor->shape, ", "), joined(shape, ", ")));
}

void TensorShelf::refuse(const Entry& entry, std::string_view fault) {
    throw InputError("The tensor {:.200} in {} {}. {}", entry.name, entry.file->path().string(), fault, matchAdvice);
}

}  // namespace kvscope

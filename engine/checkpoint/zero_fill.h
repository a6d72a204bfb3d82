#pragma once

#include <span>
#include <string>

#include "engine/checkpoint/tensor_shelf.h"

namespace kvscope {

// A download that sets its file's size first and then breaks off leaves a valid file with zeros for weights. Throws
// InputError for zeros that no model can have, and returns a warning for those that a pruned one may; else nothing.
std::string checkForZeroFill(std::span<const TensorShelf::Entry> tensors, bool normsMayBeZero);
std::string checkForZeroFill(const std::string& name, const StoredTensor& tensor, bool ofVocabulary,
                             const std::filesystem::path& file);

}  // namespace kvscope

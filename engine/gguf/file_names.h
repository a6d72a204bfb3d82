#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What the names of GGUF files tell.
namespace kvscope {

constexpr int mostGgufParts = 1024;

bool hasGgufEnding(std::string_view name);

// The files of the model that this one belongs to: itself, or all of NAME-00001-of-0000N.gguf in order. Throws
// InputError for too many.
std::vector<std::string> ggufPartsOf(const std::string& file);

// One file for each language model among these, sorted. With a `tag` such as Q4_K_M, only those whose names end in it.
std::vector<std::string> ggufModelsAmong(std::span<const std::string> files, std::string_view tag = {});

// Relative to the folder. Hub repositories keep split models in subfolders, one level down.
std::vector<std::string> ggufFilesIn(const std::filesystem::path& folder, bool withSubfolders);

}  // namespace kvscope

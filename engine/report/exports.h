#pragma once

#include <filesystem>

#include "engine/report/verdict.h"

// Reports to send to others. None holds an access token or a home path, or the user's text unless it is asked for.
namespace kvscope {

enum class ExportKind : uint8_t { Html, Json, Csv, Markdown };

struct ExportOptions {
    VerdictCriteria criteria{};
    std::string command{};  // that repeats the run; see repeatCommandOf()
    bool withText = false;  // HTML and Markdown then quote the worst positions and the replies
};

// By the file's extension. Throws InputError.
ExportKind exportKindOf(const std::filesystem::path& path);

// The file's contents. The run must have started.
std::string exportRun(const RunResults& results, ExportKind kind, const ExportOptions& options);

}  // namespace kvscope

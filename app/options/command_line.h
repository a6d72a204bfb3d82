#pragma once

#include "engine/records/input_requests.h"

namespace kvscope {

// As one word of a POSIX shell.
std::string shellQuoted(std::string_view word);
// The same for a path, which must not pass for an option, and whose "~/" the shell is to expand.
std::string pathArgument(const std::string& path);

// "kvscope-cli compare ...", for a POSIX shell. It names the model and the formats, and what else is not the default.
std::string commandLineOf(const CompareRequest& request);
std::string commandLineOf(const InspectRequest& request);

}  // namespace kvscope

#pragma once

#include <string>

namespace kvscope::cuda {

// A kernel's name with its template arguments, but without this project's namespaces, its result or its parameters.
std::string shortName(const std::string& mangled);

}  // namespace kvscope::cuda

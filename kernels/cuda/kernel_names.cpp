#include "kernels/cuda/kernel_names.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string_view>

namespace kvscope::cuda {

std::string shortName(const std::string& mangled) {
    if (!mangled.starts_with("_Z")) return mangled;
    const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(mangled.c_str(), nullptr, nullptr, nullptr),
                                                       std::free);
    if (!plain) return mangled;
    std::string name = plain.get();
    for (const std::string_view noise : {"(anonymous namespace)::", "kvscope::cuda::", "kvscope::"}) {
        for (size_t at = name.find(noise); at != std::string::npos; at = name.find(noise)) name.erase(at, noise.size());
    }
    if (constexpr std::string_view result = "void "; name.starts_with(result)) name.erase(0, result.size());
    int depth = 0;
    for (size_t at = 0; at < name.size(); ++at) {
        if (name[at] == '(' && depth == 0) return name.substr(0, at);
        depth += static_cast<int>(name[at] == '<') - static_cast<int>(name[at] == '>');
    }
    return name;
}

}  // namespace kvscope::cuda

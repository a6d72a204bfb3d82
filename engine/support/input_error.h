#pragma once

#include <format>
#include <stdexcept>
#include <utility>

namespace kvscope {

// A fault in what the user gave. The message names the cause and the way out; the CLI exits with status 2.
class InputError : public std::runtime_error {
public:
    template <typename... Arguments>
    explicit InputError(std::format_string<Arguments...> message, Arguments&&... arguments)
        : std::runtime_error(std::format(message, std::forward<Arguments>(arguments)...)) {}
};

}  // namespace kvscope

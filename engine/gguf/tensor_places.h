#pragma once

#include "engine/gguf/gguf_header.h"

namespace kvscope {

// Where a GGUF file keeps what a Hugging Face checkpoint keeps under one name, and what llama.cpp's converter did to
// it.
struct TensorPlace {
    enum class Change : uint8_t {
        None,
        NegatedPower,    // it is -exp(x)
        FirstOfGroups,   // its rows are the first half of each group of the stored rows
        SecondOfGroups,  // and these the second half
    };

    std::string name;
    Change change = Change::None;
    int groups = 1;   // of its stored rows
    int expert = -1;  // of a tensor that stacks them
};

// None if the file has no such tensor. Throws InputError.
std::optional<TensorPlace> placeOf(const GgufHeader& header, std::string_view name);

}  // namespace kvscope

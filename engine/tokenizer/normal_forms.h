#pragma once

#include <string>
#include <string_view>

namespace kvscope::tokenizer {

struct NormalForm {
    bool compatible;  // the K of NFKC and NFKD
    bool composed;
};

std::string toNormalForm(std::string_view text, NormalForm form);

// Each character on its own: a final sigma is not told apart.
std::string toLowerCase(std::string_view text);

}  // namespace kvscope::tokenizer

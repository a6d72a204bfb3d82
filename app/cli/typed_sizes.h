#pragma once

#include <cstdint>
#include <string_view>

// Amounts as people type them. Both throw InputError in the option's name.
namespace kvscope {

// "80GB", "1.5 TiB", "2,996 MB", "24g", "4096 bytes" or "0". Units are powers of 1,024, as on a card's label.
int64_t readBytes(std::string_view option, std::string_view typed);

// "0.9" or "90%"
double readShare(std::string_view option, std::string_view typed);

}  // namespace kvscope

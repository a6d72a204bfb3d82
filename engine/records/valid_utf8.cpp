#include "engine/records/valid_utf8.h"

#include <algorithm>

#include "engine/support/json_file.h"

namespace kvscope {

std::string validUtf8(std::string_view text) {
    if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return std::string(text);
    using nlohmann::json;
    return parseJson(json(text).dump(-1, ' ', false, json::error_handler_t::replace), "Text").get<std::string>();
}

}  // namespace kvscope

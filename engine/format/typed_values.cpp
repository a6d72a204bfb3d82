#include "engine/format/typed_values.h"

#include <charconv>

#include "engine/support/input_error.h"

namespace kvscope {
namespace {

template <typename Number>
bool readsWithin(std::string_view text, Number least, Number most, Number& value) {
    const char* const last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, value);
    return error == std::errc{} && end == last && value >= least && value <= most;
}

}  // namespace

bool readFlag(std::string_view text) {
    if (text == "on" || text == "true" || text == "yes" || text == "1") return true;
    if (text == "off" || text == "false" || text == "no" || text == "0") return false;
    throw InputError("on or off");
}

long long readWhole(std::string_view text, long long least, long long most) {
    long long value = 0;
    if (!readsWithin(text, least, most, value)) throw InputError("a whole number from {} to {}", least, most);
    return value;
}

double readNumber(std::string_view text, double least, double most) {
    double value = 0;
    if (!readsWithin(text, least, most, value)) throw InputError("a number from {:g} to {:g}", least, most);
    return value;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
        parts.push_back(text.substr(0, end));
        text.remove_prefix(end + 1);
    }
    parts.push_back(text);
    return parts;
}

}  // namespace kvscope

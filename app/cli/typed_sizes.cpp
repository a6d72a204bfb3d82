#include "app/cli/typed_sizes.h"

#include <charconv>
#include <cmath>
#include <string>

#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

struct Amount {
    double number = NAN;
    std::string unit;
};

// Only a comma before exactly three digits is dropped; any other may be a decimal one, and ends the number.
Amount amountOf(std::string_view typed) {
    std::string text = lowerCase(typed);
    std::erase(text, ' ');
    for (size_t comma = text.find(','); comma != std::string::npos && !text.starts_with('0'); comma = text.find(',')) {
        if (std::min(text.find_first_not_of("0123456789", comma + 1), text.size()) != comma + 4) break;
        text.erase(comma, 1);
    }
    Amount amount;
    amount.unit = std::from_chars(text.data(), text.data() + text.size(), amount.number).ptr;
    return amount;
}

// "8B" is more likely a count of parameters than of bytes, so B alone is no unit.
double bytesIn(const std::string& unit) {
    if (unit == "bytes") return 1;
    double bytes = 1;
    for (const std::string prefix : {"k", "m", "g", "t"}) {
        bytes *= 1024;
        if (unit == prefix || unit == prefix + "b" || unit == prefix + "ib") return bytes;
    }
    return NAN;
}

}  // namespace

int64_t readBytes(std::string_view option, std::string_view typed) {
    constexpr double mostBytes = 0x1p50;
    const auto [number, unit] = amountOf(typed);
    const double bytes = number == 0 && unit.empty() ? 0 : number * bytesIn(unit);
    if (bytes >= 0 && bytes <= mostBytes) return std::llround(bytes);
    throw InputError("{} is '{}', but it must be a size of up to 1024 TB with its unit, as in 80GB, 1.5GiB or 2996MB.",
                     option, typed);
}

double readShare(std::string_view option, std::string_view typed) {
    const auto [number, unit] = amountOf(typed);
    const double share = unit == "%" ? number / 100 : number;
    if ((unit.empty() || unit == "%") && share > 0 && share <= 1) return share;
    throw InputError("{} is '{}', but it must be a share above 0 and up to 1, as in 0.9 or 90%.", option, typed);
}

}  // namespace kvscope

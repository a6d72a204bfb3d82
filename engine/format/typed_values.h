#pragma once

#include <string_view>
#include <vector>

// The values in a typed format. Each reader throws InputError with what the value must be, such as "on or off".
namespace kvscope {

bool readFlag(std::string_view text);
long long readWhole(std::string_view text, long long least, long long most);
double readNumber(std::string_view text, double least, double most);

std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace kvscope

#pragma once

#include <map>

#include "engine/format/axis_table.h"

// From a typed format to its settings, and from those to a Format. All throw InputError.
namespace kvscope {

struct Setting {
    std::string value;
    std::string typed;  // the term as the user wrote it; empty if it came from a preset
};

// Sorted as the axes are set. An axis that is not per target has Target::K.
using Settings = std::map<std::pair<const Axis*, Target>, Setting>;

// In lower case, and without spaces.
std::string plainSpelling(std::string_view typed);

Settings readSettings(std::string_view typed);

// Adds a setting of something that `whole`'s parts share. A typed one outranks a preset's; others must agree.
void share(Settings& settings, const Settings::value_type& added, std::string_view whole);

Format formatOf(std::string_view name, Settings settings);

}  // namespace kvscope

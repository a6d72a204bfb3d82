#pragma once

#include "engine/format/format.h"

// A plan is a JSON file: {"format": "q4_0", "layers": {"0,-1": "bf16"}}, or with "layers" a list of one format each.
namespace kvscope {

// Throws InputError.
Format readPlan(const std::string& path);

// The text of a plan that gives every layer this format.
std::string planOf(std::string_view typed);

}  // namespace kvscope

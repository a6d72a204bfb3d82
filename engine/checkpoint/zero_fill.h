#pragma once

#include <string>
#include <vector>

#include "engine/checkpoint/safetensors.h"

namespace kvscope {

// A download that sets its file's size first and then breaks off leaves a valid file with zeros for weights. Throws
// InputError for zeros that no model can have, and returns a warning for those that a pruned one may; else nothing.
std::string checkForZeroFill(const std::vector<SafetensorsFile>& files);

}  // namespace kvscope

#pragma once

#include <CLI/App.hpp>

#include "engine/records/compare_request.h"

// The options that the window and the command line share.
namespace kvscope {

void addCompareOptions(CLI::App& command, CompareRequest& request);

CLI::Option* addModelOption(CLI::App& command, std::string& model);
CLI::Option* addFormatOption(CLI::App& command, std::vector<std::string>& formats);
void addReferenceOption(CLI::App& command, std::string& reference);
void addDeviceOptions(CLI::App& command, DeviceRequest& request);

// Accepts whole numbers in the range, and says so for anything else.
CLI::Validator wholeNumber(int least, int most);

}  // namespace kvscope

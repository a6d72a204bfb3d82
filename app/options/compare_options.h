#pragma once

#include <CLI/App.hpp>
#include <filesystem>

#include "engine/records/compare_request.h"
#include "engine/records/input_requests.h"

// The options that the window and the command line share.
namespace kvscope {

void addCompareOptions(CLI::App& command, CompareRequest& request);

CLI::Option* addModelOption(CLI::App& command, std::string& model);
CLI::Option* addFormatOption(CLI::App& command, std::vector<std::string>& formats);
// The schemes are for crossedWithWeights.
void addWeightsOption(CLI::App& command, std::vector<std::string>& schemes);
void addReferenceOption(CLI::App& command, std::string& reference);
// --device and --threads, which change no figure.
void addPlaceOptions(CLI::App& command, DeviceRequest& request);
// Those, --compute and --page-size.
void addDeviceOptions(CLI::App& command, DeviceRequest& request);
CLI::Option* addJsonOption(CLI::App& command, std::string& path);
void addTraceOption(CLI::App& command, std::string& path);

// An unset shell variable must not pass for an option that was left out. Call it once all options and commands are
// added.
void refuseEmptyValues(CLI::App& app);

// The model, and those of the formats that are plan files: what a command reads, for requireOutputs.
std::vector<std::filesystem::path> inputsOf(const std::string& model, const std::vector<std::string>& formats);
std::vector<std::filesystem::path> inputsOf(const CompareRequest& request);
std::vector<std::filesystem::path> inputsOf(const InspectRequest& request);

// Accepts whole numbers in the range, and says so for anything else.
CLI::Validator wholeNumber(int least, int most);

}  // namespace kvscope

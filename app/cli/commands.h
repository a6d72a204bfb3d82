#pragma once

#include <string>

#include "app/options/exit_status.h"
#include "engine/records/compare_request.h"

// The commands, once their options are parsed. An empty path asks for no file.
namespace kvscope {

ExitStatus runCompare(const CompareRequest& request, const std::string& runPath, const std::string& jsonPath,
                      const std::string& tracePath);
void runTokenize(const std::string& model, const std::string& textPath);

// Serves the window: reads a request from stdin and writes its records to stdout, until stdin closes.
ExitStatus runWorker();

}  // namespace kvscope

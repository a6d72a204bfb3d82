#pragma once

#include "engine/catalog/hub_name.h"
#include "engine/checkpoint/model_description.h"
#include "engine/hub/hub_repository.h"

namespace kvscope {

// From the headers alone, if the files are not in the cache.
ModelDescription describeHubGguf(HubRepository& hub, const HubName& name);

// Brings the GGUF model that the name means into the cache, all parts of it, and gives its path. If it `mustRun`, a
// model that KVScope does not run is refused once its header is here. Throws as ModelSource does.
std::filesystem::path fetchGguf(HubRepository& hub, const HubName& name, bool mustRun);

// "A, B, C", or the first few of many.
std::string someOf(const std::vector<std::string>& files);

}  // namespace kvscope

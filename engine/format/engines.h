#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the serving engines offer, from resources/presets.json.
namespace kvscope {

std::vector<std::string> engineNames();

// The engine's own spelling of a typed name. Throws InputError with the nearest one.
std::string findEngine(std::string_view typed);

// Its presets of today, without those that are another's alias or that another's flags select as well.
std::vector<std::string> formatsOfEngine(std::string_view engine);

struct Deployment {
    std::string engine;
    std::string flags;
    std::vector<std::string> notes;  // sentences that belong beside the flags
};

// How an engine is asked for the format. None for a plain format, a plan, added axes, a mix that the engine cannot be
// given, and a name that this version does not know.
std::optional<Deployment> deploymentOf(std::string_view format);

}  // namespace kvscope

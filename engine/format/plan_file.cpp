#include "engine/format/plan_file.h"

#include <format>

#include "engine/format/format_parser.h"
#include "engine/support/files.h"
#include "engine/support/input_error.h"
#include "engine/support/json_file.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

using Json = nlohmann::json;

constexpr size_t largestPlanBytes = size_t{1} << 20;
constexpr size_t mostPlanLines = 4096;
constexpr std::string_view example = R"(Write it as in {"format": "q4_0", "layers": {"0,-1": "bf16"}}.)";

std::string formatIn(const Json& value, std::string_view place) {
    if (!value.is_string()) throw InputError("{} is not a format in quotes. {}", place, example);
    return value.get<std::string>();
}

LayerList layersIn(std::string key) {
    std::erase(key, ' ');
    try {
        return LayerList::read(key);
    } catch (const InputError& expected) {
        throw InputError("\"layers\" has the key '{:.80}', but it must be {}.", key, expected.what());
    }
}

void requireKnownFields(const Json& plan) {
    const std::vector<std::string> fields{"format", "layers", "about"};
    if (!plan.is_object() || !(plan.contains("format") || plan.contains("layers"))) {
        throw InputError("It has neither \"format\" nor \"layers\". {}", example);
    }
    for (const auto& [key, value] : plan.items()) {
        if (std::ranges::count(fields, key) > 0) continue;
        throw InputError("There is no field '{:.80}'. Did you mean '{}'?", key, nearestName(key.substr(0, 80), fields));
    }
}

// What all layers share goes into `common`. A line names its layers outright, so a preset skips none of them.
PlannedLayers readLine(const std::string& key, const std::string& name, Settings& common, const std::string& path) {
    const Settings own = readSettings(name);
    for (const auto& entry : own) {
        const Scope scope = entry.first.first->scope;
        if (scope == Scope::Cache) share(common, entry, path);
        if (scope != Scope::Choice || entry.second.typed.empty()) continue;
        throw InputError("\"layers\" names its own layers, so move +{} to \"format\".", entry.second.typed);
    }
    return {name, layersIn(key), formatOf(name, own).usual};
}

Format formatOfPlan(const Json& plan, const std::string& path) {
    requireKnownFields(plan);
    const std::string usual = formatIn(plan.value("format", Json("model")), "\"format\"");
    const Json layers = plan.value("layers", Json::object());
    if (!layers.is_structured() || layers.size() > mostPlanLines) {
        throw InputError("\"layers\" must be an object or a list, of up to {} formats. {}", mostPlanLines, example);
    }
    Settings common = readSettings(usual);
    std::vector<PlannedLayers> planned;
    for (const auto& [key, value] : layers.items()) {
        planned.push_back(readLine(key, formatIn(value, std::format("Layer {:.80}", key)), common, path));
    }
    Format format = formatOf(usual, common);
    format.name = path;
    format.planned = std::move(planned);
    if (layers.is_array()) format.layerCount = static_cast<int>(layers.size());
    return format;
}

}  // namespace

Format readPlan(const std::string& path) {
    const Json plan = parseJson(readTextFile(path, largestPlanBytes), path);
    try {
        return formatOfPlan(plan, path);
    } catch (const InputError& error) {
        throw InputError("In the plan {}: {}", path, error.what());
    }
}

std::string planOf(std::string_view typed) {
    return Json{{"format", typed}, {"layers", Json::object()}}.dump(2) + "\n";
}

}  // namespace kvscope

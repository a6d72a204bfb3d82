#include "engine/format/format_parser.h"

#include <algorithm>
#include <set>

#include "engine/format/format_rules.h"
#include "engine/format/typed_values.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr size_t longestFormat = 4096;

using Targets = std::span<const Target>;
constexpr Targets keysOnly = std::span(allTargets).first(1);
constexpr Targets valuesOnly = std::span(allTargets).subspan(1, 1);
constexpr Targets bothSides = std::span(allTargets).first(sideCount);

const Axis& findAxis(std::string_view typed) {
    std::string name(typed);
    std::ranges::replace(name, '-', '_');
    if (name == "center") name = "centre";
    const auto found = std::ranges::find(axes(), name, &Axis::name);
    if (found != axes().end()) return *found;
    std::vector<std::string> names;
    for (const Axis& axis : axes()) names.emplace_back(axis.name);
    throw InputError("There is no axis '{}'. Did you mean '{}'? 'kvscope-cli formats --axes' lists them all.", name,
                     nearestName(name, names));
}

// "[k.|v.|q.]axis[=value]"
void addTerm(Settings& settings, std::string_view term, Targets targets, bool isTyped) {
    const size_t equals = term.find('=');
    std::string_view name = term.substr(0, equals);
    const auto* const prefixed = std::ranges::find_if(
        allTargets, [&](Target target) { return name.starts_with(std::string{letterOf(target), '.'}); });
    if (prefixed != allTargets.end()) {
        name.remove_prefix(2);
        targets = {prefixed, 1};
    }
    const Axis& axis = findAxis(name);
    if (prefixed != allTargets.end() && axis.scope != Scope::Tensor) {
        if (!isPerTarget(axis.scope))
            throw InputError("K and V share '{0}', so write +{0}, not +{1}.", axis.name, term);
        if (*prefixed == Target::Q) {
            throw InputError("Q is not cached, and is rotated as K is, so it has no '{}'. Leave out +{}.", name, term);
        }
    }
    const Setting setting{std::string(equals == std::string_view::npos ? "on" : term.substr(equals + 1)),
                          std::string(isTyped ? term : "")};
    for (const Target target : isPerTarget(axis.scope) ? targets : keysOnly) settings[{&axis, target}] = setting;
}

// No axis starts with a digit, so the plus in 1e+05 parts nothing.
std::vector<std::string_view> termsOf(std::string_view chain) {
    std::vector<std::string_view> terms;
    for (const std::string_view part : split(chain, '+')) {
        if (!terms.empty() && terms.back().ends_with('e') && part.find_first_of("0123456789") == 0) {
            terms.back() = {terms.back().begin(), part.end()};
        } else {
            terms.push_back(part);
        }
    }
    return terms;
}

// "NAME+term+term", of which a half of a mix keeps the one side. Q goes with K.
Settings readChain(std::string_view chain, Targets sides, bool isTyped) {  // NOLINT(misc-no-recursion): a preset's base
    const std::vector<std::string_view> terms = termsOf(chain);
    const Axis& element = axes().front();
    const std::vector<std::string_view> elements = split(element.value.help, '|');
    const bool isElement = std::ranges::count(elements, terms.front()) > 0;
    if (terms.front() != "fp8" && std::ranges::contains(split(weightTypeNames, '|'), terms.front())) {
        throw InputError(
            "{0} is a type of weights, not of the cache. Write bf16+weights={0}, or give compare --weights {0}.",
            terms.front());
    }
    Settings settings;
    if (isElement) {
        for (const Target side : sides) settings[{&element, side}] = {std::string(terms.front()), ""};
    } else {
        settings = readChain(findPreset(terms.front(), elements).axes, bothSides, false);
        std::erase_if(settings, [&](const auto& entry) {
            const auto [axis, target] = entry.first;
            return isPerTarget(axis->scope) && std::ranges::count(sides, target == Target::Q ? Target::K : target) == 0;
        });
    }
    for (const std::string_view term : std::span(terms).subspan(1)) {
        if (term.empty()) throw InputError("'{}' has a + with no axis after it. Name one, or leave the + out.", chain);
        addTerm(settings, term, sides, isTyped);
    }
    return settings;
}

Settings readMix(std::string_view text, std::string_view typed) {
    const size_t comma = std::min(text.find(",v="), text.find(",k="));
    std::string_view keys = text.substr(0, comma);
    std::string_view values = comma == std::string_view::npos ? "" : text.substr(comma + 1);
    const bool hasMore = values.find(",k=") != std::string_view::npos || values.find(",v=") != std::string_view::npos;
    if (keys.starts_with("v=")) keys.swap(values);
    if (!keys.starts_with("k=") || !values.starts_with("v=") || hasMore) {
        throw InputError(
            "Cannot read the format '{}'. Add axes as in 'q4_0+sinks=4', set K and V apart as in 'k=q8_0,v=q4_0', and "
            "give each format its own --format.",
            typed);
    }
    Settings settings = readChain(keys.substr(2), keysOnly, true);
    for (const auto& entry : readChain(values.substr(2), valuesOnly, true)) share(settings, entry, typed);
    return settings;
}

Format applied(std::string_view name, const Settings& settings) {
    Format format;
    format.name = name;
    if (settings.contains({&axes().front(), Target::Q})) format.usual.queries.emplace();
    for (const auto& [key, setting] : settings) {
        const auto [axis, target] = key;
        if (target == Target::Q && !format.usual.queries) continue;
        try {
            axis->value.set({format, target}, setting.value);
        } catch (const InputError& expected) {
            throw InputError("In the format '{}', {} is '{}', but it must be {}.", name, axis->name, setting.value,
                             expected.what());
        }
    }
    return format;
}

// Axes are set in the table's order, so a preset's later one would undo a typed one.
void dropRivals(Settings& settings, std::string_view name) {
    for (const auto& [key, setting] : Settings(settings)) {
        const auto [axis, target] = key;
        if (setting.typed.empty() || axis->value.rival == nullptr) continue;
        const std::string rivalName(axis->value.rival(setting.value));
        const auto rival = rivalName.empty() ? settings.end() : settings.find({&findAxis(rivalName), target});
        if (rival == settings.end()) continue;
        if (!rival->second.typed.empty()) {
            throw InputError("In the format '{}', +{} would overwrite +{}. Leave one of them out.", name,
                             rival->second.typed, setting.typed);
        }
        settings.erase(rival);
    }
}

// A preset's settings give way to the user's silently, but a typed term must have an effect somewhere.
void dropIdle(Settings& settings, Format& format) {
    const auto isIdle = [&](const Settings::value_type& entry) {
        const auto [axis, target] = entry.first;
        return (target == Target::Q && !format.usual.queries) || !axis->appliesAt({format, target});
    };
    std::set<std::string> working;
    for (const auto& entry : settings) {
        if (!isIdle(entry)) working.insert(entry.second.typed);
    }
    for (const auto& [key, setting] : settings) {
        if (setting.typed.empty() || working.contains(setting.typed)) continue;
        const bool lacksQueries = key.second == Target::Q && !format.usual.queries;
        throw InputError("In the format '{}', +{} would have no effect: it needs {}. Change that, or leave it out.",
                         format.name, setting.typed,
                         lacksQueries ? "q.element, and a raw_q other than all" : key.first->condition.text);
    }
    std::erase_if(settings, isIdle);
}

void keepNormalLevelsOnlyForNorms(SideFormat& side) {
    if (side.quantizer.rule < ScaleRule::Norm) side.normalLevels.reset();
}

}  // namespace

std::string plainSpelling(std::string_view typed) {
    std::string text = lowerCase(typed);
    std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
    return text;
}

Settings readSettings(std::string_view typed) {
    if (typed.size() > longestFormat) {
        throw InputError("The format '{:.40}...' is longer than the limit of {} characters. Shorten it.", typed,
                         longestFormat);
    }
    const std::string text = plainSpelling(typed);
    if (text.find(".json") != std::string::npos) {
        throw InputError("'{}' uses a plan as a part of a format, but a plan stands alone. Edit the file instead.",
                         typed);
    }
    const bool isMix = text.substr(0, text.find('+')).find_first_of("=,") != std::string::npos ||
                       text.find(",k=") != std::string::npos || text.find(",v=") != std::string::npos;
    return isMix ? readMix(text, typed) : readChain(text, bothSides, true);
}

void share(Settings& settings, const Settings::value_type& added, std::string_view whole) {
    Setting& held = settings.insert(added).first->second;
    const Setting& other = added.second;
    if (held.typed.empty() != other.typed.empty()) {
        if (held.typed.empty()) held = other;
    } else if (held.value != other.value) {
        throw InputError(
            "The parts of '{0}' disagree on {1}, which they share: {2} against {3}. Choose with one +{1}={2}.", whole,
            added.first.first->name, held.value, other.value);
    }
}

Format formatOf(std::string_view name, Settings settings) {
    dropRivals(settings, name);
    Format format = applied(name, settings);
    // Dropping a setting can take the ground from under another.
    for (size_t count = 0; count != settings.size(); format = applied(name, settings)) {
        count = settings.size();
        dropIdle(settings, format);
    }
    for (SideFormat& side : format.usual.sides) keepNormalLevelsOnlyForNorms(side);
    if (format.usual.queries) {
        keepNormalLevelsOnlyForNorms(*format.usual.queries);
    } else {
        format.usual.promptQueriesQuantized = true;
    }
    requireSound(format.usual, name);
    return format;
}

}  // namespace kvscope

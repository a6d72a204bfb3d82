#pragma once

#include <functional>
#include <span>

#include "engine/format/format.h"

// The axes as they are typed. This one table drives the parser, its errors and the help.
namespace kvscope {

// K and V are numbered as a Side is.
enum class Target : uint8_t { K, V, Q };
inline constexpr std::array allTargets{Target::K, Target::V, Target::Q};

constexpr char letterOf(Target target) {
    return "kvq"[static_cast<int>(target)];
}

enum class Scope : uint8_t {
    Tensor,  // K, V and Q each have their own
    Side,    // K and V each have their own
    Layer,
    Cache,
    Choice,  // of layers, or of all their weights
};

constexpr bool isPerTarget(Scope scope) {
    return scope == Scope::Tensor || scope == Scope::Side;
}

// Where an axis is set or read. Target::Q needs format.usual.queries.
struct AxisSite {
    Format& format;
    Target target = Target::K;

    SideFormat& side() const;
};

// What an axis needs of the others to have any effect.
struct Condition {
    std::string_view text;  // completes "It needs ..."
    bool (*holds)(const AxisSite&) = nullptr;
};

struct AxisValue {
    std::string help;  // what can be typed
    // Throws InputError with what the value must be. It may set the defaults of later axes.
    std::function<void(const AxisSite&, std::string_view)> set;
    std::function<std::string(const AxisSite&)> get;  // none for a shorthand of another axis
    // The later axis that would overwrite what this value sets, if any.
    std::string_view (*rival)(std::string_view value) = nullptr;
};

struct Axis {
    std::string_view name;
    Scope scope;
    AxisValue value;
    std::string_view about;
    Condition condition{};

    bool appliesAt(const AxisSite& place) const { return condition.holds == nullptr || condition.holds(place); }
};

// In the order in which they are set.
std::span<const Axis> axes();

// An axis of a format: one value, or for one that isPerTarget, those of K, V and Q. Empty where it has no effect.
struct AxisReading {
    const Axis* axis = nullptr;
    std::vector<std::string> values;
};

// Of the usual layer; axes that have no effect anywhere are left out.
std::vector<AxisReading> readAxes(Format format);

}  // namespace kvscope

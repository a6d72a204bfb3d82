#pragma once

#include <algorithm>
#include <format>

#include "engine/format/axis_table.h"
#include "engine/format/typed_values.h"

// How the value of each kind of axis is read and written.
namespace kvscope::axis_values {

template <typename Owner>
Owner& ownerAt(const AxisSite& place) {
    if constexpr (std::is_same_v<Owner, Format>) return place.format;
    if constexpr (std::is_same_v<Owner, WeightScheme>) return place.format.weights;
    if constexpr (std::is_same_v<Owner, Paging>) return place.format.paging;
    if constexpr (std::is_same_v<Owner, LayerFormat>) return place.format.usual;
    if constexpr (std::is_same_v<Owner, SideFormat>) return place.side();
    if constexpr (std::is_same_v<Owner, Quantizer>) return place.side().quantizer;
    if constexpr (std::is_same_v<Owner, HeadScale>) return place.side().headScale;
    if constexpr (std::is_same_v<Owner, Timing>) return place.side().timing;
    if constexpr (std::is_same_v<Owner, Hadamard>) return place.side().hadamard;
}

constexpr int mostTokens = 1 << 24;
constexpr double largestNumber = 1e38;
constexpr double smallestNumber = 1e-37;

// The names of an enum's values, in order and between bars.
size_t readChoice(std::string_view text, std::string_view names);

template <typename Owner>
AxisValue flag(bool Owner::* member) {
    return {"on|off",
            [=](const AxisSite& place, std::string_view text) { ownerAt<Owner>(place).*member = readFlag(text); },
            [=](const AxisSite& place) { return std::string(ownerAt<Owner>(place).*member ? "on" : "off"); }};
}

template <typename Owner>
AxisValue whole(int Owner::* member, int least, int most) {
    return {"N",
            [=](const AxisSite& place, std::string_view text) {
                ownerAt<Owner>(place).*member = static_cast<int>(readWhole(text, least, most));
            },
            [=](const AxisSite& place) { return std::to_string(ownerAt<Owner>(place).*member); }};
}

template <typename Owner>
AxisValue number(float Owner::* member, double least) {
    return {"X",
            [=](const AxisSite& place, std::string_view text) {
                ownerAt<Owner>(place).*member = static_cast<float>(readNumber(text, least, largestNumber));
            },
            [=](const AxisSite& place) { return std::format("{}", ownerAt<Owner>(place).*member); }};
}

template <typename Owner, typename Enum>
AxisValue choice(Enum Owner::* member, std::string_view names) {
    return {std::string(names),
            [=](const AxisSite& place, std::string_view text) {
                ownerAt<Owner>(place).*member = static_cast<Enum>(readChoice(text, names));
            },
            [=](const AxisSite& place) {
                return std::string(split(names, '|')[static_cast<size_t>(ownerAt<Owner>(place).*member)]);
            }};
}

// The value, and then the defaults that follow from it.
AxisValue withDefaults(AxisValue value, void (*setDefaults)(SideFormat&));
// A type, or "model", which counts as bf16 until the model is known.
AxisValue orModel(const AxisValue& type, bool SideFormat::* ofModel);

AxisValue element();
AxisValue levels();
AxisValue groupSize();
AxisValue headScale();
AxisValue rotation();
AxisValue signs();
AxisValue signSeed();
AxisValue rawQueries();
AxisValue pageTokens();
AxisValue skippedLayers();

}  // namespace kvscope::axis_values

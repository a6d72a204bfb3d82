#include "engine/checkpoint/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr double fullTurn = 2 * std::numbers::pi;
constexpr double defaultTheta = 10000;
constexpr double smallestFactor = 1e-3;
constexpr double largestFactor = 1e6;

constexpr auto knownKeys =
    std::to_array<std::string_view>({"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings",
                                     "low_freq_factor", "high_freq_factor", "attention_factor", "beta_fast",
                                     "beta_slow", "mscale", "mscale_all_dim", "truncate", "finetuned"});

double readTheta(const ConfigFields& fields, double fallback) {
    return fields.number("rope_theta", 2, 1e30, fallback);
}

double readFactor(const ConfigFields& fields, const char* key, std::optional<double> fallback = {}) {
    return fields.number(key, smallestFactor, largestFactor, fallback);
}

// Every scaling moves each frequency some way towards itself divided by the factor.
void slowDown(float& frequency, double factor, double share) {
    frequency = static_cast<float>(std::lerp(double{frequency}, frequency / factor, std::clamp(share, 0.0, 1.0)));
}

// Slows the pairs that turn less than `low` times in the original context, and keeps those above `high`.
void scaleLlama3(Rope& rope, const ConfigFields& scaling, int originalPositions) {
    const double factor = readFactor(scaling, "factor");
    const double low = readFactor(scaling, "low_freq_factor");
    const double high = readFactor(scaling, "high_freq_factor");
    if (high < low) scaling.refuseValue("high_freq_factor", "at least low_freq_factor");
    for (float& frequency : rope.inverseFrequencies) {
        const double turns = originalPositions * double{frequency} / fullTurn;
        slowDown(frequency, factor, turns <= low ? 1 : (high - turns) / (high - low));
    }
}

double yarnAmplitude(const ConfigFields& scaling, double factor) {
    const auto gain = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
    const double above = scaling.number("mscale", 0, largestFactor, 0);
    const double below = scaling.number("mscale_all_dim", 0, largestFactor, 0);
    return readFactor(scaling, "attention_factor", above > 0 && below > 0 ? gain(above) / gain(below) : gain(1));
}

// Like Llama 3's, but the ramp between the two limits is linear in the pair's index.
void scaleYarn(Rope& rope, const ConfigFields& scaling, int originalPositions, double factor, double theta) {
    const auto pairs = static_cast<double>(rope.inverseFrequencies.size());
    const double fastTurns = readFactor(scaling, "beta_fast", 32);
    const double slowTurns = readFactor(scaling, "beta_slow", 1);
    if (fastTurns < slowTurns) scaling.refuseValue("beta_fast", "at least beta_slow");
    const auto pairThatTurns = [&](double turns) {
        return pairs * std::log(originalPositions / (turns * fullTurn)) / std::log(theta);
    };
    double first = pairThatTurns(fastTurns);
    double last = pairThatTurns(slowTurns);
    if (scaling.flag("truncate", true)) {
        first = std::floor(first);
        last = std::ceil(last);
    }
    first = std::max(first, 0.0);
    last = std::min(last, 2 * pairs - 1);
    const double width = last == first ? 0.001 : last - first;
    for (int pair = 0; float& frequency : rope.inverseFrequencies)
        slowDown(frequency, factor, (pair++ - first) / width);
    rope.amplitude = static_cast<float>(yarnAmplitude(scaling, factor));
}

void refuseUnknownKeys(const ConfigFields& scaling) {
    for (const std::string& key : scaling.keys()) {
        const bool rotatesAll = key == "partial_rotary_factor" && scaling.equals(key, "1");
        if (!rotatesAll && std::ranges::count(knownKeys, key) == 0) {
            scaling.refuseOption(key, "Use a model without this option.");
        }
    }
}

}  // namespace

ScaledRope readRope(const ConfigFields& config, int headDim, int positions) {
    const ConfigFields older = config.object("rope_scaling");
    const ConfigFields newer = config.object("rope_parameters");
    const ConfigFields& scaling = older.keys().empty() ? newer : older;
    const double theta = readTheta(scaling, readTheta(config, defaultTheta));
    // Given both, transformers drops rope_parameters and with it the base, which is rarely what was meant.
    if (readTheta(newer, theta) != theta) {
        config.refuseValue("rope_scaling", "moved into rope_parameters, as the two give different rope_theta");
    }

    ScaledRope scaled{.rope = {}, .positions = positions};
    for (int channel = 0; channel < headDim; channel += 2) {
        const float exponent = static_cast<float>(channel) / static_cast<float>(headDim);
        scaled.rope.inverseFrequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
    }

    const char* const originalKey = "original_max_position_embeddings";
    const int original = (config.has(originalKey) ? config : scaling).whole(originalKey, 1, mostPositions, positions);
    const char* const typeKey = scaling.has("rope_type") ? "rope_type" : "type";
    const std::string type = lowerCase(scaling.text(typeKey, "default"));
    if (type == "linear") {
        const double factor = readFactor(scaling, "factor");
        for (float& frequency : scaled.rope.inverseFrequencies) slowDown(frequency, factor, 1);
    } else if (type == "llama3") {
        scaleLlama3(scaled.rope, scaling, original);
    } else if (type == "yarn") {
        const double factor = readFactor(scaling, "factor", static_cast<double>(positions) / original);
        scaleYarn(scaled.rope, scaling, original, factor, theta);
        scaled.positions = static_cast<int>(std::clamp<double>(original * factor, positions, mostPositions));
    } else if (type != "default") {
        scaling.refuseOption(typeKey, "Use a model with default, linear, llama3 or yarn RoPE.");
    }
    refuseUnknownKeys(scaling);
    return scaled;
}

}  // namespace kvscope

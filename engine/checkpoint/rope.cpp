#include "engine/checkpoint/rope.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <numbers>

#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr double fullTurn = 2 * std::numbers::pi;
constexpr double defaultTheta = 10000;
constexpr double largestTheta = 1e30;
constexpr double smallestFactor = 1e-3;
constexpr double largestFactor = 1e6;

constexpr const char* shareKey = "partial_rotary_factor";
constexpr auto knownKeys =
    std::to_array<std::string_view>({"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings",
                                     "low_freq_factor", "high_freq_factor", "attention_factor", "beta_fast",
                                     "beta_slow", "mscale", "mscale_all_dim", "truncate", "finetuned"});

double readTheta(const ConfigFields& fields, double fallback) {
    return fields.number("rope_theta", 2, largestTheta, fallback);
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

double yarnGain(double factor, double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.0));
}

double yarnAmplitude(const ConfigFields& scaling, double factor) {
    const auto gain = [&](double weight) { return yarnGain(factor, weight); };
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

void refuseUnknownKeys(const ConfigFields& scaling, bool readsShare) {
    for (const std::string& key : scaling.keys()) {
        // A text's three positions of multimodal RoPE are equal, so how the pairs are dealt to them changes nothing.
        const bool isHarmless = key == shareKey ? readsShare || scaling.equals(key, "1")
                                                : readsShare && (key == "mrope_section" || key == "mrope_interleaved");
        if (!isHarmless && !std::ranges::contains(knownKeys, key)) {
            scaling.refuseOption(key, "Use a model without this option.");
        }
    }
}

// So many channels, rounded down, which must make whole pairs.
int channelsThatTurn(const ConfigFields& fields, int headDim) {
    const auto channels = static_cast<int>(headDim * fields.number(shareKey, 0, 1, 1));
    if (channels == 0 || channels % 2 != 0)
        fields.refuseValue(shareKey, std::format("such that an even number of a head's {} channels turn", headDim));
    return channels;
}

ScaledRope scaleRope(const ConfigFields& config, const ConfigFields& scaling, double theta, bool isPartial, int headDim,
                     int positions) {
    const int channels = isPartial ? channelsThatTurn(scaling.has(shareKey) ? scaling : config, headDim) : headDim;
    ScaledRope scaled{.rope = {}, .positions = positions};
    for (int channel = 0; channel < channels; channel += 2) {
        const float exponent = static_cast<float>(channel) / static_cast<float>(channels);
        scaled.rope.inverseFrequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
    }

    const char* const originalKey = "original_max_position_embeddings";
    const int original = (config.has(originalKey) ? config : scaling).whole(originalKey, 1, mostPositions, positions);
    const char* const typeKey = scaling.has("rope_type") ? "rope_type" : "type";
    const std::string type = lowerCase(scaling.text(typeKey, "default"));
    const bool isProportional = type == "proportional" && !isPartial;
    if (type == "linear") {
        const double factor = readFactor(scaling, "factor");
        for (float& frequency : scaled.rope.inverseFrequencies) slowDown(frequency, factor, 1);
    } else if (isProportional) {
        const double factor = readFactor(scaling, "factor", 1);
        const auto turning = static_cast<int>(headDim * scaling.number(shareKey, 0, 1, 1) / 2);
        for (int pair = 0; float& frequency : scaled.rope.inverseFrequencies)
            frequency = pair++ < turning ? static_cast<float>(frequency / factor) : 0;
    } else if (type == "llama3") {
        scaleLlama3(scaled.rope, scaling, original);
    } else if (type == "yarn") {
        const double factor = readFactor(scaling, "factor", static_cast<double>(positions) / original);
        scaleYarn(scaled.rope, scaling, original, factor, theta);
        scaled.positions = static_cast<int>(std::clamp<double>(original * factor, positions, mostPositions));
    } else if (type != "default") {
        scaling.refuseOption(typeKey, "Use a model with default, linear, llama3 or yarn RoPE.");
    }
    refuseUnknownKeys(scaling, isPartial || isProportional);
    return scaled;
}

}  // namespace

ScaledRope readRope(const ConfigFields& config, bool isPartial, int headDim, int positions) {
    const ConfigFields older = config.object("rope_scaling");
    const ConfigFields newer = config.object("rope_parameters");
    const ConfigFields& scaling = older.keys().empty() ? newer : older;
    const double theta = readTheta(scaling, readTheta(config, defaultTheta));
    // Given both, transformers drops rope_parameters and with it the base, which is rarely what was meant.
    if (readTheta(newer, theta) != theta) {
        config.refuseValue("rope_scaling", "moved into rope_parameters, as the two give different rope_theta");
    }
    return scaleRope(config, scaling, theta, isPartial, headDim, positions);
}

double latentScoreGain(const ConfigFields& config) {
    const ConfigFields scaling =
        config.object(config.object("rope_scaling").keys().empty() ? "rope_parameters" : "rope_scaling");
    const double weight = scaling.number("mscale_all_dim", 0, largestFactor, 0);
    if (weight == 0 || scaling.text("rope_type", scaling.text("type", "default")) == "default") return 1;
    return std::pow(yarnGain(readFactor(scaling, "factor"), weight), 2);
}

ScaledRope readRopeOfLayerType(const ConfigFields& config, bool slides, int headDim, int positions) {
    const ConfigFields byType = config.object("rope_parameters");
    for (const std::string& key : byType.keys()) {
        if (key != "sliding_attention" && key != "full_attention")
            config.refuseValue("rope_parameters", "an object of sliding_attention and full_attention");
    }
    const ConfigFields newer = byType.object(slides ? "sliding_attention" : "full_attention");
    const ConfigFields older = config.object("rope_scaling");
    const ConfigFields& scaling = slides || older.keys().empty() ? newer : older;
    const double usual = config.number(slides ? "rope_local_base_freq" : "rope_theta", 2, largestTheta, defaultTheta);
    return scaleRope(config, scaling, readTheta(scaling, readTheta(newer, usual)), false, headDim, positions);
}

}  // namespace kvscope

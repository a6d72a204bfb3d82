#include "engine/report/tuning_tables.h"

#include <algorithm>
#include <format>
#include <ranges>

#include "engine/format/layer_list.h"
#include "engine/records/lane_wording.h"
#include "engine/support/wording.h"

namespace kvscope {
namespace {

constexpr size_t mostLayersInTerminal = 5;
// By TunedChoice::Role.
constexpr std::array roleLabels{"plan", "best uniform", "budget"};
constexpr std::array roleKeys{"plan", "best_uniform", "budget"};

std::string natsText(double kl) {
    return metrics::klMean.format(kl);
}

std::string spanText(const MeasuredKl& kl) {
    return std::isnan(kl.low) ? "-" : std::format("{} to {}", natsText(kl.low), natsText(kl.high));
}

std::string wholePercent(double share) {
    return std::isfinite(share) ? std::format("{:.0f}%", 100 * share) : "-";
}

Json measuredJson(const MeasuredKl& kl) {
    return {{"kl_mean", kl.mean}, {"kl_interval", std::isnan(kl.low) ? Json() : Json{kl.low, kl.high}}};
}

double sideShare(const Attribution& attribution, Side side) {
    return attribution.sides[side].mean / (attribution.sides[Keys].mean + attribution.sides[Values].mean);
}

// One whose logits fail alone comes first.
std::vector<int> costliestLayers(const Attribution& attribution) {
    std::vector layers(std::from_range, std::views::iota(0, static_cast<int>(attribution.layers.size())));
    std::ranges::stable_sort(layers, std::greater(), [&](int layer) {
        const double kl = attribution.layers[layer].mean;
        return std::isnan(kl) ? INFINITY : kl;
    });
    return layers;
}

std::string wrappedNotes(const RunTable& figures) {
    std::string text;
    for (const std::string& note : figures.notes) text += '\n' + paragraph(note);
    return text;
}

std::string limitSentence(const Tuning& tuning) {
    const MeasuredKl& kl = tuning.choices.front().kl;
    const std::string limit = std::format("the limit of {} nats", tuning.klLimit);
    if (tuning.passes()) return std::format(" That lies under {}.", limit);
    if (kl.low > tuning.klLimit) return std::format(" That lies over {}, which no choice that was tried meets.", limit);
    return std::format(" There are not enough tokens to tell whether it lies under {}; give more --windows.", limit);
}

}  // namespace

std::string attributionSentence(const RunResults& results, const Attribution& attribution) {
    const LaneInfo& lane = results.start.value().lanes[attribution.lane];
    const std::string name = lane.weights.empty() ? lane.name : "the cache of " + lane.name;
    const int worst = costliestLayers(attribution).front();
    if (std::isnan(attribution.layers[worst].mean))
        return std::format("With {} in layer {} alone, the logits are not finite.", name, worst);
    if (!(attribution.layerSum() > 0)) return std::format("No layer loses anything with {} on these tokens.", name);
    const Side side = sideShare(attribution, Values) > 0.5 ? Values : Keys;
    return std::format("Of the loss of {}, {} causes {}. Layer {} has the largest share of the layers, {}.", name,
                       "KV"[side], wholePercent(sideShare(attribution, side)), worst,
                       wholePercent(attribution.shareOf(worst)));
}

RunTable attributionTable(const RunResults& results, const Attribution& attribution, size_t mostLayers) {
    RunTable figures{"<>>>", {{"Quantized", "KL", "95% interval", "Share"}}};
    const auto add = [&](std::string part, const MeasuredKl& kl, std::string share) {
        figures.rows.push_back({std::move(part), natsText(kl.mean), spanText(kl), std::move(share)});
    };
    add("all", attribution.whole, "");
    for (const Side side : {Keys, Values})
        add(std::format("{} only", "KV"[side]), attribution.sides[side], wholePercent(sideShare(attribution, side)));
    std::vector<int> layers = costliestLayers(attribution);
    std::erase_if(layers, [&](int layer) { return !results.start.value().layers[layer].ownsCache(); });
    double rest = 0;
    for (const auto& [place, layer] : std::views::enumerate(layers)) {
        if (std::cmp_less(place, mostLayers)) {
            add(std::format("layer {} only", layer), attribution.layers[layer],
                wholePercent(attribution.shareOf(layer)));
        } else {
            rest += attribution.layers[layer].mean;
        }
    }
    if (layers.size() > mostLayers) {
        add(std::format("{} more layers, summed", layers.size() - mostLayers), {rest},
            wholePercent(rest / attribution.layerSum()));
    }
    figures.notes.push_back(std::format(
        "Each part is quantized alone, in f32 against an f32 cache, on {} of the run's {} positions. Shares are of the "
        "sum of K and V, or of the layers' sum, {}.",
        countText(attribution.positions), countText(std::max(attribution.positions, scoredPositions(results))),
        natsText(attribution.layerSum())));
    return figures;
}

Json attributionJson(const Attribution& attribution) {
    Json json{{"positions", attribution.positions}, {"all", measuredJson(attribution.whole)}};
    for (const Side side : {Keys, Values}) {
        json[sideKey(side)] = measuredJson(attribution.sides[side]);
        json[sideKey(side)]["share"] = sideShare(attribution, side);
    }
    for (int layer = 0; layer < std::ssize(attribution.layers); ++layer) {
        Json& entry = json["layers"].emplace_back(Json{{"layer", layer}});
        entry.update(measuredJson(attribution.layers[layer]));
        entry["share"] = attribution.shareOf(layer);
    }
    return json;
}

std::string attributionsText(const RunResults& results) {
    std::string text;
    for (const Attribution& attribution : results.attributions) {
        const RunTable figures = attributionTable(results, attribution, mostLayersInTerminal);
        text += paragraph(attributionSentence(results, attribution)) + '\n' + table(figures.alignments, figures.rows) +
                wrappedNotes(figures) + '\n';
    }
    return text;
}

std::string tuningHeadline(const Tuning& tuning) {
    const TunedChoice& plan = tuning.choices.front();
    std::string text =
        std::format("The plan takes {:.2f} bits a value, {} less than {}, and has a KL of {}", plan.bitsPerValue,
                    metrics::compression.format(tuning.referenceBytes / plan.bytesPerToken), tuning.reference,
                    natsText(plan.kl.mean));
    text += std::isnan(plan.kl.low) ? "." : std::format(" (95%: {}).", spanText(plan.kl));
    if (tuning.klLimit > 0) text += limitSentence(tuning);
    const TunedChoice& rival = tuning.choices.back();
    if (&rival == &plan || !(rival.kl.mean > 0)) return text;
    const std::string name = rival.role == TunedChoice::Role::Budget ? rival.name : "the best uniform choice";
    if (tuning.budgetBytes == 0) {
        return text + std::format(" It takes {} of the memory of {}.",
                                  wholePercent(plan.bytesPerToken / rival.bytesPerToken), name);
    }
    const bool isTie = !(rival.excess.low > 0 || rival.excess.high < 0);
    return text + std::format(" It has {} of the KL of {}{}.", wholePercent(plan.kl.mean / rival.kl.mean), name,
                              isTie ? ", which this text is too short to tell from a tie" : "");
}

RunTable tuningTable(const Tuning& tuning) {
    RunTable figures{"<>>>>>", {{"Choice", "Bits", "Per token", "KL", "95% interval", "KL over the plan's"}}};
    for (const TunedChoice& choice : tuning.choices) {
        const char* label = roleLabels.at(static_cast<size_t>(choice.role));
        const bool isPlan = choice.role == TunedChoice::Role::Plan;
        figures.rows.push_back({choice.role == TunedChoice::Role::Budget ? choice.name : label,
                                std::format("{:.2f}", choice.bitsPerValue),
                                metrics::heldPerToken.format(choice.bytesPerToken), natsText(choice.kl.mean),
                                spanText(choice.kl), isPlan ? "" : spanText(choice.excess)});
        if (choice.role == TunedChoice::Role::BestUniform)
            figures.notes.push_back(std::format("The best uniform choice is {}.", choice.name));
    }
    figures.notes.push_back(std::format(
        "KL is in nats against {}, on {} positions that the search did not see; it searched on {}. Memory is the most "
        "that a sequence of {} tokens holds between calls.",
        tuning.reference, countText(tuning.confirmPositions), countText(tuning.searchPositions),
        countText(tuning.ctx)));
    return figures;
}

RunTable planTable(const Tuning& tuning) {
    RunTable figures{"<<", {{"Layers", "Format"}}, tuning.notes};
    for (const auto& [layer, name] : std::views::enumerate(tuning.layers)) {
        if (name.empty() || std::ranges::contains(tuning.layers | std::views::take(layer), name)) continue;
        const LayerList list = LayerList::where(static_cast<int>(tuning.layers.size()),
                                                [&](int each) { return tuning.layers[each] == name; });
        figures.rows.push_back({list.text(), name == "model" ? "unquantized" : name});
    }
    return figures;
}

Json tuningJson(const Tuning& tuning) {
    const auto ifSet = [](const auto& value) { return value == decltype(auto(value)){} ? Json() : Json(value); };
    Json json{{"engine", ifSet(tuning.engine)},
              {"reference", tuning.reference},
              {"ctx", tuning.ctx},
              {"budget_bytes_per_token", ifSet(tuning.budgetBytes)},
              {"max_kl", ifSet(tuning.klLimit)},
              {"passes", tuning.klLimit > 0 ? Json(tuning.passes()) : Json()},
              {"search_positions", tuning.searchPositions},
              {"confirm_positions", tuning.confirmPositions},
              {"flags", ifSet(tuning.flags)},
              {"layers", tuning.layers},
              {"notes", tuning.notes}};
    for (const TunedChoice& choice : tuning.choices) {
        Json& entry = json["choices"].emplace_back(Json{{"role", roleKeys.at(static_cast<size_t>(choice.role))},
                                                        {"name", ifSet(choice.name)},
                                                        {"bits_per_value", choice.bitsPerValue},
                                                        {"held_bytes_per_token", wholeIfItIs(choice.bytesPerToken)}});
        entry.update(measuredJson(choice.kl));
        entry["over_plan"] = measuredJson(choice.excess);
    }
    return json;
}

std::string tuningText(const Tuning& tuning) {
    const RunTable plan = planTable(tuning);
    const RunTable figures = tuningTable(tuning);
    std::string text = table(plan.alignments, plan.rows) + '\n' + tableOfNames(0, figures.alignments, figures.rows) +
                       wrappedNotes(figures) + '\n' + paragraph(tuningHeadline(tuning));
    // On a line of their own and never wrapped, to be pasted.
    if (!tuning.flags.empty())
        text += std::format("\nIn {}:\n    {}\n", printable(tuning.engine), printable(tuning.flags));
    return text + wrappedNotes(plan);
}

}  // namespace kvscope

#include "engine/records/token_text.h"
#include "views/kl_figures.h"
#include "views/style.h"
#include "views/ticks.h"

namespace kvscope {
namespace {

struct Candidate {
    int32_t token;
    double percent;
};

// Empty where the run lacks them, or the logits were not finite.
std::vector<Candidate> candidatesOf(const LaneOfRun& source, const Place& place) {
    std::vector<Candidate> candidates;
    if (!std::isfinite(source.run->klAt(source.lane, place.window, place.position))) return candidates;
    const Scores& scores = *source.run->scoresOf(place.window);
    const LaneScores& lane = scores.lanes[source.lane];
    const size_t first = static_cast<size_t>(place.position - scores.firstPosition) * candidateCount;
    for (size_t index = first; index < std::min(first + candidateCount, lane.candidates.size()); ++index) {
        candidates.push_back({lane.candidates[index], 100 * std::exp(lane.candidateLogProbabilities[index])});
    }
    return candidates;
}

// The baseline, unless that is the selected lane itself or has read another text.
LaneOfRun rivalOf(const Scene& scene) {
    const std::optional<LaneOfRun> other = scene.counterpart(scene.place.lane);
    const bool usable = other && (other->run == scene.run.get() || (scene.selection->comparability().comparable() &&
                                                                    !candidatesOf(*other, scene.place).empty()));
    return usable ? *other : LaneOfRun{scene.run.get(), 0};
}

std::optional<int32_t> trueToken(const RunResults& results, const Place& place) {
    const auto window = std::ranges::find(results.tokens, place.window, &WindowTokens::window);
    if (window == results.tokens.end() || place.position + 1 >= std::ssize(window->tokens)) return std::nullopt;
    return window->tokens[place.position + 1];
}

}  // namespace

Figure candidatesFigure(const Scene& scene) {
    const RunSnapshot& run = *scene.run;
    const Place& place = scene.place;
    Figure figure = blankFigure(QString("Likeliest tokens after position %1").arg(place.position), {});
    if (run.results.scores.empty()) return scene.notMeasured("Likeliest tokens", scoresCome);
    if (std::isnan(run.klAt(place.lane, place.window, place.position))) {
        return blankFigure(figure.title, "This token was not scored. Click one that is not faint.");
    }
    std::vector<LaneOfRun> sources{rivalOf(scene), {&run, place.lane}};
    if (sources.front() == sources.back()) sources.pop_back();
    std::vector<int32_t> tokens;
    for (const LaneOfRun& source : sources) {
        for (const Candidate& candidate : candidatesOf(source, place)) {
            if (!std::ranges::contains(tokens, candidate.token)) tokens.push_back(candidate.token);
        }
    }
    if (tokens.empty()) {
        return blankFigure(figure.title, run.failed(0) ? "The logits were not finite."
                                                       : "The run was saved without its text, and so without these.");
    }

    const auto quoted = [&](int32_t token) { return QString("“" + visibleText(tokenLabel(run.results, token)) + "”"); };
    const std::optional<int32_t> truth = trueToken(run.results, place);
    if (truth) figure.title += "; the text has " + quoted(*truth);
    figure.about = "Each side's five likeliest next tokens. A dash means that the token is not among them.";
    for (const int32_t token : tokens) figure.rows.push_back({quoted(token), Qt::NoBrush, Qt::NoPen, token == truth});
    double most = 0;
    for (const LaneOfRun& source : sources) {
        Panel& panel = figure.panels.emplace_back();
        const QColor colour = scene.laneColour(source);
        panel.heading = {scene.baseline.nameOf(source), colour};
        panel.subheading = source.lane == 0
                               ? "reference"
                               : "KL " + klText(source.run->klAt(source.lane, place.window, place.position));
        if (candidatesOf(source, place).empty()) panel.rowMessages[0] = "none";
        panel.rowNotes.fill("–", std::ssize(tokens));
        for (const Candidate& candidate : candidatesOf(source, place)) {
            const int row = static_cast<int>(std::ranges::find(tokens, candidate.token) - tokens.begin());
            panel.bars.push_back({row, {0, candidate.percent}, colour});
            panel.rowNotes[row] = QString::number(candidate.percent, 'f', candidate.percent < 1 ? 2 : 1) + '%';
            most = std::max(most, candidate.percent);
        }
    }
    for (Panel& panel : figure.panels) panel.x = axisOver("Probability (%)", {0, most}, Spacing::Linear);
    return figure;
}

}  // namespace kvscope

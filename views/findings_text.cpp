#include "views/findings_text.h"

#include <ranges>

#include "engine/records/lane_wording.h"
#include "engine/report/weight_table.h"
#include "views/rich_text.h"
#include "views/style.h"

namespace kvscope {
namespace {

constexpr size_t mostFindings = 8;
constexpr int mostWeakSpots = 5;

// The views that show a finding, the most telling first.
QStringList evidenceViews(const RunSnapshot& run, const Finding& finding) {
    const QString kind = toQString(finding.kind);
    if (kind == "page_padding") return {"Memory"};
    if (kind == "no_fused_kernel") return {"Kernels"};
    if (kind == "sliding_window") return {"Memory", "Kernels"};
    const Place place = run.placeOf(finding);
    const bool kept = run.results.tensor(place.lane, place.layer, place.head, place.side) != nullptr;
    QStringList views{"Error", "Scales", "Tensor"};
    if (kind == "saturation" || kind == "flushing" || (kind.endsWith("_scale") && !run.start.isDump()))
        views.move(1, 0);
    if (kind.endsWith("_outliers") && kept) views.move(2, 0);
    return views;
}

QString remedyHtml(const Scene& scene, const Finding& finding, const Remedy& remedy, const QPalette& palette) {
    QString html = "Fix: " + escaped(remedy.what) + ", as " + escaped(remedy.format) + '.';
    if (remedy.outcome) {
        html = "Tried " + escaped(remedy.what) + ", as " + laneHtml(scene, remedy.outcome->lane) + ". " +
               escaped(remedy.outcome->text);
    } else if (scene.selection->errands().status(Errand::Lanes).mayStart()) {
        html = fixLinkHtml("<b>Try the fix</b>", {remedy.format, finding.lane}, palette) + ": " + escaped(remedy.what) +
               '.';
    }
    return "<p style='margin-left:14px'>" + html + ' ' +
           inColour(escaped(remedy.engineText), inkColour(palette, mutedInk)) + "</p>";
}

// Only the selected format's findings list more than their best remedy and those that were tried.
QString findingHtml(const Scene& scene, const Finding& finding, const QPalette& palette) {
    QStringList links;
    for (const QString& view : evidenceViews(*scene.run, finding)) {
        links << linkHtml(view, view, scene.run->placeOf(finding), palette);
    }
    const bool listsRemedies = !finding.remedies.empty() && !finding.repeatsRemedies;
    const QString fix = listsRemedies ? "" : ' ' + inColour(escaped(finding.fix), inkColour(palette, mutedInk));
    QString html =
        paragraphHtml(laneHtml(scene, finding.lane) + ": " + escaped(finding.text) + fix + " See " + links.join(" · "));
    if (!listsRemedies) return html;
    for (const Remedy& remedy : finding.remedies) {
        if (remedy.outcome || finding.lane == scene.place.lane || &remedy == &finding.remedies.front())
            html += remedyHtml(scene, finding, remedy, palette);
    }
    return html;
}

// Where a format loses most, which is of use also if nothing is at fault.
QString weakSpotsHtml(const Scene& scene, int lane, const QPalette& palette) {
    const RunSnapshot& run = *scene.run;
    const Place worst = run.worstPlaces[lane];
    const double error = run.valueAt(defaultMetric(), worst);
    // The errors by head know nothing of what rounded weights lose.
    if (std::isnan(error) || run.lanes[lane].hasOtherWeights) return {};
    QString html = "<p>" + laneHtml(scene, lane) + " loses most in " +
                   linkHtml(headText(worst.layer, worst.head), "Error", worst, palette) + " (attention error " +
                   valueText(defaultMetric(), error) + "; its " + linkHtml("values", "Tensor", worst, palette) + ')';
    if (const auto& tokens = run.klProfiles[lane].worst; !tokens.empty()) {
        html += " and at " + linkHtml("position " + numberText(worst.position), "Tokens", worst, palette) + " (KL " +
                valueText(metrics::klMean, tokens.front().kl) + ')';
    }
    return html + ".</p>";
}

}  // namespace

QString findingsHtml(const Scene& scene, const QPalette& palette) {
    const RunSnapshot& run = *scene.run;
    // The selected format's come first, so that a click on its row says why it breaks.
    std::vector<const Finding*> findings;
    for (const Finding& finding : run.findings) findings.push_back(&finding);
    std::ranges::stable_partition(findings, [&](const Finding* finding) { return finding->lane == scene.place.lane; });

    QString html;
    if (const RunTable costs = weightTable(run.start, run.lanes); costs.rows.size() > 1)
        html += tableHtml(costs, palette);
    for (const Finding* finding : findings | std::views::take(mostFindings))
        html += findingHtml(scene, *finding, palette);
    if (findings.size() > mostFindings) {
        html += remarkHtml(
            QString("And %1 more. Select a format to see its own first.").arg(findings.size() - mostFindings), palette);
    }
    if (findings.empty())
        html += remarkHtml(run.results.partial() ? "No fault is found so far." : "No fault was found in any format.",
                           palette);
    for (const LaneSummary& lane : run.lanes) html += paragraphHtml(escaped(warningText(lane, run.start)));
    html += paragraphHtml(escaped(zeroHeadsText(run.results)));
    html += paragraphHtml("<b>Weak spots</b>") + weakSpotsHtml(scene, scene.place.lane, palette);
    for (const LaneSummary& lane : inRankOrder(run.lanes) | std::views::reverse | std::views::take(mostWeakSpots)) {
        if (lane.lane != scene.place.lane) html += weakSpotsHtml(scene, lane.lane, palette);
    }
    if (run.results.partial() && std::isnan(run.valueAt(defaultMetric(), run.focus())))
        html += remarkHtml("They come as the first window ends.", palette);
    return html;
}

}  // namespace kvscope

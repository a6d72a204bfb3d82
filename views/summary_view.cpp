#include <QBoxLayout>
#include <ranges>

#include "engine/records/lane_wording.h"
#include "views/kl_figures.h"
#include "views/plain_label.h"
#include "views/ranking_table.h"
#include "views/rich_text.h"
#include "views/run_views.h"

namespace kvscope {
namespace {

constexpr size_t mostFindings = 8;
constexpr int mostWeakSpots = 5;

// The views that show a finding, the most telling first.
QStringList evidenceViews(const RunSnapshot& run, const Finding& finding) {
    const Place place = run.placeOf(finding);
    const bool kept = run.results.tensor(place.lane, place.layer, place.head, place.side) != nullptr;
    QStringList views{"Error", "Scales", "Tensor"};
    if (finding.kind == "saturation" || finding.kind == "flushing") views.move(1, 0);
    if (finding.kind == "key_outliers" && kept) views.move(2, 0);
    return views;
}

QString findingHtml(const Scene& scene, const Finding& finding, const QPalette& palette) {
    QStringList links;
    for (const QString& view : evidenceViews(*scene.run, finding)) {
        links << linkHtml(view, view, scene.run->placeOf(finding), palette);
    }
    return "<p>" + laneHtml(scene, finding.lane) + ": " + escaped(finding.text) + ' ' +
           inColour(escaped(finding.fix), inkColour(palette, mutedInk)) + " See " + links.join(" · ") + "</p>";
}

// Where a format loses most, which is of use also if nothing is at fault.
QString weakSpotsHtml(const Scene& scene, int lane, const QPalette& palette) {
    const RunSnapshot& run = *scene.run;
    const Place worst = run.worstPlaces[lane];
    const double error = run.valueAt(defaultMetric(), worst);
    if (std::isnan(error)) return {};
    QString html = "<p>" + laneHtml(scene, lane) + " loses most in " +
                   linkHtml(headText(worst.layer, worst.head), "Error", worst, palette) + " (attention error " +
                   valueText(defaultMetric(), error) + "; its " + linkHtml("values", "Tensor", worst, palette) + ')';
    if (const auto& tokens = run.klProfiles[lane].worst; !tokens.empty()) {
        html += " and at " + linkHtml("position " + numberText(worst.position), "Tokens", worst, palette) + " (KL " +
                valueText(metrics::klMean, tokens.front().kl) + ')';
    }
    return html + ".</p>";
}

QString findingsHtml(const Scene& scene, const QPalette& palette) {
    const RunSnapshot& run = *scene.run;
    const auto remark = [&](const QString& text) {
        return QString("<p>" + inColour(text, inkColour(palette, mutedInk)) + "</p>");
    };
    // The selected format's come first, so that a click on its row says why it breaks.
    std::vector<const Finding*> findings;
    for (const Finding& finding : run.findings) findings.push_back(&finding);
    std::ranges::stable_partition(findings, [&](const Finding* finding) { return finding->lane == scene.place.lane; });

    QString html = "<style>p { margin-top: 0; margin-bottom: 7px }</style><p><b>Findings</b></p>";
    for (const Finding* finding : findings | std::views::take(mostFindings))
        html += findingHtml(scene, *finding, palette);
    if (findings.size() > mostFindings) {
        html +=
            remark(QString("And %1 more. Select a format to see its own first.").arg(findings.size() - mostFindings));
    }
    if (findings.empty())
        html += remark(run.results.partial() ? "No fault is found so far." : "No fault was found in any format.");
    for (const LaneSummary& lane : run.lanes) {
        if (const std::string warning = warningText(lane, run.start); !warning.empty())
            html += "<p>" + escaped(warning) + "</p>";
    }
    if (const std::string zeros = zeroHeadsText(run.results); !zeros.empty()) html += "<p>" + escaped(zeros) + "</p>";
    html += "<p><b>Weak spots</b></p>" + weakSpotsHtml(scene, scene.place.lane, palette);
    for (const LaneSummary& lane : inRankOrder(run.lanes) | std::views::reverse | std::views::take(mostWeakSpots)) {
        if (lane.lane != scene.place.lane) html += weakSpotsHtml(scene, lane.lane, palette);
    }
    if (run.results.partial() && std::isnan(run.valueAt(defaultMetric(), run.focus())))
        html += remark("They come as the first window ends.");
    return html;
}

class SummaryView : public View {
public:
    explicit SummaryView(Selection& selection)
        : View("Summary", "Which format to use, what it costs, and what is wrong with the others.", selection),
          m_headline(plainLabel("recommendation")),
          m_reason(plainLabel("reason")),
          m_findings(new RichText("findings", &selection)) {
        QFont large = m_headline->font();
        large.setBold(true);
        large.setPointSizeF(1.6 * large.pointSizeF());
        m_headline->setFont(large);
        auto* top = new QVBoxLayout;
        top->setContentsMargins(8, 8, 8, 2);
        top->setSpacing(2);
        for (QLabel* label : {m_headline, m_reason}) {
            label->setTextInteractionFlags(Qt::TextSelectableByMouse);
            top->addWidget(label);
        }
        top->addSpacing(6);
        top->addWidget(new RankingTable(selection));
        addRow(0)->addLayout(top);

        QBoxLayout* row = addRow(1);
        row->addWidget(newFigure("qualityMemory", std::bind_back(tradeOffFigure, LaneCost::Memory)), 4);
        row->addWidget(newFigure("qualitySpeed", std::bind_back(tradeOffFigure, LaneCost::DecodeTime)), 4);
        row->addWidget(m_findings, 5);
    }

protected:
    void showScene(const Scene& scene) override {
        const Recommendation& recommendation = scene.run->recommendation;
        QString reason = toQString(recommendation.reason);
        if (recommendation.lane >= 0) {
            const std::string& flag = scene.run->start.lanes[recommendation.lane].flag;
            if (!flag.empty()) reason += " In its engine: " + toQString(flag);
        }
        m_headline->setText(toQString(recommendation.headline));
        m_reason->setText(reason);
        m_findings->showHtml(findingsHtml(scene, palette()));
    }

    QString source(const RunSnapshot& run) const override { return bothSources(run); }

    QString footnote(const Scene& /*scene*/) const override {
        return "KL is how far a format's predictions stray from the reference's. Speeds are of KVScope's own kernels.";
    }

private:
    QLabel* m_headline;
    QLabel* m_reason;
    RichText* m_findings;
};

}  // namespace

View* makeSummaryView(Selection& selection) {
    return new SummaryView(selection);
}

}  // namespace kvscope

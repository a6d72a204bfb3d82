#include "views/run_heading.h"

#include <QBoxLayout>

#include "engine/records/lane_wording.h"
#include "engine/support/wording.h"
#include "views/plain_label.h"
#include "views/scene.h"
#include "views/style.h"

namespace kvscope {
namespace {

QString extentText(const RunSnapshot& run) {
    const QString windows = QString("%1 × %2 tokens").arg(run.start.windows).arg(numberText(run.start.ctx));
    if (!run.results.partial()) return windows;
    const int64_t scored = scoredPositions(run.results);
    return windows + " (partial: " + numberText(static_cast<double>(scored)) + " positions scored)";
}

// What the table alone could hide: it shows its first rows only.
QString remarksText(const RunSnapshot& run) {
    const auto count = [&](Standing standing) {
        return std::ranges::count(run.lanes, standing, &LaneSummary::standing);
    };
    QStringList remarks;
    for (const std::string& note : run.start.notes) remarks << toQString(note);
    if (const auto failed = count(Standing::Failed); failed > 0 && !run.failed(0)) {
        remarks << QString("%1 of the formats failed; the Faults view says where.").arg(failed);
    }
    if (count(Standing::WithinNoise) > 1 && !isExact(run.start)) {
        remarks << "To rank the formats within rounding noise, set Compute to f32 and Reference to fp32.";
    }
    return remarks.join(' ');
}

}  // namespace

RunHeading::RunHeading(const Selection& selection)
    : m_subject(plainLabel("subject")), m_conditions(mutedLabel("conditions")), m_remarks(plainLabel("remarks")) {
    QFont bold = m_subject->font();
    bold.setBold(true);
    m_subject->setFont(bold);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(2, 0, 2, 0);
    layout->setSpacing(1);
    layout->addWidget(m_subject);
    layout->addWidget(m_conditions);
    layout->addWidget(m_remarks);
    connect(&selection, &Selection::runChanged, this, [this, &selection] { showRun(*selection.run()); });
}

void RunHeading::showRun(const RunSnapshot& run) {
    const RunStart& start = run.start;
    m_subject->setText(toQString(start.model) + " on " + toQString(start.text) + ", " + extentText(run));

    QStringList conditions{toQString(start.device), toQString(start.compute) + " compute"};
    if (const auto& floor = run.results.noiseFloor) {
        conditions << "noise floor " + valueText(metrics::noiseFloor, floor->kl) + " nats";
    }
    if (const auto& end = run.results.end) conditions << toQString(formatDuration(end->seconds));
    m_conditions->setText(conditions.join(" · "));
    m_conditions->setToolTip(plainTooltip("Noise floor: " + toQString(metrics::noiseFloor.description)));
    m_remarks->setText(remarksText(run));
    m_remarks->setVisible(!m_remarks->text().isEmpty());
}

}  // namespace kvscope

#include "app/window/forecast.h"

#include <QBoxLayout>
#include <cmath>

#include "engine/support/wording.h"
#include "views/plain_label.h"

namespace kvscope {
namespace {

constexpr int millisecondsBeforeEstimate = 300;

// An estimate is not good to the second.
std::string roughDuration(double seconds) {
    constexpr double minute = 60;
    if (seconds < 1.5 * minute) return formatDuration(seconds < 10 ? std::ceil(seconds) : 5 * std::round(seconds / 5));
    return seconds < 60 * minute ? std::format("{:.0f} min", seconds / minute) : formatDuration(seconds);
}

QString estimateText(const RunEstimate& estimate) {
    const std::string memory = formatBytes(estimate.neededBytes) + " of memory";
    if (estimate.neededBytes > estimate.freeBytes) {
        return toQString("⚠ Estimate: " + memory + ", which does not fit. Use a smaller context or fewer formats.");
    }
    const std::string download =
        estimate.downloadBytes > 0 ? ", after a download of " + formatBytes(estimate.downloadBytes) : "";
    return toQString(std::format("Estimate: about {} and {}{}", roughDuration(estimate.seconds), memory, download));
}

QString conditionsText(const RunEstimate& estimate) {
    return toQString(std::format("For {} × {} tokens on {}, with {} free. Hover for how it is estimated.",
                                 estimate.windows, estimate.ctx, estimate.device, formatBytes(estimate.freeBytes)));
}

QString basisText(const RunEstimate& estimate) {
    QStringList needs;
    for (const MemoryNeed& need : estimate.needs) needs << toQString(formatBytes(need.bytes) + " for " + need.purpose);
    return needs.join(", ") + ". " + toQString(estimate.basis);
}

}  // namespace

Forecast::Forecast(const WorkerSite& site)
    : m_inquiry(site), m_headline(plainLabel("estimate")), m_detail(plainLabel("estimateDetail")) {
    QFont bold = font();
    bold.setBold(true);
    m_headline->setFont(bold);
    m_detail->setTextInteractionFlags(Qt::TextSelectableByMouse);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(1);
    layout->addWidget(m_headline);
    layout->addWidget(m_detail);
    // The columns above must not jump as answers come and go.
    setMinimumHeight(3 * fontMetrics().lineSpacing() + 2);
    layout->setAlignment(Qt::AlignVCenter);

    m_pause.setSingleShot(true);
    m_pause.setInterval(millisecondsBeforeEstimate);
    m_pause.callOnTimeout(this, [this] {
        m_inquiry.ask(EstimateRequest{*m_request}, [this](const WorkerAnswer& answer) { showAnswer(answer); });
    });
}

void Forecast::estimate(const CompareRequest& request) {
    if (request.formats.empty()) return cancel("Tick at least one format to compare.");
    if (m_request && encodeWorkerRequest(*m_request) == encodeWorkerRequest(request)) return;
    cancel("Estimating memory and time…");
    m_request = request;
    m_pause.start();
}

void Forecast::cancel(const QString& why) {
    m_request.reset();
    m_pause.stop();
    m_inquiry.cancel();
    showText({}, why, {});
}

void Forecast::showAnswer(const WorkerAnswer& answer) {
    if (const auto* estimate = answer.find<RunEstimate>()) {
        return showText(estimateText(*estimate), conditionsText(*estimate), basisText(*estimate));
    }
    constexpr int longestCause = 300;
    const QString cause = toQString(answer.end.message);
    showText(answer.end.outcome == Outcome::Refused ? "⚠ This set-up cannot be run" : "⚠ There is no estimate",
             cause.size() > longestCause ? cause.left(longestCause) + "…" : cause, cause);
    emit refused(cause);
}

void Forecast::showText(const QString& headline, const QString& detail, const QString& tooltip) {
    m_headline->setText(headline);
    m_detail->setText(detail);
    setToolTip(plainTooltip(tooltip));
}

}  // namespace kvscope

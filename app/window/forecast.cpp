#include "app/window/forecast.h"

#include <QBoxLayout>

#include "engine/support/wording.h"
#include "views/plain_label.h"

namespace kvscope {
namespace {

constexpr int millisecondsBeforeEstimate = 300;

QString estimateText(const RunEstimate& estimate) {
    std::string text = std::format("Estimate: needs {} of the {} free on {}", formatBytes(estimate.neededBytes),
                                   formatBytes(estimate.freeBytes), estimate.device);
    if (estimate.neededBytes > estimate.freeBytes) return toQString(text + ". Use a smaller context or fewer formats.");
    text += std::format(", and about {} for {} × {} tokens", formatDuration(std::max(estimate.seconds, 1.0)),
                        estimate.windows, estimate.ctx);
    if (estimate.downloadBytes > 0) text += ", after a download of " + formatBytes(estimate.downloadBytes);
    return toQString(text + '.');
}

QString needsText(const RunEstimate& estimate) {
    QStringList needs;
    for (const MemoryNeed& need : estimate.needs) needs << toQString(formatBytes(need.bytes) + " for " + need.purpose);
    return needs.join(", ") + ". " + toQString(estimate.basis);
}

}  // namespace

Forecast::Forecast(const WorkerSite& site)
    : m_inquiry(site), m_headline(plainLabel("estimate")), m_more(mutedLabel("estimateBasis")) {
    m_headline->setTextInteractionFlags(Qt::TextSelectableByMouse);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(1);
    layout->addWidget(m_headline);
    layout->addWidget(m_more);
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
    showText(why, {}, false);
}

void Forecast::showAnswer(const WorkerAnswer& answer) {
    if (const auto* estimate = answer.find<RunEstimate>()) {
        return showText(estimateText(*estimate), needsText(*estimate), estimate->neededBytes > estimate->freeBytes);
    }
    constexpr int longestCause = 500;
    const QString cause = toQString(answer.end.message);
    showText(cause.size() > longestCause ? cause.left(longestCause) + "…" : cause, {}, true);
    emit refused(cause);
}

void Forecast::showText(const QString& text, const QString& more, bool alarming) {
    QPalette colours;
    if (alarming) colours.setColor(QPalette::WindowText, alarmColour());
    m_headline->setPalette(colours);
    m_headline->setText(text);
    m_more->setText(more);
    m_more->setVisible(!more.isEmpty());
}

}  // namespace kvscope

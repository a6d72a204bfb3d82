#include "app/window/progress_strip.h"

#include <QBoxLayout>
#include <QFileInfo>
#include <QProgressBar>

#include "app/window/session.h"
#include "engine/support/wording.h"
#include "views/plain_label.h"
#include "views/style.h"

namespace kvscope {
namespace {

using State = Session::State;

QString endText(const RunEnd& end) {
    const QString time = toQString(formatDuration(end.seconds));
    if (end.outcome == Outcome::Finished) return "Finished in " + time;
    if (end.outcome == Outcome::Stopped) return "Stopped after " + time;
    return end.outcome == Outcome::Refused ? "Not run" : "Failed";
}

QString stateText(State state) {
    if (state == State::Running) return "Starting…";
    if (state == State::Stopping) return "Stopping…";
    return state == State::Opening ? "Opening…" : "";
}

}  // namespace

QString activityText(const Progress& progress) {
    const QString left = " · about " + toQString(formatDuration(std::max(progress.secondsLeft, 1.0))) + " left";
    return toQString(progress.activity) + (progress.secondsLeft >= 0 ? left : "");
}

ProgressStrip::ProgressStrip(const Session& session) : m_bar(new QProgressBar), m_status(plainLabel("status")) {
    m_status->setWordWrap(false);
    m_bar->setFixedWidth(12 * fontMetrics().height());
    m_bar->hide();
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Preferred);
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(8, 0, 8, 0);
    layout->addWidget(m_bar);
    layout->addWidget(m_status, 1);

    connect(&session, &Session::stateChanged, this, [this, &session, shown = State::Idle]() mutable {
        if (std::exchange(shown, session.state()) == session.state()) return;
        m_bar->setVisible(shown != State::Idle);
        m_bar->setRange(0, 0);
        m_status->setText(stateText(shown));
    });
    connect(&session, &Session::progressed, this, [this, &session](const Progress& progress) {
        if (session.state() != State::Running) return;
        m_bar->setRange(0, 100);
        m_bar->setValue(static_cast<int>(100 * progress.fraction));
        m_status->setText(activityText(progress));
    });
    connect(&session, &Session::runEnded, this, [this](const RunEnd& end) { m_status->setText(endText(end)); });
    connect(&session, &Session::opened, this, [this](const QString& path) {
        if (path.isEmpty()) return m_status->setText("Recovered an unsaved run");
        m_status->setText(path == Session::recordingPath ? "Opened the recording"
                                                         : "Opened " + QFileInfo(path).fileName());
    });
    connect(&session, &Session::copied, this, [this] { m_status->setText("Copied the report"); });
    connect(&session, &Session::wrote, this,
            [this](const QString& path) { m_status->setText("Wrote " + QFileInfo(path).fileName()); });
}

void ProgressStrip::showStatus(const QString& text) {
    m_status->setText(text);
}

}  // namespace kvscope

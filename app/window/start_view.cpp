#include "app/window/start_view.h"

#include <QBoxLayout>
#include <QDateTime>
#include <QDir>
#include <QPushButton>
#include <QScrollArea>

#include "app/window/choice_list.h"
#include "app/window/forecast.h"
#include "app/window/recents.h"
#include "app/window/session.h"
#include "app/window/setup_panel.h"
#include "app/window/target_field.h"
#include "app/window/theme.h"
#include "engine/catalog/cached_models.h"
#include "engine/support/wording.h"
#include "views/plain_label.h"

namespace kvscope {
namespace {

using Choices = QList<ChoiceList::Choice>;

Choices recentModelChoices() {
    Choices choices;
    for (const QString& model : recents(Recent::Models)) {
        const bool isPath = model.startsWith('/');
        const QString kind = !isPath ? "" : QFileInfo(model).isDir() ? "folder" : "file";
        choices.append({model, isPath ? QDir(model).dirName() : model, kind, model});
    }
    return choices;
}

Choices cachedModelChoices() {
    Choices choices;
    for (const CachedModel& model : cachedModels()) {
        const QString name = toQString(model.name);
        // A repository's GGUF files differ only at the ends of their names.
        choices.append({name, model.isGguf ? name.section('/', -1) : name,
                        toQString(formatBytes(static_cast<double>(model.weightBytes))),
                        toQString(std::format("{}\n{}, {} layers", model.name, model.family, model.layers))});
    }
    return choices;
}

QString deviceText(const FoundDevice& device) {
    if (device.name.empty()) return toQString(device.option + ": " + device.problem);
    return toQString(
        std::format("{}: {}; {} free", device.option, device.name, formatBytes(static_cast<double>(device.freeBytes))));
}

}  // namespace

StartView::StartView(Session& session, const CompareRequest& request)
    : m_session(session),
      m_models(new ChoiceList("models", "Models on this machine")),
      m_runs(new ChoiceList("runs", "Saved runs")),
      m_devices(mutedLabel("devices")),
      m_audit(new QPushButton("Audit its KV scales…")),
      m_target(new TargetField(session.command().target)),
      m_setup(new SetupPanel(request, m_target, modelsWithAudit(), m_devices)),
      m_forecast(new Forecast(session.workerSite())),
      m_run(new QPushButton(iconNamed("run"), "Run")),
      m_deviceInquiry(session.workerSite()) {
    setObjectName("Start");
    m_diskThread.setMaxThreadCount(1);
    const int gap = fontMetrics().height();
    auto* setup = new QVBoxLayout;
    setup->setSpacing(gap / 2);
    setup->addWidget(m_setup, 1);
    setup->addLayout(footer());
    auto* rule = new QFrame;
    rule->setFrameStyle(int{QFrame::VLine} | QFrame::Sunken);
    auto* page = new QWidget;
    auto* columns = new QHBoxLayout(page);
    columns->setContentsMargins(gap, gap * 2 / 3, gap, gap * 2 / 3);
    columns->setSpacing(gap);
    columns->addLayout(setup, 10);
    columns->addWidget(rule);
    columns->addLayout(runsColumn(), 3);
    page->setMinimumWidth(70 * gap);

    // A small window has less room than the columns need.
    auto* scroll = new QScrollArea;
    scroll->setFrameShape(QFrame::NoFrame);
    scroll->setWidgetResizable(true);
    scroll->setWidget(page);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(scroll);

    connect(m_models, &ChoiceList::chosen, m_setup, &SetupPanel::setModel);
    connect(m_runs, &ChoiceList::chosen, this, &StartView::openWanted);
    connect(m_forecast, &Forecast::refused, this, &StartView::setupRefused);
    connect(m_target, &TargetField::changed, this, &StartView::changeTarget);
    connect(m_target, &TargetField::checkWanted, this, [this] {
        m_forecast->cancel({});
        askAboutSetup();
    });
    connect(m_setup, &SetupPanel::changed, this, &StartView::askWorker);
    connect(&session, &Session::stateChanged, this, &StartView::askWorker);
    connect(&session.selection().errands(), &Errands::statusChanged, this, [this](Errand errand) {
        if (worksAlone(errand)) askWorker();
    });
}

QWidget* StartView::modelsWithAudit() {
    m_audit->setObjectName("auditButton");
    m_audit->setToolTip("List the fp8 scales that this checkpoint carries, and those missing or unusable");
    connect(m_audit, &QPushButton::clicked, this, &StartView::auditWanted);
    auto* both = new QWidget;
    auto* column = new QVBoxLayout(both);
    column->setContentsMargins({});
    column->setSpacing(4);
    column->addWidget(m_models, 1);
    column->addWidget(m_audit, 0, Qt::AlignLeft);
    return both;
}

QLayout* StartView::runsColumn() {
    QLabel* hint = mutedLabel("dropHint");
    hint->setText("Drop a model's folder or GGUF file,\na text, a dump or a saved run here");
    hint->setAlignment(Qt::AlignCenter);
    hint->setFrameShape(QFrame::StyledPanel);
    hint->setMinimumHeight(5 * fontMetrics().height());
    QBoxLayout* column = headedColumn("Or open a run");
    column->addWidget(m_runs, 1);
    auto* dump = new QPushButton("Inspect a dump…");
    dump->setObjectName("dumpButton");
    dump->setToolTip("Open K and V that were dumped from an engine (Ctrl+I)");
    connect(dump, &QPushButton::clicked, this, &StartView::dumpWanted);
    column->addWidget(dump);
    column->addWidget(hint);
    return column;
}

QLayout* StartView::footer() {
    auto* copy = new QPushButton("Copy as command line");
    copy->setObjectName("copyCommandButton");
    copy->setToolTip("Copy the kvscope-cli command for this set-up (Ctrl+Shift+C)");
    connect(copy, &QPushButton::clicked, this, &StartView::commandLineWanted);
    m_run->setObjectName("runButton");
    m_run->setToolTip("Compare the formats that are set up (Ctrl+R)");
    m_run->setDefault(true);
    m_run->setMinimumWidth(7 * fontMetrics().height());
    connect(m_run, &QPushButton::clicked, this, &StartView::runWanted);
    auto* row = new QHBoxLayout;
    row->addWidget(m_forecast, 1);
    for (QPushButton* button : {copy, m_run}) {
        button->setMinimumHeight(2 * fontMetrics().height());
        row->addWidget(button);
    }
    return row;
}

bool StartView::waiting() const {
    return m_forecast->waiting() || m_deviceInquiry.waiting() || m_models->topLevelItemCount() == 0;
}

void StartView::showEvent(QShowEvent* /*event*/) {
    listRuns();
    listModels();
    askWorker();
}

void StartView::hideEvent(QHideEvent* /*event*/) {
    m_deviceInquiry.cancel();
    if (m_forecast->waiting()) m_forecast->cancel({});
}

void StartView::listRuns() {
    Choices saved;
    for (const QString& path : recents(Recent::Runs)) {
        const QFileInfo file(path);
        saved.append({path, file.fileName(), file.lastModified().toString("yyyy-MM-dd"), path});
    }
    m_runs->clear();
    m_runs->addGroup("Recent", saved, "none yet");
    m_runs->addGroup("Example",
                     {{Session::recordingPath, "Recorded run", "needs no model",
                       "A run of the default model that was recorded on another machine and comes with KVScope"}},
                     {});
}

void StartView::listModels() {
    m_diskThread.start([this] {
        QMetaObject::invokeMethod(this, [this, recent = recentModelChoices(), cached = cachedModelChoices()] {
            m_models->clear();
            m_models->addGroup("Recent", recent, "none yet");
            m_models->addGroup("In the Hugging Face cache", cached, "none that KVScope supports");
        });
    });
}

void StartView::askWorker() {
    const bool idle = m_session.state() == Session::State::Idle;
    m_run->setEnabled(idle);
    // Other work on the device would spoil the kernel times of either.
    const bool busy = !idle || m_session.selection().errands().oneWorksAlone();
    m_audit->setEnabled(!busy);
    m_target->setEnabled(!busy);
    if (busy) {
        m_deviceInquiry.cancel();
        return m_forecast->cancel(
            QString("An estimate follows once the %1 has ended.").arg(idle ? "measurement" : "run"));
    }
    if (!isVisible()) return;
    // A request to another machine may cost a login or a job, and its command may be half typed.
    m_session.command().isRemote() ? m_forecast->cancel("Check asks that machine for an estimate.") : askAboutSetup();
}

void StartView::changeTarget() {
    m_session.setTarget(m_target->target());
    m_deviceInquiry.cancel();
    m_forecast->cancel({});
    m_knowsDevices = false;
    m_devices->clear();
    askWorker();
}

void StartView::askAboutSetup() {
    m_forecast->estimate(m_setup->request());
    if (m_knowsDevices || m_deviceInquiry.waiting()) return;
    m_devices->setText("Looking for devices…");
    m_deviceInquiry.ask(DevicesRequest{}, [this](const WorkerAnswer& answer) { showDevices(answer); });
}

void StartView::showDevices(const WorkerAnswer& answer) {
    const auto* list = answer.find<DeviceList>();
    m_knowsDevices = list != nullptr;
    if (list == nullptr) return m_devices->setText("No devices were found. " + toQString(answer.end.message));
    noteRecent(Recent::Targets, m_session.command().target);
    QStringList lines{"Devices found"};
    for (const FoundDevice& device : list->devices) lines << deviceText(device);
    m_devices->setText(lines.join('\n'));
}

}  // namespace kvscope

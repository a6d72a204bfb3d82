#include "app/window/file_dialogs.h"

#include <QCheckBox>
#include <QMessageBox>
#include <QPushButton>

#include "app/window/pdf_report.h"
#include "app/window/save_dialog.h"
#include "app/window/theme.h"
#include "views/plain_label.h"
#include "views/style.h"

namespace kvscope {
namespace {

constexpr auto runFilter = "KVScope runs (*.kvs);;All files (*)";
constexpr auto planFilter = "Plans (*.json)";

QFileDialog* newDialog(QWidget& parent, const QString& title, const QString& filter) {
    auto* dialog = new QFileDialog(&parent, title, {}, filter);
    dialog->setAttribute(Qt::WA_DeleteOnClose);
    return dialog;
}

void askWhichPaths(QWidget& parent, const QString& title, QFileDialog::FileMode mode, const QString& filter,
                   const std::function<void(const QStringList&)>& then) {
    QFileDialog* dialog = newDialog(parent, title, filter);
    dialog->setFileMode(mode);
    QObject::connect(dialog, &QFileDialog::filesSelected, &parent, then, Qt::QueuedConnection);
    dialog->open();
}

QString nameOf(const RunSnapshot& run) {
    return toQString(run.start.model).section('/', -1);
}

QStringList textsIn(const RunSnapshot& run) {
    QStringList texts;
    if (!run.results.tokens.empty()) texts << "the text that it scored (" + toQString(run.start.text) + ')';
    if (run.start.isDump() && !run.results.tensors.empty()) texts << "parts of the dumped tensors";
    if (!run.results.replies.empty()) texts << "your prompts with their replies";
    return texts;
}

}  // namespace

void askToSave(QWidget& parent, Session& session, const Session::Continuation& then) {
    auto* dialog = new SaveDialog(parent, "Save the run", {"KVScope runs (*.kvs)"}, nameOf(*session.run()));

    const QStringList texts = textsIn(*session.run());
    const bool hasText = !texts.isEmpty();
    QLabel* notice = plainLabel("textNotice");
    notice->setText(hasText ? "The run holds " + texts.join(", and ") + ".\nAnyone who gets the file can read that."
                            : "This run holds no scored text, prompts or replies.");
    auto* leaveOut = new QCheckBox("&Leave the text out; all figures stay");
    leaveOut->setObjectName("leaveTextOut");
    leaveOut->setEnabled(hasText);
    dialog->addBeneath(notice);
    dialog->addBeneath(leaveOut);

    QObject::connect(dialog, &QFileDialog::fileSelected, &session, [&session, leaveOut, then](const QString& path) {
        session.save(path, leaveOut->isChecked() ? TextInRun::LeftOut : TextInRun::Kept, then);
    });
    dialog->open();
}

void askToExport(QWidget& parent, Session& session) {
    auto* dialog =
        new SaveDialog(parent, "Export a report",
                       {"Web page (*.html)", "PDF (*.pdf)", "Markdown (*.md)", "JSON (*.json)", "Table (*.csv)"},
                       nameOf(*session.run()));
    auto* quote = new QCheckBox("&Quote the text at the worst positions, and the replies (not in JSON or CSV)");
    quote->setObjectName("quoteText");
    quote->setToolTip("Without this, a report holds none of your text");
    quote->setEnabled(!textsIn(*session.run()).isEmpty());
    auto* copy = new QPushButton("Copy to the clipboard");
    copy->setObjectName("copyReport");
    copy->setToolTip("In place of a file. A PDF is copied as Markdown.");
    copy->setAutoDefault(false);
    auto* extras = new QWidget;
    auto* row = new QHBoxLayout(extras);
    row->setContentsMargins({});
    row->addWidget(quote, 1);
    row->addWidget(copy);
    dialog->addBeneath(extras);

    QObject::connect(dialog, &QFileDialog::fileSelected, &session, [&session, dialog, quote](const QString& path) {
        session.exportTo(path, reportMaker(dialog->suffix(), quote->isChecked()));
    });
    QObject::connect(copy, &QPushButton::clicked, &session, [&session, dialog, quote] {
        session.exportToClipboard(reportMaker(dialog->suffix().replace(".pdf", ".md"), quote->isChecked()));
        dialog->reject();
    });
    dialog->open();
}

Session::Exporter reportMaker(const QString& suffix, bool withText) {
    return [suffix, withText](const RunResults& run) {
        const VerdictCriteria criteria = run.criteria.value_or(VerdictCriteria{});
        const ExportOptions options{
            .criteria = criteria, .command = repeatCommandOf(run, criteria), .withText = withText};
        if (suffix == ".pdf") return pdfOf(reportDocument(run, options));
        return exportRun(run, exportKindOf("report" + suffix.toStdString()), options);
    };
}

void askWhichRun(QWidget& parent, const QString& title, const std::function<void(const QString&)>& then) {
    QFileDialog* dialog = newDialog(parent, title, runFilter);
    dialog->setFileMode(QFileDialog::ExistingFile);
    QObject::connect(dialog, &QFileDialog::fileSelected, &parent, then, Qt::QueuedConnection);
    dialog->open();
}

void askWhichPlan(QWidget& parent, const std::function<void(const QString&)>& then) {
    QFileDialog* dialog = newDialog(parent, "Add a plan", planFilter);
    dialog->setFileMode(QFileDialog::ExistingFile);
    QObject::connect(dialog, &QFileDialog::fileSelected, &parent, then);
    dialog->open();
}

void askWhereToSavePlan(QWidget& parent, const std::function<void(const QString&)>& then) {
    auto* dialog = new SaveDialog(parent, "Save the plan", {planFilter}, "plan");
    QObject::connect(dialog, &QFileDialog::fileSelected, &parent, then);
    dialog->open();
}

void askWhereToCalibrate(QWidget& parent, const std::function<void(const QString&)>& then) {
    auto* dialog =
        new SaveDialog(parent, "Name a new folder for the calibrated checkpoint", {"A new folder (*)"}, "calibrated");
    QObject::connect(dialog, &QFileDialog::fileSelected, &parent, then);
    dialog->open();
}

void addBrowsing(QLineEdit& field, const QString& title, QFileDialog::FileMode mode, const QString& filter) {
    QAction* browse =
        field.addAction(iconNamed(mode == QFileDialog::Directory ? "open" : "file"), QLineEdit::TrailingPosition);
    browse->setText(title + "…");
    QObject::connect(browse, &QAction::triggered, &field, [&field, title, mode, filter] {
        askWhichPaths(field, title, mode, filter,
                      [&field](const QStringList& paths) { field.setText(paths.join(pathSeparator)); });
    });
}

QString typedPath(const QString& text) {
    const QString typed = text.trimmed();
    return typed.startsWith("~/") ? QDir::homePath() + typed.mid(1) : typed;
}

void whenRunMayGo(QWidget& parent, Session& session, const Session::Continuation& then) {
    if (!session.unsaved()) return then();
    const bool going = session.state() == Session::State::Running;
    auto* question =
        new QMessageBox(QMessageBox::Question, "Unsaved run",
                        going ? "The run is still going and is not saved. Save what it has measured so far?"
                              : "The run on show is not saved. Save it first?",
                        QMessageBox::Save | QMessageBox::Discard | QMessageBox::Cancel, &parent);
    question->setAttribute(Qt::WA_DeleteOnClose);
    question->setDefaultButton(QMessageBox::Save);
    const auto answered = [&parent, &session, then](int answer) {
        if (answer == QMessageBox::Save) askToSave(parent, session, then);
        if (answer == QMessageBox::Discard) then();
    };
    QObject::connect(question, &QDialog::finished, &parent, answered, Qt::QueuedConnection);
    question->open();
}

}  // namespace kvscope

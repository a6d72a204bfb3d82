#include "app/window/file_dialogs.h"

#include <QCheckBox>
#include <QFileDialog>
#include <QGridLayout>
#include <QLineEdit>
#include <QMessageBox>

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

// Qt adds no default suffix to a name with a dot, such as "run v1.2". This adds it before Qt looks for a file to
// replace.
class SaveDialog : public QFileDialog {
public:
    SaveDialog(QWidget& parent, const QString& title, const QString& kind, const QString& name, const QString& suffix)
        : QFileDialog(&parent, title, {}, kind + " (*" + suffix + ')'), m_suffix(suffix) {
        setAttribute(Qt::WA_DeleteOnClose);
        setOption(DontUseNativeDialog);
        setAcceptMode(AcceptSave);
        selectFile(name + suffix);
    }

    void accept() override {
        const QString path = selectedFiles().value(0);
        if (!QFileInfo(path).isDir() && !path.endsWith(m_suffix, Qt::CaseInsensitive)) {
            findChild<QLineEdit*>("fileNameEdit")->setText(path + m_suffix);
        }
        QFileDialog::accept();
    }

private:
    QString m_suffix;
};

QString nameOf(const RunSnapshot& run) {
    return toQString(run.start.model).section('/', -1);
}

QStringList textsIn(const RunSnapshot& run) {
    QStringList texts;
    if (!run.results.tokens.empty()) texts << "the text that it scored (" + toQString(run.start.text) + ')';
    if (!run.results.replies.empty()) texts << "your prompts with their replies";
    return texts;
}

}  // namespace

void askToSave(QWidget& parent, Session& session, const Session::Continuation& then) {
    auto* dialog = new SaveDialog(parent, "Save the run", "KVScope runs", nameOf(*session.run()), ".kvs");

    const QStringList texts = textsIn(*session.run());
    const bool hasText = !texts.isEmpty();
    QLabel* notice = plainLabel("textNotice");
    notice->setText(hasText ? "The run holds " + texts.join(", and ") + ".\nAnyone who gets the file can read that."
                            : "This run holds no scored text, prompts or replies.");
    auto* leaveOut = new QCheckBox("&Leave the text out; all figures stay");
    leaveOut->setObjectName("leaveTextOut");
    leaveOut->setEnabled(hasText);
    auto* grid = qobject_cast<QGridLayout*>(dialog->layout());
    grid->addWidget(notice, grid->rowCount(), 0, 1, -1);
    grid->addWidget(leaveOut, grid->rowCount(), 0, 1, -1);

    QObject::connect(dialog, &QFileDialog::fileSelected, &session, [&session, leaveOut, then](const QString& path) {
        session.save(path, leaveOut->isChecked() ? TextInRun::LeftOut : TextInRun::Kept, then);
    });
    dialog->open();
}

void askToExport(QWidget& parent, Session& session) {
    auto* dialog = new SaveDialog(parent, "Export the results as JSON", "JSON", nameOf(*session.run()), ".json");
    QObject::connect(dialog, &QFileDialog::fileSelected, &session,
                     [&session](const QString& path) { session.exportJson(path, {}); });
    dialog->open();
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
    auto* dialog = new SaveDialog(parent, "Save the format as a plan", "Plans", "plan", ".json");
    QObject::connect(dialog, &QFileDialog::fileSelected, &parent, then);
    dialog->open();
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

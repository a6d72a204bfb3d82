#include "tests/window/driver.h"

#include <QAbstractButton>
#include <QComboBox>
#include <QFileDialog>
#include <QJsonArray>
#include <QJsonDocument>
#include <QLabel>
#include <QLineEdit>
#include <QMimeData>
#include <QProcess>
#include <QSettings>
#include <QTabBar>
#include <QTabWidget>
#include <QToolBar>
#include <QTreeWidget>
#include <QWindow>

#include "app/window/view_desk.h"
#include "tests/unit/tiny_model.h"

namespace kvscope::testing {
namespace {

constexpr int patienceMilliseconds = 60000;
constexpr int ctx = 64;
constexpr int tokenCount = 1 << 21;

void cacheTinyModel(const std::filesystem::path& cache) {
    const std::string commit(40, 'a');
    const std::filesystem::path folder =
        cache / ("models--" + QString::fromUtf8(defaultModel.data()).replace("/", "--").toStdString());
    writeTinyModel(folder / "snapshots" / commit);
    std::filesystem::create_directory(folder / "refs");
    writeFile(folder / "refs" / "main", commit);

    // A token for each character from the space on. It also stands in for all others.
    QJsonObject vocabulary;
    for (int id = 0; id < tinyVocabulary; ++id) vocabulary[QString(QChar(' ' + id))] = id;
    const QJsonObject model{{"type", "BPE"}, {"vocab", vocabulary}, {"merges", QJsonArray()}, {"unk_token", " "}};
    const QJsonObject tokenizer{{"model", model}, {"decoder", QJsonObject{{"type", "Fuse"}}}};
    writeFile(folder / "snapshots" / commit / "tokenizer.json", QJsonDocument(tokenizer).toJson().toStdString());
}

}  // namespace

void waitUntil(const std::function<bool()>& condition, const char* what) {
    if (!QTest::qWaitFor(condition, patienceMilliseconds)) qFatal("Waited in vain for %s", what);
}

Finished runProgram(const QString& program, const QStringList& arguments) {
    QProcess process;
    process.start(program, arguments);
    const bool exited = process.waitForFinished(patienceMilliseconds) && process.exitStatus() == QProcess::NormalExit;
    return {exited ? process.exitCode() : -1, process.readAllStandardError()};
}

QByteArray contentsOf(const QString& path) {
    QFile file(path);
    return file.open(QFile::ReadOnly) ? file.readAll() : QByteArray();
}

QJsonObject jsonIn(const QString& path) {
    return QJsonDocument::fromJson(contentsOf(path)).object();
}

Workshop::Workshop() {
    writeTinyModel(model().toStdString());
    writeTokens(tokens().toStdString(), tokenCount);
    QSettings::setPath(QSettings::NativeFormat, QSettings::UserScope, path("settings"));
    qputenv("XDG_CONFIG_HOME", path("settings").toUtf8());
    cacheTinyModel(path("hub").toStdString());
    qputenv("HF_HUB_CACHE", path("hub").toUtf8());
    qputenv("HF_HUB_OFFLINE", "1");
}

Launch Workshop::launch(int windows) const {
    Launch launch;
    launch.request.model = model().toStdString();
    launch.request.tokensPath = tokens().toStdString();
    launch.request.formats = {"fp8_e4m3", "q8_0", "q4_0"};
    launch.request.ctx = ctx;
    launch.request.windows = windows;
    launch.request.device = {.device = "cpu", .compute = "f32", .threads = 1};
    return launch;
}

QStringList Workshop::options(int windows) const {
    return QStringList{"--model", model(), "--tokens", tokens()} +
           QString(
               "--format fp8_e4m3 --format q8_0 --format q4_0 --device cpu --compute f32 --threads 1 --ctx %1 "
               "--windows %2")
               .arg(ctx)
               .arg(windows)
               .split(' ');
}

QString Workshop::script(const QString& name, const QString& body) const {
    writeFile(path(name).toStdString(), "#!/bin/sh\n" + body.toStdString() + '\n');
    QFile::setPermissions(path(name), QFile::ReadOwner | QFile::WriteOwner | QFile::ExeOwner);
    return path(name);
}

Driver::Driver(const Launch& launch, const QString& worker) : m_window(launch, worker) {
    QObject::connect(&m_window, &MainWindow::settled, [this](ExitStatus status) { m_settled << status; });
    m_window.resize(1366, 768);
    m_window.begin();
    m_window.show();
    waitUntil([this] { return m_window.isActiveWindow(); }, "the window");
}

QWidget& Driver::figure(const QString& name) {
    auto& widget = find<QWidget>(name);
    for (const QString& view : m_window.desk().names()) {
        if (find<QWidget>(view).isAncestorOf(&widget) && !find<QWidget>(view).isVisible()) showView(view);
    }
    QTest::qWait(0);
    return widget;
}

void Driver::click(const QString& button) {
    QWidget& widget = figure(button);
    waitUntil([&] { return widget.isVisible() && widget.isEnabled(); }, qPrintable(button));
    QTest::mouseClick(&widget, Qt::LeftButton);
}

void Driver::clickItem(const QString& list, const QString& text) {
    auto& tree = dynamic_cast<QTreeWidget&>(figure(list));
    const auto item = [&] { return tree.findItems(text, Qt::MatchExactly | Qt::MatchRecursive).value(0); };
    waitUntil([&] { return item() != nullptr; }, qPrintable(text));
    tree.scrollToItem(item());
    QTest::mouseClick(tree.viewport(), Qt::LeftButton, {}, tree.visualItemRect(item()).center());
}

void Driver::drop(const QStringList& paths) {
    QList<QUrl> urls;
    for (const QString& path : paths) urls << QUrl::fromLocalFile(path);
    QMimeData dragged;
    dragged.setUrls(urls);
    const QPoint place = m_window.rect().center();
    QDragEnterEvent entering(place, Qt::CopyAction, &dragged, Qt::LeftButton, {});
    QApplication::sendEvent(m_window.windowHandle(), &entering);
    QVERIFY(entering.isAccepted());
    QDropEvent dropping(place, Qt::CopyAction, &dragged, Qt::LeftButton, {});
    QApplication::sendEvent(m_window.windowHandle(), &dropping);
}

void Driver::press(const QString& command) {
    QTest::mouseClick(m_window.findChild<QToolBar*>()->widgetForAction(&find<QAction>(command)), Qt::LeftButton);
}

void Driver::shortcut(const QString& keys) {
    m_window.activateWindow();
    waitUntil([this] { return QApplication::activeWindow() == &m_window; }, "the window");
    QTest::keySequence(&m_window, QKeySequence(keys));
}

void Driver::type(const QString& field, const QString& text) {
    QWidget* widget = QApplication::activeModalWidget() != nullptr
                          ? QApplication::activeModalWidget()->findChild<QWidget*>(field)
                          : &figure(field);
    QTest::keyClick(widget, Qt::Key_A, Qt::ControlModifier);
    // In one event, as an input method gives it: keyClicks knows ASCII only.
    QTest::sendKeyEvent(QTest::Click, widget, Qt::Key_unknown, text, {});
}

void Driver::choose(const QString& comboBox, const QString& option) {
    auto& box = dynamic_cast<QComboBox&>(figure(comboBox));
    QTest::keyClick(&box, Qt::Key_Home);
    for (int index = 0; index < box.findText(option); ++index) QTest::keyClick(&box, Qt::Key_Down);
    QCOMPARE(box.currentText(), option);
}

void Driver::toggleFormat(const QString& name) {
    clickItem("formats", name);
    QTest::keyClick(&find<QWidget>("formats"), Qt::Key_Space);
}

void Driver::showView(const QString& name) {
    QTabBar* tabs = find<QTabWidget>("views").tabBar();
    for (int index = 0; index < tabs->count(); ++index) {
        if (tabs->tabText(index) == name) QTest::mouseClick(tabs, Qt::LeftButton, {}, tabs->tabRect(index).center());
    }
    QTest::qWait(0);
    QVERIFY(find<QWidget>(name).isVisible());
}

template <typename Dialog>
Dialog& Driver::dialog() {
    const auto modal = [] { return qobject_cast<Dialog*>(QApplication::activeModalWidget()); };
    waitUntil([&] { return modal() != nullptr && QApplication::activeWindow() == modal(); },
              Dialog::staticMetaObject.className());
    return *modal();
}

void Driver::answer(QMessageBox::StandardButton button) {
    QTest::mouseClick(dialog<QMessageBox>().button(button), Qt::LeftButton);
    QTest::qWait(0);
}

QWidget& Driver::fileDialog() {
    return dialog<QFileDialog>();
}

void Driver::pickFile(const QString& path) {
    auto* name = fileDialog().findChild<QLineEdit*>("fileNameEdit");
    type("fileNameEdit", path);
    if (QWidget* completions = QApplication::activePopupWidget()) QTest::keyClick(completions, Qt::Key_Escape);
    QCOMPARE(name->text(), path);
    QTest::keyClick(name, Qt::Key_Return);
}

ExitStatus Driver::settled() {
    waitUntil([this] { return !m_settled.isEmpty(); }, "a run or an opening to end");
    QTest::qWait(0);
    return m_settled.takeFirst();
}

void Driver::waitForStatus(const QString& start) {
    waitUntil([&] { return find<QLabel>("status").text().startsWith(start); }, qPrintable(start));
}

void Driver::waitForScores() {
    waitUntil([this] { return cell("q4_0", "KL (nats)").toDouble() > 0 && cell("q4_0", "Decode") != "-"; }, "scores");
}

QString Driver::waitForText(const QString& label, const QString& pattern) {
    const auto& shown = dynamic_cast<QLabel&>(figure(label));
    const auto matches = [&] { return shown.text().contains(QRegularExpression(pattern)); };
    if (!QTest::qWaitFor(matches, patienceMilliseconds))
        qFatal("%s says: %s", qPrintable(label), qPrintable(shown.text()));
    return shown.text();
}

QString Driver::banner() {
    const auto& message = find<QLabel>("message");
    return message.isVisible() ? message.text() : QString();
}

QStringList Driver::column(const QString& heading) {
    const QAbstractItemModel& model = *dynamic_cast<QAbstractItemView&>(figure("ranking")).model();
    QStringList cells;
    for (int column = 0; column < model.columnCount(); ++column) {
        if (model.headerData(column, Qt::Horizontal) != heading) continue;
        for (int row = 0; row < model.rowCount(); ++row) cells << model.index(row, column).data().toString();
    }
    return cells;
}

QString Driver::cell(const QString& format, const QString& heading) {
    return column(heading).value(column("Format").indexOf(format));
}

}  // namespace kvscope::testing

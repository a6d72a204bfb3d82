#pragma once

#include <QJsonObject>
#include <QMessageBox>
#include <QTemporaryDir>
#include <QTest>

#include "app/window/main_window.h"

namespace kvscope::testing {

// Ends the suite if the condition does not come true.
void waitUntil(const std::function<bool()>& condition, const char* what);

struct Finished {
    int status = 0;
    QString errors;
};

Finished runProgram(const QString& program, const QStringList& arguments);
QByteArray contentsOf(const QString& path);
QJsonObject jsonIn(const QString& path);

// A folder with a tiny model, token ids for it, and settings and a hub cache of its own. In that cache, the tiny model
// has a tokenizer and goes by the default model's name.
class Workshop {
public:
    Workshop();

    QString path(const QString& name) const { return m_folder.filePath(name); }
    QString model() const { return path("modèle <b>"); }
    QString tokens() const { return path("ids.json"); }

    // fp8_e4m3, q8_0 and q4_0 at 64 tokens of context. With 0 windows, it runs for far longer than a test waits.
    Launch launch(int windows) const;
    QStringList options(int windows) const;

    // A shell script to start in the worker's place.
    QString script(const QString& name, const QString& body) const;

private:
    QTemporaryDir m_folder;
};

// The real window, used through its mouse and keys.
class Driver {
public:
    explicit Driver(const Launch& launch, const QString& worker = KVSCOPE_CLI);

    MainWindow& window() { return m_window; }

    template <typename Widget>
    Widget& find(const QString& name) {
        auto* widget = m_window.findChild<Widget*>(name);
        if (widget == nullptr) throw std::runtime_error("The window has no " + name.toStdString());
        return *widget;
    }

    // Brings the view that holds it to the front first, as do all below that name a widget.
    QWidget& figure(const QString& name);

    void press(const QString& command);
    void click(const QString& button);
    void clickItem(const QString& list, const QString& text);
    void drop(const QStringList& paths);
    void shortcut(const QString& keys);
    void type(const QString& field, const QString& text);
    void choose(const QString& comboBox, const QString& option);
    void toggleFormat(const QString& name);
    void showView(const QString& name);

    void answer(QMessageBox::StandardButton button);
    QWidget& fileDialog();
    void pickFile(const QString& path);

    // For the next run or opening to be over.
    ExitStatus settled();
    void waitForStatus(const QString& start);
    void waitForScores();
    // Until the label's text matches. Gives that text.
    QString waitForText(const QString& label, const QString& pattern);

    // Empty while it is hidden.
    QString banner();
    // The table, from the top.
    QStringList column(const QString& heading);
    QString cell(const QString& format, const QString& heading);

private:
    template <typename Dialog>
    Dialog& dialog();

    MainWindow m_window;
    QList<ExitStatus> m_settled;
};

}  // namespace kvscope::testing

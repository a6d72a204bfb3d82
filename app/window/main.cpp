#include <QApplication>
#include <QLoggingCategory>
#include <QSettings>
#include <QTemporaryDir>
#include <cstdio>

#include "app/window/main_window.h"
#include "app/window/screenshots.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

// Gives the status of `work`, or prints what it throws.
int statusOf(const std::function<int()>& work) {
    try {
        return work();
    } catch (const std::exception& error) {
        static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
        return dynamic_cast<const InputError*>(&error) != nullptr ? ExitBadInput : ExitFailed;
    }
}

// Qt would abort with a message about its plugins.
void requireScreen(const Launch& launch) {
    for (const char* variable : {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"}) {
        if (!qEnvironmentVariableIsEmpty(variable)) return;
    }
    if (launch.screenshotFolder.empty()) {
        throw InputError("There is no display for the window. Use 'kvscope-cli compare', or --screenshot DIR.");
    }
    qputenv("QT_QPA_PLATFORM", "offscreen");
    // That platform warns of each thing that only a real screen can do.
    QLoggingCategory::setFilterRules("default.warning=false");
}

void exitWithScreenshots(MainWindow& window, const std::string& folder) {
    const auto finish = [&window, folder](ExitStatus status, const QString& cause) {
        if (!cause.isEmpty()) static_cast<void>(std::fprintf(stderr, "%s\n", qUtf8Printable(cause)));
        if (const Run& shown = window.selection().run(); shown && shown->start.recording) {
            static_cast<void>(std::fputs("The pictures show a recording, not a run on this machine.\n", stderr));
        }
        QCoreApplication::exit(statusOf([&] {
            if (status != ExitBadInput) saveScreenshots(window, folder);
            return status;
        }));
    };
    QObject::connect(&window, &MainWindow::settled, &window, finish,
                     Qt::ConnectionType(Qt::QueuedConnection | Qt::SingleShotConnection));
}

int run(int argc, char** argv) {
    const std::variant<Launch, ExitStatus> parsed = parseLaunch(argc, argv);
    if (const auto* status = std::get_if<ExitStatus>(&parsed)) return *status;
    const auto& launch = std::get<Launch>(parsed);
    requireScreen(launch);

    // The options are all ours.
    int qtArgumentCount = 1;
    const QApplication application(qtArgumentCount, argv);
    QApplication::setOrganizationName("kvscope");
    QApplication::setApplicationName("kvscope");
    QApplication::setDesktopFileName("kvscope");
    std::optional<QTemporaryDir> ownSettings;
    if (!launch.screenshotFolder.empty()) {
        // Pictures neither show nor change what the user has opened and arranged.
        QSettings::setPath(QSettings::NativeFormat, QSettings::UserScope, ownSettings.emplace().path());
        // Nor does picturing a saved run need the network, which the Start view's estimate might use.
        if (!launch.openPath.empty()) qputenv("HF_HUB_OFFLINE", "1");
    }
    MainWindow window(launch, QApplication::applicationDirPath() + "/kvscope-cli");
    if (!launch.screenshotFolder.empty()) exitWithScreenshots(window, launch.screenshotFolder);
    window.begin();
    window.show();
    return QApplication::exec();
}

}  // namespace
}  // namespace kvscope

int main(int argc, char** argv) {
    return kvscope::statusOf([&] { return kvscope::run(argc, argv); });
}

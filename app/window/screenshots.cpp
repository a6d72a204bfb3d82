#include "app/window/screenshots.h"

#include <QBuffer>
#include <QCoreApplication>
#include <QDeadlineTimer>
#include <QThread>

#include "app/window/main_window.h"
#include "app/window/start_view.h"
#include "app/window/view_desk.h"
#include "engine/support/files.h"

namespace kvscope {
namespace {

void letViewSettle(const StartView& start) {
    using namespace std::chrono_literals;
    const QDeadlineTimer patience(10s);
    // Layouts settle one level at a time, and figures redraw once they have their size.
    constexpr int layoutDepth = 8;
    for (int round = 0; round < layoutDepth; ++round) {
        QCoreApplication::processEvents();
        if (!start.isVisible() || !start.waiting() || patience.hasExpired()) continue;
        QThread::msleep(10);
        round = 0;
    }
}

}  // namespace

void saveScreenshots(MainWindow& window, const std::filesystem::path& folder) {
    for (const QString& name : window.desk().names()) {
        window.desk().bringToFront(name);
        letViewSettle(window.startView());
        QBuffer png;
        window.grab().save(&png, "PNG");
        writeFile(folder / (name.toLower() + ".png").toStdString(), png.data().toStdString());
    }
}

}  // namespace kvscope

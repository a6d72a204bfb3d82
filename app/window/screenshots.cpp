#include "app/window/screenshots.h"

#include <QBuffer>
#include <QCoreApplication>

#include "app/window/main_window.h"
#include "engine/support/files.h"
#include "views/view.h"

namespace kvscope {
namespace {

// Layouts settle one level at a time.
void settleLayouts() {
    constexpr int layoutDepth = 8;
    for (int level = 0; level < layoutDepth; ++level)
        QCoreApplication::sendPostedEvents(nullptr, QEvent::LayoutRequest);
}

void savePicture(QWidget& widget, const std::filesystem::path& path) {
    settleLayouts();
    QBuffer png;
    widget.grab().save(&png, "PNG");
    writeFile(path, png.data().toStdString());
}

}  // namespace

void saveScreenshots(MainWindow& window, const std::filesystem::path& folder) {
    window.forEachView([&](View& view) {
        settleLayouts();
        window.resize(window.width(), window.height() + view.missingHeight());
        savePicture(view, folder / (view.objectName().toLower() + ".png").toStdString());
    });
    savePicture(window, folder / "window.png");
}

}  // namespace kvscope

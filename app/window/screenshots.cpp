#include "app/window/screenshots.h"

#include <QBuffer>
#include <QCoreApplication>

#include "app/window/main_window.h"
#include "engine/support/files.h"
#include "views/view.h"

namespace kvscope {
namespace {

void savePicture(QWidget& widget, const std::filesystem::path& path) {
    // Layouts settle one level at a time.
    constexpr int layoutDepth = 6;
    for (int level = 0; level < layoutDepth; ++level)
        QCoreApplication::sendPostedEvents(nullptr, QEvent::LayoutRequest);
    QBuffer png;
    widget.grab().save(&png, "PNG");
    writeFile(path, png.data().toStdString());
}

}  // namespace

void saveScreenshots(MainWindow& window, const std::filesystem::path& folder) {
    window.forEachView(
        [&](View& view) { savePicture(view, folder / (view.objectName().toLower() + ".png").toStdString()); });
    savePicture(window, folder / "window.png");
}

}  // namespace kvscope

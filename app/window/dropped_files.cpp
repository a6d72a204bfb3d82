#include "app/window/dropped_files.h"

#include <QFile>
#include <QFileInfo>
#include <QMimeData>
#include <QUrl>

namespace kvscope {
namespace {

// Token ids are a JSON array, and a plan is an object.
bool opensAnObject(const QString& path) {
    constexpr int headBytes = 256;
    QFile file(path);
    return file.open(QFile::ReadOnly) && file.read(headBytes).contains('{');
}

DroppedFile classifyDropped(const QFileInfo& file) {
    using enum DroppedFile::Kind;
    const QString path = file.absoluteFilePath();
    const QString suffix = file.suffix().toLower();
    if (file.isDir()) return {ModelFolder, path};
    if (suffix == "safetensors" || file.fileName() == "config.json") return {ModelFolder, file.absolutePath()};
    if (suffix == "kvs") return {SavedRun, path};
    if (suffix == "json" && file.isFile()) return {opensAnObject(path) ? Plan : TokenIds, path};
    return {Text, path};
}

}  // namespace

QList<DroppedFile> droppedFiles(const QMimeData& dropped) {
    QList<DroppedFile> files;
    for (const QUrl& url : dropped.urls()) {
        if (url.isLocalFile()) files << classifyDropped(QFileInfo(url.toLocalFile()));
    }
    return files;
}

}  // namespace kvscope

#include "app/window/dropped_files.h"

#include <QDir>
#include <QFile>
#include <QFileInfo>
#include <QMimeData>
#include <QUrl>

#include "engine/catalog/cached_models.h"
#include "engine/records/input_requests.h"

namespace kvscope {
namespace {

// Token ids are a JSON array, and a plan is an object.
bool opensAnObject(const QString& path) {
    constexpr int headBytes = 256;
    QFile file(path);
    return file.open(QFile::ReadOnly) && file.read(headBytes).contains('{');
}

// Also one that is not whole, so that the worker says what it lacks.
bool holdsAModel(const QDir& folder) {
    return !folder.entryList({"config.json", "tokenizer.json", "*.safetensors", "*.gguf", "snapshots"}).isEmpty();
}

DroppedFile classifyDropped(const QFileInfo& file) {
    using enum DroppedFile::Kind;
    const QString path = file.absoluteFilePath();
    const QString suffix = file.suffix().toLower();
    if (looksLikeDump(path.toStdString())) return {Dump, path};
    if (file.isDir()) return {holdsAModel(path) ? ModelPath : Text, path};
    if (suffix == "safetensors" || file.fileName() == "config.json") return {ModelPath, file.absolutePath()};
    if (isModelFile(path.toStdString())) return {ModelPath, path};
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

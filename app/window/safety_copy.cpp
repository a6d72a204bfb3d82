#include "app/window/safety_copy.h"

#include <QUuid>

namespace kvscope {

std::unique_ptr<SafetyCopy> SafetyCopy::make(const QString& folder) {
    // Runs hold the user's text.
    const auto ownerOnly = QFile::ReadOwner | QFile::WriteOwner | QFile::ExeOwner;
    if (folder.isEmpty() || !QDir().mkpath(folder) || !QFile::setPermissions(folder, ownerOnly)) return nullptr;
    auto copy =
        std::make_unique<SafetyCopy>(QDir(folder).filePath(QUuid::createUuid().toString(QUuid::Id128) + ".kvs"));
    if (!copy->lock()) return nullptr;
    copy->adopt();
    return copy;
}

std::unique_ptr<SafetyCopy> SafetyCopy::findLeftBehind(const QString& folder) {
    if (folder.isEmpty()) return nullptr;
    for (const QFileInfo& file : QDir(folder).entryInfoList({"*.kvs"}, QDir::Files, QDir::Time)) {
        auto copy = std::make_unique<SafetyCopy>(file.filePath());
        if (copy->lock()) return copy;
    }
    return nullptr;
}

SafetyCopy::~SafetyCopy() {
    if (m_owned) QFile::remove(m_path);
}

bool SafetyCopy::lock() {
    // A lock is then stale only if its process is gone, however old it is.
    m_lock.setStaleLockTime(0);
    return m_lock.tryLock();
}

}  // namespace kvscope

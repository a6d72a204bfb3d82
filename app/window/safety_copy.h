#pragma once

#include <QDir>
#include <QLockFile>
#include <memory>

namespace kvscope {

// A file of the run that a window holds, so that it outlives a crash. Destroying this deletes the file.
class SafetyCopy {
public:
    // A new one in the folder. Null if none can be kept there, or the folder's name is empty.
    static std::unique_ptr<SafetyCopy> make(const QString& folder);
    // The newest that a window left behind, or null. It stays on disk unless adopted.
    static std::unique_ptr<SafetyCopy> findLeftBehind(const QString& folder);

    explicit SafetyCopy(const QString& path) : m_path(path), m_lock(path + ".lock") {}
    ~SafetyCopy();

    const QString& path() const { return m_path; }
    void adopt() { m_owned = true; }

private:
    bool lock();

    QString m_path;
    QLockFile m_lock;  // tells other windows that this one is alive
    bool m_owned = false;
};

}  // namespace kvscope

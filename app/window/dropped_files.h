#pragma once

#include <QList>
#include <QString>

class QMimeData;

namespace kvscope {

struct DroppedFile {
    enum class Kind : uint8_t { SavedRun, ModelPath, Text, TokenIds, Plan, Dump };

    Kind kind;
    QString path;
};

// The local files and folders among what is dragged, and what each is for. A file of a model stands for its folder.
QList<DroppedFile> droppedFiles(const QMimeData& dropped);

}  // namespace kvscope

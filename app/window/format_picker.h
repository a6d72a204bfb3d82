#pragma once

#include <QWidget>
#include <string>
#include <vector>

class QListWidget;

namespace kvscope {

// The formats to compare: a list to tick, and a way to add one that sets K and V apart.
class FormatPicker : public QWidget {
public:
    // The ticked ones come first, in their order, and then the other presets.
    explicit FormatPicker(const std::vector<std::string>& ticked);

    std::vector<std::string> formats() const;

private:
    void addItem(const QString& name, Qt::CheckState state);
    void tick(const QString& name);

    QListWidget* m_list;
};

QStringList presetNames();

}  // namespace kvscope

#pragma once

#include <QWidget>

#include "engine/records/compare_request.h"

class QComboBox;
class QFormLayout;
class QLineEdit;
class QSpinBox;

namespace kvscope {

class FormatPicker;

// A field for each of compare's options. It checks only typed formats; the worker checks the rest.
class SetupPanel : public QWidget {
public:
    explicit SetupPanel(const CompareRequest& request);

    CompareRequest request() const;

private:
    void addSources(QFormLayout& form, const CompareRequest& request);
    QWidget* rareOptions(const CompareRequest& request);

    QLineEdit* m_model = nullptr;
    QComboBox* m_textKind = nullptr;
    QLineEdit* m_text = nullptr;
    QSpinBox* m_ctx = nullptr;
    QSpinBox* m_windows = nullptr;
    QComboBox* m_device = nullptr;
    QComboBox* m_compute = nullptr;
    QComboBox* m_reference = nullptr;
    QSpinBox* m_threads = nullptr;
    QSpinBox* m_pageTokens = nullptr;
    QSpinBox* m_chunk = nullptr;
    FormatPicker* m_formats;
};

}  // namespace kvscope

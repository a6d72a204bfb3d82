#pragma once

#include <QStringList>

#include "engine/format/format.h"

// What the set-up says about formats, before any model is known.
namespace kvscope {

struct FormatCheck {
    bool valid = false;
    QString bits;     // for each value; "plan" for a plan, whose layers differ
    QString message;  // its size, or the parser's error
};

FormatCheck checkFormat(const QString& typed);

// Of one engine, or of all.
QStringList presetNames(std::string_view engine = {});

QString bitsAbout();
// Both are HTML.
QString presetTooltip(const Preset& preset);
QString axesTooltip();

}  // namespace kvscope

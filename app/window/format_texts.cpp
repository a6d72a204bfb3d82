#include "app/window/format_texts.h"

#include "engine/format/axis_table.h"
#include "engine/records/metrics.h"
#include "engine/support/input_error.h"
#include "engine/support/wording.h"
#include "views/style.h"

namespace kvscope {
namespace {

constexpr int usualHeadDim = 128;

}  // namespace

FormatCheck checkFormat(const QString& typed) {
    try {
        const Format format = parseFormat(typed.toStdString());
        if (isPlanFile(format.name)) return {true, "plan", "A plan, which can set each layer apart."};
        const QString bits = toQString(metrics::bitsPerValue.format(bitsPerValue(format.usual, usualHeadDim)));
        const QString weights = format.weights.rounds() ? " Weights: " + toQString(format.weights.text()) + '.' : "";
        return {true, bits, QString("%1 bits a value at a head size of %2.").arg(bits).arg(usualHeadDim) + weights};
    } catch (const InputError& error) {
        return {false, "?", QString::fromUtf8(error.what())};
    }
}

QStringList presetNames(std::string_view engine) {
    QStringList names;
    for (const Preset& preset : presets()) {
        if (engine.empty() || preset.engine == engine) names << toQString(preset.name);
    }
    return names;
}

QString bitsAbout() {
    return toQString(metrics::bitsPerValue.description) +
           QString(" At a head size of %1, without the tokens and layers that stay unquantized.").arg(usualHeadDim);
}

QString presetTooltip(const Preset& preset) {
    const auto html = [](const std::string& text) { return toQString(text).toHtmlEscaped(); };
    QString text = "<b>" + html(preset.name) + "</b>: " + html(preset.about) + "<table cellspacing=3>";
    for (const auto& [label, value] : {std::pair("Flag", preset.flag),
                                       {"Follows", preset.version},
                                       {"Kernels", preset.backend},
                                       {"Verified", preset.verified},
                                       {"Differs", preset.differs},
                                       {"Notes", joined(preset.notes, " ")}}) {
        if (!value.empty()) text += QString("<tr><td><i>%1</i></td><td>%2</td></tr>").arg(label, html(value));
    }
    return text + "</table>";
}

QString axesTooltip() {
    QStringList names;
    for (const Axis& axis : axes()) names << toQString(axis.name);
    return plainTooltip(
        "A preset or an element, then +axis or +axis=value, as in q4_0+sinks=4+k.centre+rotate. "
        "Double-click a format in the list to start from it. 'kvscope-cli formats --axes' explains "
        "the axes: " +
        names.join(", ") + '.');
}

}  // namespace kvscope

#include "app/window/theme.h"

#include <QActionGroup>
#include <QApplication>
#include <QFile>
#include <QMenu>
#include <QSettings>

#include "views/style.h"

// The macro cannot be used in a namespace.
static void loadIcons() {
    Q_INIT_RESOURCE(icons);
}

namespace kvscope {
namespace {

constexpr auto themeKey = "theme";

QPalette paletteOf(const QColor& window, const QColor& base, const QColor& text) {
    QPalette palette(window, window);
    palette.setColor(QPalette::Base, base);
    palette.setColor(QPalette::Text, text);
    palette.setColor(QPalette::AlternateBase, inkColour(palette, 0.035));
    palette.setColor(QPalette::PlaceholderText, inkColour(palette, mutedInk));
    palette.setColor(QPalette::Highlight, 0x2f7fd0);
    palette.setColor(QPalette::HighlightedText, Qt::white);
    for (const QPalette::ColorRole role : {QPalette::Text, QPalette::WindowText, QPalette::ButtonText}) {
        palette.setColor(role, text);
        palette.setColor(QPalette::Disabled, role, inkColour(palette, 0.42));
    }
    return palette;
}

QPalette paletteNamed(const QString& name) {
    if (name == "Light") return paletteOf(0xf1f2f4, 0xffffff, 0x1c1f24);
    if (name == "Dark") return paletteOf(0x2b2e33, 0x1c1e22, 0xe4e6ea);
    return {};
}

}  // namespace

QIcon iconNamed(const QString& name) {
    loadIcons();
    const QString path = ":/icons/" + name + ".svg";
    return QFile::exists(path) ? QIcon(path) : QIcon();
}

void addThemeActions(QMenu& menu, const QString& wanted) {
    // A palette that sets no role leaves all to the system.
    const auto apply = [](const QString& name) {
        QPalette palette = paletteNamed(name);
        if (name == "System") palette.setResolveMask(0);
        QApplication::setPalette(palette);
    };
    const QString chosen = wanted.isEmpty() ? QSettings().value(themeKey, "System").toString() : wanted;
    auto* group = new QActionGroup(&menu);
    for (const QString name : {"System", "Light", "Dark"}) {
        QAction* action = group->addAction(menu.addAction(name + " colours"));
        action->setObjectName("theme" + name);
        action->setShortcut(QKeySequence("Ctrl+Shift+" + (name == "System" ? "Y" : name.left(1))));
        action->setCheckable(true);
        action->setChecked(name == chosen);
        if (name == chosen) apply(name);
        QObject::connect(action, &QAction::triggered, [name, apply] {
            QSettings().setValue(themeKey, name);
            apply(name);
        });
    }
}

}  // namespace kvscope

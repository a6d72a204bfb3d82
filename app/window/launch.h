#pragma once

#include <QSize>
#include <QString>
#include <string>
#include <variant>

#include "app/options/verdict_options.h"
#include "engine/records/compare_request.h"

namespace kvscope {

constexpr QSize usualWindowSize{1440, 900};

// What the command line asks of the window.
struct Launch {
    CompareRequest request;
    VerdictOptions verdict;
    std::string target;    // the command that reaches another machine
    std::string openPath;  // of a saved run or a dump
    std::string storedAs;  // the format of the engine that made that dump
    bool runAtOnce = false;
    // Both take the first run only, so that a second cannot overwrite it.
    std::string runPath;
    std::string jsonPath;
    std::string baselinePath;
    std::string screenshotFolder;
    QString safetyFolder;  // where unsaved runs outlive a crash; empty for nowhere
    QSize size;            // invalid for the last start's
    std::string theme;     // "System", "Light" or "Dark"; empty for the one chosen last
};

// Gives a status if there is nothing more to do, as after --help or a message about bad usage. Throws InputError for an
// output that cannot be written.
std::variant<Launch, ExitStatus> parseLaunch(int argc, char** argv);

}  // namespace kvscope

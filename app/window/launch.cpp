#include "app/window/launch.h"

#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <QStandardPaths>
#include <QStringList>
#include <format>

#include "app/options/compare_options.h"
#include "engine/format/weight_scheme.h"
#include "engine/records/input_requests.h"
#include "engine/support/files.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

void prepareScreenshotFolder(const std::filesystem::path& folder) {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) {
        throw InputError("Cannot make the folder {}: {}. Choose another for --screenshot.", folder.string(),
                         error.message());
    }
    requireWritable(folder / "start.png");
}

QSize parseWindowSize(const std::string& typed) {
    constexpr QSize smallest(640, 480);
    constexpr QSize largest(8192, 8192);
    const QStringList sides = QString::fromStdString(typed).split('x', Qt::KeepEmptyParts, Qt::CaseInsensitive);
    const QSize size(sides.value(0).toInt(), sides.value(1).toInt());
    if (sides.size() == 2 && size == size.expandedTo(smallest).boundedTo(largest)) return size;
    throw CLI::ValidationError("--size", std::format("'{}' is not a size from {}x{} to {}x{}.", typed, smallest.width(),
                                                     smallest.height(), largest.width(), largest.height()));
}

// A saved run takes none of the options of a set-up, and a dump only some.
void refuseIdleOptions(std::span<CLI::Option* const> options, const std::string& openPath) {
    static const QStringList ofDumps{"--format", "--device", "--compute", "--threads", "--page-size", "--out"};
    const bool isDump = looksLikeDump(openPath);
    for (const CLI::Option* option : options) {
        const bool applies = openPath.empty() || (isDump && ofDumps.contains(option->get_name().c_str()));
        if (!applies && !option->empty()) throw CLI::ExcludesError(option->get_name(), isDump ? "a dump" : "RUN.kvs");
    }
}

}  // namespace

std::variant<Launch, ExitStatus> parseLaunch(int argc, char** argv) {
    Launch launch;
    CLI::App app("Shows a language model running through quantized KV caches side by side.", "kvscope");
    app.set_version_flag("--version", "KVScope " KVSCOPE_VERSION);
    const std::vector<CLI::Option*> general = app.get_options();
    addCompareOptions(app, launch.request);
    std::vector<std::string> weights;
    addWeightsOption(app, weights);
    app.add_flag("--run", launch.runAtOnce, "Start the comparison at once");
    app.add_option("--out", launch.runPath, "Save the first run as it goes, text included")->type_name("RUN.kvs");
    const std::vector<CLI::Option*> earlier = app.get_options();
    auto* opened =
        app.add_option("RUN.kvs", launch.openPath, "A saved run to open, or a dump to inspect")->type_name("");
    app.add_option("--stored-as", launch.storedAs, "Of a dump, the engine's format")->type_name("F")->needs(opened);
    addVerdictOptions(app, launch.verdict);
    app.add_option("--on", launch.target, "Run the worker through this command, such as 'ssh HOST'")
        ->type_name("COMMAND");
    app.add_option("--json", launch.jsonPath, "Write the first run's results as JSON")->type_name("OUT.json");
    app.add_option("--screenshot", launch.screenshotFolder, "Run or open, save a PNG of each view and exit")
        ->type_name("DIR");
    app.add_option("--baseline", launch.baselinePath, "A saved run to compare with")->type_name("RUN.kvs");
    app.add_option_function<std::string>(
           "--size", [&](const std::string& typed) { launch.size = parseWindowSize(typed); },
           "The window's size, as in 1366x768")
        ->type_name("WxH");
    app.add_option("--theme", launch.theme, "Colours for this start")
        ->transform(CLI::IsMember({"System", "Light", "Dark"}, CLI::ignore_case));
    refuseEmptyValues(app);
    try {
        app.parse(argc, argv);
        refuseIdleOptions(std::span(earlier).subspan(general.size()), launch.openPath);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? ExitDone : ExitBadInput;
    }

    const std::string engine = launch.verdict.criteria().engine;
    if (!engine.empty() && app.count("--format") == 0) launch.request.formats = formatsOfEngine(engine);
    launch.request.formats = crossedWithWeights(launch.request.formats, launch.request.reference, weights);
    if (!launch.screenshotFolder.empty()) {
        prepareScreenshotFolder(launch.screenshotFolder);
        if (!launch.size.isValid()) launch.size = usualWindowSize;
        launch.runAtOnce = launch.openPath.empty();
    } else {
        launch.safetyFolder =
            QStandardPaths::writableLocation(QStandardPaths::GenericDataLocation) + "/kvscope/unsaved";
    }
    std::vector<std::filesystem::path> inputs = inputsOf(launch.request);
    inputs.insert(inputs.end(), {launch.openPath, launch.baselinePath});
    if (looksLikeDump(launch.openPath)) inputs.append_range(inputsOf(InspectRequest{{.paths = {launch.openPath}}}));
    requireOutputs({launch.runPath, launch.jsonPath}, inputs);
    return launch;
}

}  // namespace kvscope

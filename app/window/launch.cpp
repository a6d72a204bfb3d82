#include "app/window/launch.h"

#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "app/options/compare_options.h"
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
    requireWritable(folder / "window.png");
}

}  // namespace

std::variant<Launch, ExitStatus> parseLaunch(int argc, char** argv) {
    Launch launch;
    CLI::App app("Shows a language model running through quantized KV caches side by side.", "kvscope");
    app.set_version_flag("--version", "KVScope " KVSCOPE_VERSION);
    const std::vector<CLI::Option*> general = app.get_options();
    addCompareOptions(app, launch.request);
    app.add_flag("--run", launch.runAtOnce, "Start the comparison at once");
    app.add_option("--out", launch.runPath, "Save the first run as it goes, text included")->type_name("RUN.kvs");
    const std::vector<CLI::Option*> earlier = app.get_options();
    CLI::Option* saved = app.add_option("RUN.kvs", launch.openPath, "A saved run to open")->type_name("");
    for (size_t index = general.size(); index < earlier.size(); ++index) earlier[index]->excludes(saved);
    app.add_option("--json", launch.jsonPath, "Write the first run's results as JSON")->type_name("OUT.json");
    app.add_option("--screenshot", launch.screenshotFolder, "Run or open, save a PNG of each view and exit")
        ->type_name("DIR");
    refuseEmptyValues(app);
    try {
        app.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? ExitDone : ExitBadInput;
    }

    if (!launch.screenshotFolder.empty()) {
        prepareScreenshotFolder(launch.screenshotFolder);
        launch.runAtOnce = launch.openPath.empty();
    }
    std::vector<std::filesystem::path> inputs = inputsOf(launch.request);
    inputs.emplace_back(launch.openPath);
    requireOutputs({launch.runPath, launch.jsonPath}, inputs);
    return launch;
}

}  // namespace kvscope

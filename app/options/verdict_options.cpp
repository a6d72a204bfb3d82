#include "app/options/verdict_options.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <format>

#include "app/options/command_line.h"
#include "engine/records/worker_request.h"
#include "engine/report/privacy.h"
#include "engine/support/input_error.h"
#include "engine/support/resources.h"
#include "engine/support/wording.h"

namespace kvscope {

VerdictCriteria VerdictOptions::criteria() const {
    VerdictCriteria criteria{engine.empty() ? "" : findEngine(engine)};
    if (maxKl.empty()) return criteria;
    const char* const last = maxKl.data() + maxKl.size();
    const auto [end, error] = std::from_chars(maxKl.data(), last, criteria.klLimit);
    if (error != std::errc{} || end != last || !std::isfinite(criteria.klLimit) || criteria.klLimit <= 0)
        throw InputError("--max-kl is '{}', but it must be a number of nats above 0, such as 0.01.", maxKl);
    return criteria;
}

void addVerdictOptions(CLI::App& command, VerdictOptions& options) {
    command.add_option("--engine", options.engine, "Choose among the formats of: " + joined(engineNames(), ", "))
        ->type_name("E");
    command
        .add_option("--max-kl", options.maxKl,
                    std::format("The KL to stay under (default: {}); if given, exit with 3 unless a format passes",
                                defaultKlLimit))
        ->type_name("X");
}

ExitStatus gateStatus(const RunResults& results, const VerdictOptions& options) {
    if (options.maxKl.empty()) return ExitDone;
    if (results.partial()) return ExitFailed;
    return verdictOf(results, summarize(results), options.criteria()).namesAFormat() ? ExitDone : ExitOverKlLimit;
}

std::string repeatCommandOf(const RunResults& results, const VerdictCriteria& criteria) {
    const RunResults run = withoutPrivateNames(results);
    const std::string& text = run.start.value().text;
    CompareRequest request = earlierRun(run).request;
    request.device.threads = 0;
    // A run keeps the file's name, but not the option that named it. Given ids have no texts.
    const bool wereIds = run.tokenTexts.empty() && (!run.tokens.empty() || lowerCase(text).ends_with(".json"));
    if (text != resources::defaultTextName) (wereIds ? request.tokensPath : request.textPath) = text;
    std::string line = commandLineOf(request);
    if (!criteria.engine.empty()) line += " --engine " + shellQuoted(criteria.engine);
    if (criteria.klLimit != defaultKlLimit) line += std::format(" --max-kl {}", criteria.klLimit);
    return line;
}

}  // namespace kvscope

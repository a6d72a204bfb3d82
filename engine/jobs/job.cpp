#include "engine/jobs/job.h"

#include <optional>

#include "engine/support/input_error.h"
#include "engine/support/wording.h"
#include "kernels/device_full.h"

namespace kvscope {
namespace {

constexpr double secondsBetweenReports = 0.1;
constexpr double secondsBeforeEstimate = 0.5;

}  // namespace

void Job::beginActivity(std::string activity) {
    m_activity = std::move(activity);
    m_sinceBegin = {};
    m_firstFraction = -1;
    m_nextReportSeconds = 0;
}

void Job::advance(double fraction) {
    if (m_stopRequested) throw Stopped();
    if (m_firstFraction < 0) m_firstFraction = fraction;
    const double seconds = m_sinceBegin.seconds();
    if (seconds < m_nextReportSeconds) return;
    m_nextReportSeconds = seconds + secondsBetweenReports;
    const bool canEstimate = seconds > secondsBeforeEstimate && fraction > m_firstFraction;
    send(Progress{m_activity, fraction, canEstimate ? seconds * (1 - fraction) / (fraction - m_firstFraction) : -1});
}

DownloadProgress Job::downloadProgress() {
    return [this](const std::string& file, int64_t doneBytes, int64_t totalBytes) {
        const auto total = static_cast<double>(totalBytes);
        const std::string activity = "Downloading " + file + (total > 0 ? " (" + formatBytes(total) + ")" : "");
        if (activity != m_activity) beginActivity(activity);
        advance(total > 0 ? static_cast<double>(doneBytes) / total : 0);
    };
}

RunEnd outcomeOf(const std::function<void()>& work) {
    try {
        work();
        return {};
    } catch (const Stopped&) {
        return {Outcome::Stopped, {}};
    } catch (const DeviceFull&) {
        return {Outcome::Failed,
                "The GPU is out of memory; other programs may be using it. Use a smaller --ctx, fewer "
                "formats or --device cpu."};
    } catch (const std::bad_alloc&) {
        return {Outcome::Failed, "Out of memory. Use a smaller --ctx or fewer formats."};
    } catch (const InputError& error) {
        return {Outcome::Refused, error.what()};
    } catch (const std::exception& error) {
        return {Outcome::Failed, error.what()};
    }
}

RunEnd runToItsEnd(Job& job, const std::function<void(const BeginRun& begin)>& work) {
    std::optional<Stopwatch> sinceStart;
    const auto begin = [&](const RunStart& start) {
        job.send(start);
        sinceStart.emplace();
    };
    RunEnd end = outcomeOf([&] { work(begin); });
    if (sinceStart && end.outcome == Outcome::Refused) end.outcome = Outcome::Failed;
    end.seconds = sinceStart ? sinceStart->seconds() : 0;
    job.send(end);
    return end;
}

}  // namespace kvscope

#include <format>

#include "app/cli/commands.h"
#include "engine/records/run_file.h"
#include "engine/support/input_error.h"

namespace kvscope {

void runSplice(const std::string& qualityPath, const std::string& kernelsPath, const std::string& outPath) {
    requireOutputs({outPath}, {qualityPath, kernelsPath});
    RunResults run = openRun(qualityPath);
    const RunResults timed = openRun(kernelsPath);
    RunStart& start = run.start.value();
    const RunStart& other = timed.start.value();
    if (start.layers != other.layers || start.ctx != other.ctx || start.windows != other.windows ||
        start.pageTokens != other.pageTokens ||
        !std::ranges::equal(start.lanes, other.lanes, {}, &LaneInfo::name, &LaneInfo::name)) {
        throw InputError("{} and {} differ in their layers, formats, context, windows or page size. Record both alike.",
                         qualityPath, kernelsPath);
    }
    start.recording = true;
    run.otherKernelSource = timed.kernelSource();
    run.otherKernelSource->note =
        std::format("Timed in a run of its own, on {}, which has the same layers and heads.", other.model);
    run.kernels = timed.kernels;
    run.timeline = timed.timeline;
    run.sweep = timed.sweep;
    saveRun(outPath, run, TextInRun::Kept);
}

}  // namespace kvscope

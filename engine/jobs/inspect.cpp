#include "engine/jobs/inspect.h"

#include <algorithm>

#include "engine/jobs/dump_statistics.h"
#include "engine/jobs/engine_checker.h"
#include "engine/jobs/inspector.h"
#include "engine/jobs/model_hash.h"
#include "engine/jobs/run_description.h"
#include "engine/records/input_wording.h"
#include "engine/support/folder_files.h"
#include "engine/support/input_error.h"

namespace kvscope {
namespace {

std::string losslessFormatOf(Scalar type) {
    return type == Scalar::F32 ? "fp32" : type == Scalar::F16 ? "fp16" : "bf16";
}

DumpSource withoutDumpFolders(DumpSource source) {
    for (auto* paths : {&source.paths, &source.dequantizedPaths})
        std::ranges::transform(*paths, paths->begin(), lastComponentOf);
    if (isPlanFile(source.storedAs)) source.storedAs = lastComponentOf(source.storedAs);
    return source;
}

class Inspection {
public:
    // Checks all that it can.
    Inspection(const InspectRequest& request, Job& job)
        : m_request(request), m_job(job), m_dump(request.dump), m_type(m_dump.type()) {
        // Layers that the dump lacks keep their numbers, and stay unmeasured.
        m_layers.assign(layers().back().index + 1, layers().front().shape());
        for (const DumpLayer& layer : layers()) m_layers[layer.index] = layer.shape();
        std::vector<std::string> names = request.formats;
        const int formatLane = chooseEnginesLane(names);
        m_formats = parseLanes(losslessFormatOf(m_type), names);
        for (const Format& format : m_formats) requireCacheOnly(format, "inspect");
        std::vector<CacheShape> shapes;
        for (const Format& format : m_formats)
            shapes.push_back(shapeCache(format, m_layers, m_type, request.device.pageTokens, ctx()));
        DeviceRequest device = request.device;
        device.compute = "f32";
        m_device = openDevice(device);
        Backend& backend = *m_device.backend;
        if (formatLane >= 0) {
            m_cacheLane = anyLayer([](const DumpLayer& layer) { return !layer.engines.empty(); })
                              ? static_cast<int>(m_formats.size())
                              : -1;
            m_formatLane = formatLane;
            m_checker.emplace(backend, shapes[formatLane], formatLane, m_cacheLane, job);
        }
        m_statistics.emplace(backend, std::move(shapes), job);
        double bytes = 0;
        for (const DumpLayer& layer : layers())
            bytes = std::max({bytes, m_statistics->bytesFor(layer), m_checker ? m_checker->bytesFor(layer) : 0});
        requireMemory(backend, {{"one layer", bytes}}, "Dump fewer tokens, or use fewer formats.");
    }

    RunStart start() const {
        RunStart start;
        start.version = KVSCOPE_VERSION;
        start.dump = withoutDumpFolders(m_request.dump);
        start.model = start.dump.paths.front() + (start.dump.paths.size() > 1 ? " and more" : "");
        start.family = "dump";
        start.text = "dumped tensors";
        start.modelHash = sampledHashOf({}, m_dump.tensors());
        ModelDescription model;
        model.layers = m_layers;
        start.layers = layerInfosOf(model);
        start.ctx = ctx();
        start.windows = layers().front().sequences();
        start.pageTokens = m_request.device.pageTokens;
        start.positionsPerBin = Inspector::positionsPerBinFor(ctx());
        start.attentionSamples = ErrorProbe::samplesFor(ctx());
        start.device = m_device.backend->info().name;
        start.compute = m_device.computeName();
        start.timer = m_device.backend->info().timer;
        start.origin = {{}, {}, m_request.device.device, {}, m_request.device.threads};
        start.standInQueries = anyLayer([](const DumpLayer& layer) { return !layer.queries; });
        describeLanes(start);
        start.notes = notes(start);
        return start;
    }

    void run() {
        m_job.beginActivity("Inspecting the dump");
        const auto count = static_cast<double>(layers().size());
        for (double done = 0; const DumpLayer& layer : layers()) {
            m_statistics->measure(layer, [&](double share) { m_job.advance((done + share) / count); });
            ++done;
            for (int sequence = 0; m_checker && sequence < layer.sequences(); ++sequence) {
                m_job.advance(done / count);
                m_checker->check(layer, sequence);
            }
        }
        m_statistics->finish();
        if (m_checker) m_checker->finish();
    }

private:
    const std::vector<DumpLayer>& layers() const { return m_dump.layers(); }
    int ctx() const { return layers().front().tokens(); }
    bool anyLayer(bool (*holds)(const DumpLayer&)) const { return std::ranges::any_of(layers(), holds); }

    // Adds it to the formats if need be. -1 if the dump holds nothing of the engine's.
    int chooseEnginesLane(std::vector<std::string>& names) const {
        const std::string& stored = m_request.dump.storedAs;
        if (!anyLayer([](const DumpLayer& layer) { return !layer.engines.empty() || layer.output; })) {
            if (stored.empty()) return -1;
            throw InputError(
                "--stored-as is for checking an engine, but the dump holds neither its cache nor its attention output. "
                "Add one, or use --format.");
        }
        // Beside an output alone, the only format is as likely one to try as the engine's.
        const bool hasCache = anyLayer([](const DumpLayer& layer) { return !layer.engines.empty(); });
        if (stored.empty() && (names.size() != 1 || !hasCache)) {
            throw InputError(
                "The dump holds the engine's cache or attention output. Name the format that the engine stores with "
                "--stored-as, such as bf16, vllm:fp8 or q8_0.");
        }
        if (std::ssize(names) + 2 > mostFormats) throw InputError("Give at most {} formats.", mostFormats - 2);
        if (stored.empty()) return 1;
        const bool isListed = std::ranges::contains(names, stored);
        if (!isListed && stored == losslessFormatOf(m_type)) return 0;
        if (!isListed) names.insert(names.begin(), stored);
        return 1 + static_cast<int>(std::ranges::find(names, stored) - names.begin());
    }

    void describeLanes(RunStart& start) const {
        for (const Format& format : m_formats) {
            start.lanes.push_back(describeLane(format, m_layers, m_type, start.pageTokens, ctx()));
            if (layers().size() < m_layers.size()) start.lanes.back().sequenceBytes.clear();
        }
        if (m_cacheLane < 0) return;
        const LaneInfo meant = start.lanes[m_formatLane];
        start.lanes.push_back({.name = std::string(enginesCacheName), .sides = {}, .bitsPerValue = meant.bitsPerValue});
        start.lanes.back().about = "What the engine's own cache reads back.";
    }

    std::vector<std::string> notes(const RunStart& start) const {
        std::vector<std::string> notes = m_dump.notes();
        if (layers().size() < m_layers.size())
            notes.push_back(
                std::format("Only {} of the layers are measured, and memory counts those.", layers().size()));
        if (start.standInQueries)
            notes.emplace_back("The dump has no Q, so attention errors are those of seeded random queries.");
        if (anyLayer(
                [](const DumpLayer& layer) { return layer.queries && layer.queries->tokens() < layer.tokens() / 2; }))
            notes.emplace_back(
                "The dump has few queries, so the formats' attention errors reuse them at other positions.");
        notes.append_range(m_device.notes);
        return notes;
    }

    const InspectRequest& m_request;
    Job& m_job;
    Dump m_dump;
    Scalar m_type;
    std::vector<LayerDescription> m_layers;
    std::vector<Format> m_formats;
    Device m_device;
    int m_formatLane = -1;
    int m_cacheLane = -1;
    std::optional<DumpStatistics> m_statistics;
    std::optional<EngineChecker> m_checker;
};

}  // namespace

RunEnd inspect(const InspectRequest& request, Job& job) {
    return runToItsEnd(job, [&](const BeginRun& begin) {
        if (request.dump.paths.empty()) throw InputError("Name the dump's files, or their folder.");
        Inspection inspection(request, job);
        begin(inspection.start());
        inspection.run();
    });
}

}  // namespace kvscope

#include "engine/jobs/bench_model.h"

#include <algorithm>
#include <format>
#include <random>

#include "engine/forward/forward_pass.h"
#include "engine/jobs/bench_checks.h"
#include "engine/jobs/bench_data.h"
#include "engine/jobs/bench_timer.h"
#include "engine/jobs/model_setup.h"

namespace kvscope {
namespace {

// Caches are filled with prompts of this length, so that a format which holds a prompt raw needs little room for it.
constexpr int promptTokens = 2048;
constexpr int warmingSteps = 2;
constexpr int profiledSteps = 5;
constexpr int eagerSteps = 7;
constexpr int graphAttempts = 2;  // the first may fall on a step where scratch memory grows
constexpr int graphLaunches = 25;
constexpr int spareTokens = 32;  // for all of those steps, and for rounds that are repeated

// A graph repeats one step's launches.
bool launchesVary(const CacheShape& shape) {
    return std::ranges::any_of(shape.layers, [](const CacheLayer& layer) {
        return std::ranges::any_of(layer.format.sides, [](const SideFormat& side) {
            return side.timing.moment == Moment::Blocks || side.timing.moment == Moment::Redo;
        });
    });
}

// Cuts a step into sections: the cache's store and attention, and the model's kernels between them.
class StepSections : public StepObserver {
public:
    StepSections(Sections& sections, WorkLabel label) : m_sections(sections), m_label(std::move(label)) {}

    void beginModel() { beginAs("model", WorkLabel::noLayer); }
    void enter(int /*lane*/, int layer) override { m_layer = layer; }
    void begin(Phase phase) override { beginAs(phase == Phase::Store ? "store" : "decode", m_layer); }

    void end(Phase phase, const KernelCost& cost) override {
        beginModel();
        if (phase == Phase::Attend)
            attention = {attention.bytes + cost.bytes, 0, attention.operations + cost.operations};
    }

    KernelCost attention;

private:
    void beginAs(const char* phase, int layer) {
        m_sections.begin({m_label.lane, layer, phase, m_label.batch, m_label.ctx});
    }

    Sections& m_sections;
    WorkLabel m_label;
    int m_layer = 0;
};

// A batch of sequences in one format, which grow by a token in each step.
class DecodingBatch {
public:
    DecodingBatch(Backend& backend, const Model& model, const PassPlan& plan)
        : m_backend(backend), m_model(model.description()), m_pass(backend, model, plan) {}

    // Also checks attention, before the model's own tokens make the scores large.
    double fill(std::span<const int> lengths, const std::function<void()>& heartbeat) {
        KvCache& cache = m_pass.cache(0);
        const PassPlan& plan = m_pass.plan();
        const auto batch = static_cast<int>(lengths.size());
        const SeededTokens tokens(m_backend, plan.compute, plan.longestSequence(), plan.kvWidth);
        const BenchActivations activations(m_backend, widestLayer(m_model), plan.compute,
                                           std::max(batch, promptTokens));
        cache.shuffleFreePages(1);
        std::mt19937 random(1);
        std::vector<Sequence> sequences;
        for (const int length : lengths) {
            const Sequence sequence = sequences.emplace_back(cache.open());
            for (int first = 0; first < length; first += promptTokens) {
                tokens.fill(cache, sequence, {first, std::min(length, first + promptTokens)},
                            activations.queries(promptTokens));
                heartbeat();
            }
            m_step.feeds.push_back({sequence, 1, length, false});
            m_step.tokens.push_back(static_cast<int32_t>(random() % m_model.vocabularySize));
        }
        const int layer = cache.plan().shape.middleCachedLayer();
        const int width = m_model.layers[layer].queryHeads * m_model.layers[layer].headDim;
        const Attended call{layer, sequences, activations.queries(batch).columns(0, width),
                            activations.output(batch).columns(0, width)};
        CacheObserver unobserved;
        cache.attend(layer, sequences, call.queries, call.output, 1, unobserved);
        const double error = attentionError(cache, call);
        m_pass.workspace().release();
        return error;
    }

    void measureKernels(Sections& sections, int lane, BenchRow& row) {
        for (int index = 0; index < warmingSteps; ++index) step();
        std::map<std::string, Samples> byPhase;
        std::map<std::string, Samples> byName;
        Samples whole;
        const auto round = [&] {
            StepSections observer(sections, {.lane = lane, .batch = row.batch, .ctx = row.ctx});
            observer.beginModel();
            step(observer);
            row.bytes = observer.attention.bytes;
            row.operations = observer.attention.operations;
        };
        while (whole.count() < profiledSteps) {
            const Sections::Taken taken = timeRound(m_backend, sections, round, row.conditions);
            std::map<std::string, double> phases{{"store", 0}, {"decode", 0}, {"model", 0}};
            std::map<std::string, double> names;
            for (const TimedKernel& kernel : taken.timeline.kernels) {
                const bool labelled = kernel.section != TimedKernel::noSection;
                phases[labelled ? taken.labels.at(kernel.section).phase : "model"] += kernel.nanoseconds / 1000;
                if (!kernel.name.empty()) names[kernel.name] += kernel.nanoseconds / 1000;
            }
            for (const auto& [phase, microseconds] : phases) byPhase[phase].add(microseconds);
            for (const auto& [name, microseconds] : names) byName[name].add(microseconds);
            whole.add(phases["store"] + phases["decode"] + phases["model"]);
        }
        row.samples = whole.count();
        row.microseconds = whole.median();
        row.spread = whole.spread();
        for (const auto& [name, samples] : byName) row.parts[name] = samples.median();
        row.step = {byPhase["decode"].median(), byPhase["store"].median()};
    }

    // Nothing may use the batch after this.
    void measureWall(bool inGraph, BenchRow& row) {
        Samples wall = timeWall(m_backend, [this] { step(); }, eagerSteps);
        if (row.step) row.step->eagerWallMicroseconds = wall.median();
        for (int attempt = 0; inGraph && !row.graph && !m_cutShort && attempt < graphAttempts; ++attempt) {
            const std::function<void()> graph = runAsGraph(m_backend, [this] { step(); });
            row.graph = static_cast<bool>(graph);
            if (!graph) continue;
            spoilRows(m_backend, m_logits);
            wall = timeWall(m_backend, graph, graphLaunches);
        }
        row.wallMicroseconds = wall.median();
        row.wallSpread = wall.spread();
        row.scratchBytes = m_pass.workspace().heldBytes();
        const auto isFinite = [](float logit) { return std::isfinite(logit); };
        if (!std::ranges::all_of(downloadRows(m_backend, m_logits), isFinite)) row.relativeError = NAN;
    }

    static LayerDescription widestLayer(const ModelDescription& model) {
        return std::ranges::max(model.layers, {},
                                [](const LayerDescription& each) { return each.queryHeads * each.headDim; });
    }

private:
    void step() {
        StepObserver unobserved;
        step(unobserved);
    }

    void step(StepObserver& observer) {
        m_cutShort = true;
        m_pass.step(m_step, 0, observer);
        m_logits = m_pass.logits(0, static_cast<int>(m_step.tokens.size()));
        m_cutShort = false;
    }

    Backend& m_backend;
    const ModelDescription& m_model;
    ForwardPass m_pass;
    LaneStep m_step;
    Rows m_logits;
    bool m_cutShort = false;
};

PassPlan planFor(const ModelSetup& setup, const Format& format, int batch, int ctx) {
    const ModelDescription& model = setup.description();
    const Scalar compute = setup.device().compute;
    const CacheDemand demand{batch, ctx + spareTokens, std::min(ctx, promptTokens), std::max(batch, promptTokens)};
    PassPlan plan =
        planPass(model, {setup.shapeOf(format, demand.longestSequence)}, demand, compute, setup.backend().info());
    // The prompts go straight into the cache.
    plan.stepTokens = plan.logitPositions = batch;
    return plan;
}

}  // namespace

BenchResults benchModel(const BenchRequest& request, const std::vector<Format>& formats, Job& job) {
    ModelSetup setup(job, request.model, formats, request.device);
    Backend& backend = setup.backend();
    const ModelDescription& description = setup.description();
    const LayerDescription widest = DecodingBatch::widestLayer(description);
    const int largestBatch = std::ranges::max(request.batches);
    const int largestContext = std::ranges::max(request.contexts);
    std::vector<PassPlan> largest;
    largest.reserve(formats.size());
    for (const Format& format : formats) largest.push_back(planFor(setup, format, largestBatch, largestContext));
    const auto bytesOfPlan = [&](const PassPlan& plan) {
        return cacheBytesOf(plan) + workingBytesOf(plan, description);
    };
    setup.requireRoomFor(std::ranges::max(largest, {}, bytesOfPlan),
                         BenchActivations::bytesFor(widest, std::max(largestBatch, promptTokens)) +
                             SeededTokens::bytesFor(largestContext),
                         std::string(benchMemoryAdvice));
    const Model model = setup.loadModel();

    BenchResults results = resultsOn(setup.device(), request);
    const bool graphs = hasGraphs(backend);
    if (!graphs) results.note("This device has no graphs.");
    if (description.diffusionBlock > 0)
        results.note(std::format("A step here is one token a sequence, though this model takes blocks of {}.",
                                 description.diffusionBlock));
    Sections sections(backend, job.trace());
    const auto total = static_cast<double>(request.batches.size() * request.contexts.size() * formats.size());
    const auto heartbeat = [&] { job.advance(static_cast<double>(results.rows.size()) / total); };
    job.beginActivity("Decoding");
    sweep(request, formats.size(), results, [&](int batch, int ctx, int lane) {
        const PassPlan plan = planFor(setup, formats[lane], batch, ctx);
        const bool varies = launchesVary(plan.lanes.front().shape);
        BenchRow row{std::string(wholeModel),
                     formats[lane].name,
                     {widest.queryHeads, widest.kvHeads, widest.headDim},
                     batch,
                     ctx};
        DecodingBatch decoding(backend, model, plan);
        row.relativeError = decoding.fill(seededLengths(batch, ctx, request.ragged), heartbeat);
        decoding.measureKernels(sections, lane, row);
        decoding.measureWall(graphs && !varies, row);
        if (varies) {
            results.note(
                std::format("{} quantizes only in some steps, so it has no graph, and its median step "
                            "leaves that work out.",
                            row.format));
        } else if (graphs && !row.graph) {
            results.note(std::format("{} has no graph where its step waits for the host or allocates.", row.format));
        }
        results.rows.push_back(std::move(row));
    });
    return results;
}

}  // namespace kvscope

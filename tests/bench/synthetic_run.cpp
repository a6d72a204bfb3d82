#include "tests/bench/synthetic_run.h"

#include <algorithm>
#include <cmath>
#include <format>
#include <numbers>
#include <random>

namespace kvscope::testing {
namespace {

constexpr int layerCount = 80;
constexpr int kvHeads = 8;
constexpr int headDim = 128;
constexpr int laneCount = 13;
constexpr int ctx = 131072;
constexpr int windowCount = 2;
constexpr int pageTokens = 16;
constexpr int vocabulary = 32000;
constexpr int stepTokens = 512;
constexpr int64_t valuesPerToken = int64_t{layerCount} * kvHeads * headDim * sideCount;

int codeBitsOf(int lane) {
    return lane == 0 ? 16 : 8 - (lane - 1) / 2;
}

int64_t tokenBytesOf(int lane) {
    return valuesPerToken * codeBitsOf(lane) / 8;
}

// Relative, and larger with each lane.
double errorOf(int lane) {
    return lane == 0 ? 0 : 0.004 * std::pow(std::numbers::sqrt2, lane);
}

class Synthesizer {
public:
    explicit Synthesizer(const std::function<void(const Record&)>& send) : m_send(send) {}

    void run() {
        m_send(start());
        sendVocabulary();
        for (int window = 0; window < windowCount; ++window) {
            WindowTokens tokens{window, std::vector<int32_t>(ctx)};
            std::ranges::generate(tokens.tokens, [this] { return token(); });
            m_send(tokens);
            if (window == 0) sendLayers();
            for (int position = ctx / 2; position < ctx - 1; position += stepTokens) {
                m_send(scores(window, position));
                if ((position + stepTokens) % (ctx / 8) == 0) sendMemory(position + stepTokens);
            }
            sendLayers();
            sendKernels(window);
            if (window > 0) continue;
            m_send(NoiseFloor{1e-5, 128});
            sendTensors();
        }
        sendSweep();
        m_send(RunEnd{});
    }

private:
    float near(double value) { return static_cast<float>(value) * m_spread(m_random); }
    int32_t token() { return static_cast<int32_t>(m_random() % vocabulary); }

    static RunStart start() {
        RunStart start;
        start.model = "synthetic";
        start.text = "seeded numbers";
        start.layers.assign(layerCount, {8 * kvHeads, kvHeads, headDim, 0});
        for (int lane = 0; lane < laneCount; ++lane) {
            const SideInfo side{.codeBits = codeBitsOf(lane),
                                .scaled = lane > 0,
                                .smallestLevel = 1,
                                .largestLevel = std::exp2(static_cast<float>(codeBitsOf(lane) - 1)),
                                .followsValues = lane > 0};
            LaneInfo info{std::format("format_{}", lane), {side, side}, static_cast<double>(side.codeBits)};
            for (int64_t tokens = 1; tokens <= ctx; tokens *= 2)
                info.sequenceBytes.push_back(tokens * tokenBytesOf(lane));
            start.lanes.push_back(info);
        }
        start.ctx = start.trainedPositions = ctx;
        start.windows = windowCount;
        start.pageTokens = pageTokens;
        start.positionsPerBin = ctx / positionBins;
        start.attentionSamples = 64;
        start.device = "no device";
        start.compute = "bf16";
        start.timer = "steady_clock";
        return start;
    }

    void sendVocabulary() {
        TokenTexts texts;
        for (int id = 0; id < vocabulary; ++id) {
            texts.tokens.push_back(id);
            texts.texts.push_back(std::format(" w{:x}", id));
        }
        m_send(texts);
    }

    Histogram histogram(int middleBin) {
        constexpr int bins = 48;
        Histogram made{middleBin - bins / 2, {}};
        for (int bin = -bins / 2; bin < bins / 2; ++bin) {
            made.counts.push_back(1 + static_cast<uint64_t>(near(1e5 * std::exp(-bin * bin / 60.0))));
        }
        return made;
    }

    std::vector<Fold> series(double level) {
        std::vector<Fold> bins(positionBins);
        for (Fold& bin : bins) {
            const float middle = near(level);
            bin = {middle / 2, middle * 2, middle * stepTokens, stepTokens};
        }
        return bins;
    }

    void sendLayers() {
        for (int layer = 0; layer < layerCount; ++layer) {
            LayerValues values{layer, decltype(LayerValues::heads)(kvHeads)};
            for (auto& sides : values.heads) {
                for (ValueStats& side : sides) {
                    side = {histogram(magnitudeBin(1)), std::vector<float>(headDim), series(4)};
                    std::ranges::generate(side.channelPeaks, [this] { return near(8); });
                }
            }
            m_send(values);
            for (int lane = 0; lane < laneCount; ++lane) {
                LayerStats stats{lane, layer, std::vector<HeadStats>(kvHeads)};
                for (HeadStats& head : stats.heads) head = headStats(lane);
                m_send(stats);
            }
        }
    }

    HeadStats headStats(int lane) {
        const auto error = [&] { return lane == 0 ? ErrorSums{} : ErrorSums{1, std::pow(near(errorOf(lane)), 2)}; };
        HeadStats head{{}, error()};
        for (SideStats& side : head.sides) {
            side.values = uint64_t{ctx} * headDim;
            side.error = error();
            if (lane == 0) continue;
            side.flushed = static_cast<uint64_t>(near(errorOf(lane) * ctx));
            side.codesUsed.front() = m_random();
            side.scales = histogram(magnitudeBin(near(errorOf(lane))));
            side.scalesByPosition = series(errorOf(lane));
        }
        return head;
    }

    Scores scores(int window, int first) {
        Scores made{window, first, std::vector<LaneScores>(laneCount)};
        for (int lane = 0; LaneScores& scores : made.lanes) {
            for (int position = first; position < std::min(first + stepTokens, ctx - 1); ++position) {
                scores.kl.push_back(near(near(errorOf(lane) * errorOf(lane))));
                scores.targetLogProbability.push_back(-near(2));
                scores.agrees.push_back(near(errorOf(lane)) < 0.3 ? 1 : 0);
                for (int rank = 1; rank <= candidateCount; ++rank) {
                    scores.candidates.push_back(token());
                    scores.candidateLogProbabilities.push_back(-static_cast<float>(rank) - near(0.1));
                }
            }
            ++lane;
        }
        return made;
    }

    void sendMemory(int tokens) {
        for (int lane = 0; lane < laneCount; ++lane) {
            const int64_t bytes = tokenBytesOf(lane);
            MemoryUse use{.lane = lane,
                          .tokens = tokens,
                          .codeBytes = tokens * bytes,
                          .freeBytes = (ctx - tokens) * bytes,
                          .bytesPerToken = static_cast<double>(bytes)};
            use.pages.codes = {{PageState::Used, tokens / pageTokens}};
            if (tokens < ctx) use.pages.codes.push_back({PageState::Free, (ctx - tokens) / pageTokens});
            use.pages.codePageBytes = pageTokens * bytes;
            m_send(use);
        }
    }

    void sendKernels(int window) {
        KernelTimeline timeline{window, ctx - stepTokens, stepTokens, {}};
        const std::array<std::string, 3> kernels{"store", "prefill", "decode"};
        for (int lane = 0; lane < laneCount; ++lane) {
            const auto bytes = static_cast<double>(ctx * tokenBytesOf(lane));
            for (const std::string& kernel : kernels) {
                m_send(KernelTime{lane, window, kernel, layerCount, near(bytes / 1500), bytes, bytes, bytes / 3000});
            }
        }
        double clock = 0;
        for (size_t index = 0; index < KernelTimeline::mostEvents; ++index) {
            const std::string& kernel = kernels[index % kernels.size()];
            const WorkLabel label{static_cast<int>(index / kernels.size() % laneCount),
                                  static_cast<int>(index * layerCount / KernelTimeline::mostEvents), kernel};
            timeline.events.push_back({kernel, label, clock, near(20000)});
            clock += timeline.events.back().nanoseconds;
        }
        m_send(timeline);
    }

    // The same three heads for every lane.
    void sendTensors() {
        for (int index = 0; index < 3 * sideCount * (laneCount - 1); ++index) {
            HeadTensor tensor;
            tensor.side = static_cast<Side>(index % sideCount);
            tensor.layer = index / sideCount % 3;
            tensor.lane = 1 + index / sideCount / 3;
            tensor.storage.assign(stretchTokens, TokenStorage::Coded);
            const auto scale = static_cast<float>(errorOf(tensor.lane));
            for (int value = 0; value < stretchTokens * headDim; ++value) {
                tensor.originals.push_back(std::log(near(1)));
                tensor.levels.push_back(std::round(tensor.originals.back() / scale));
                tensor.codes.push_back(static_cast<uint8_t>(static_cast<int>(tensor.levels.back())));
                tensor.scales.push_back(scale);
                tensor.dequantized.push_back(tensor.levels.back() * scale);
            }
            m_send(tensor);
        }
    }

    void sendSweep() {
        DecodeSweep sweep{{"no device", "steady_clock", "bf16", {}}, {}, {}};
        for (const int batch : {1, 8, 64}) {
            for (int tokens = 256; tokens <= ctx; tokens *= 2) {
                for (int lane = 0; lane < laneCount; ++lane) {
                    const auto bytes = static_cast<double>(tokenBytesOf(lane) * tokens * batch) / layerCount;
                    sweep.points.push_back({lane, batch, tokens, 5 + lane + bytes / 2e6, bytes, bytes / 3e6});
                }
            }
        }
        m_send(sweep);
    }

    const std::function<void(const Record&)>& m_send;
    std::mt19937 m_random{1};
    std::lognormal_distribution<float> m_spread{0, 0.4F};
};

}  // namespace

void makeSyntheticRun(const std::function<void(const Record&)>& send) {
    Synthesizer(send).run();
}

}  // namespace kvscope::testing

#include "engine/records/resampling.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

namespace kvscope {
namespace {

constexpr int drawCount = 2000;
constexpr size_t fewestBlocks = 8;
constexpr size_t wantedBlocks = 16;
constexpr size_t mostBlocks = 256;
constexpr size_t shortestBlock = 32;

struct Block {
    double positions = 0;
    std::vector<double> klSums;  // [lane]

    void add(const Scores& window, size_t first, size_t end) {
        positions += static_cast<double>(end - first);
        klSums.resize(window.lanes.size());
        for (size_t lane = 0; lane < klSums.size(); ++lane) {
            const float* kl = window.lanes[lane].kl.data();
            klSums[lane] = std::accumulate(kl + first, kl + end, klSums[lane]);
        }
    }
};

// Few windows are cut up; very many are joined, which bounds the time that the draws take.
std::vector<Block> blocksOf(std::span<const Scores> windows) {
    std::vector<Block> blocks;
    for (size_t index = 0; index < windows.size(); ++index) {
        const size_t positions = windows[index].lanes.front().kl.size();
        const size_t parts = std::clamp<size_t>(positions / shortestBlock, 1, divideUp(wantedBlocks, windows.size()));
        for (size_t part = 0; part < parts; ++part) {
            if (index % divideUp(windows.size(), mostBlocks) == 0) blocks.emplace_back();
            blocks.back().add(windows[index], part * positions / parts, (part + 1) * positions / parts);
        }
    }
    return blocks;
}

// The share of draws to leave out at each end. Plain percentiles (0.025) are too narrow for few blocks, so they are
// widened until they match Student's interval on normal data.
double tailShare(double blocks) {
    constexpr double z = 1.959964;
    const double freedom = blocks - 1;
    // Student's quantile as a series in 1 / freedom; within 0.4% from 8 blocks on.
    const double t = z + (std::pow(z, 3) + z) / (4 * freedom) +
                     (5 * std::pow(z, 5) + 16 * std::pow(z, 3) + 3 * z) / (96 * freedom * freedom);
    return std::erfc(t * std::sqrt(blocks / freedom) / std::numbers::sqrt2) / 2;
}

}  // namespace

KlResampling::KlResampling(std::span<const Scores> windows) {
    const std::vector<Block> blocks = blocksOf(windows);
    m_blocks = blocks.size();
    if (m_blocks < fewestBlocks) return;
    m_means.resize(windows.front().lanes.size());
    std::mt19937 random(1);
    std::vector<double> sums;
    for (int draw = 0; draw < drawCount; ++draw) {
        double positions = 0;
        sums.assign(m_means.size(), 0);
        for (size_t taken = 0; taken < m_blocks; ++taken) {
            const Block& block = blocks[random() * m_blocks >> 32];
            positions += block.positions;
            for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += block.klSums[lane];
        }
        for (size_t lane = 0; lane < sums.size(); ++lane) m_means[lane].push_back(sums[lane] / positions);
    }
}

std::optional<Interval> KlResampling::mean(int lane) const {
    if (m_means.empty()) return std::nullopt;
    return middleOf(m_means[lane]);
}

std::optional<Interval> KlResampling::difference(int lane, int minusLane) const {
    if (m_means.empty()) return std::nullopt;
    std::vector<double> differences(drawCount);
    std::ranges::transform(m_means[lane], m_means[minusLane], differences.begin(), std::minus());
    return middleOf(std::move(differences));
}

Interval KlResampling::middleOf(std::vector<double> draws) const {
    const double tail = tailShare(static_cast<double>(m_blocks));
    return {quantile(draws, tail), quantile(draws, 1 - tail)};
}

double quantile(std::span<double> values, double share) {
    const double place = share * static_cast<double>(values.size() - 1);
    const auto below = values.begin() + static_cast<ptrdiff_t>(place);
    std::ranges::nth_element(values, below);
    if (below + 1 == values.end()) return *below;
    return std::lerp(*below, *std::min_element(below + 1, values.end()), place - std::floor(place));
}

}  // namespace kvscope

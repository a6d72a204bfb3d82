#include "engine/checkpoint/stored_planes.h"

#include <algorithm>
#include <array>
#include <climits>
#include <format>

#include "engine/checkpoint/weight_files.h"

namespace kvscope {
namespace {

struct FloatCell {
    std::string_view dtype;
    CellType type;
    int bits;
};

constexpr auto floatCells = std::to_array<FloatCell>({{"F32", CellType::F32, 32},
                                                      {"F16", CellType::F16, 16},
                                                      {"BF16", CellType::Bf16, 16},
                                                      {"F8_E4M3", CellType::E4m3, 8},
                                                      {"F8_E5M2", CellType::E5m2, 8},
                                                      {"F8_E8M0", CellType::E8m0, 8},
                                                      {"U8", CellType::E8m0, 8}});

}  // namespace

WeightPlane packedPlane(const TensorShelf::Entry& entry, CellType type, int bits, PlaneOrder order, int64_t lines) {
    const size_t bytes = entry.tensor->bytes.size();
    if (lines < 1 || lines > INT_MAX || bytes % lines != 0)
        TensorShelf::refuse(entry, "has a shape that fits no layer");
    return {.data = entry.file->alignedBytes(entry.name),
            .type = type,
            .order = order,
            .bits = bits,
            .lines = static_cast<int>(lines),
            .lineBytes = bytes / lines};
}

WeightPlane floatPlane(const TensorShelf::Entry& entry, PlaneOrder order, int64_t lines) {
    const auto* cell = std::ranges::find(floatCells, entry.tensor->dtype, &FloatCell::dtype);
    if (cell == floatCells.end()) {
        TensorShelf::refuse(entry,
                            std::format("has the type {}, which KVScope does not read there", entry.tensor->dtype));
    }
    return packedPlane(entry, cell->type, cell->bits, order, lines);
}

WeightPlane shareOf(WeightPlane plane, int index, int count) {
    plane.lines /= count;
    plane.data += index * plane.bytes();
    return plane;
}

void requireDtype(const TensorShelf::Entry& entry, std::string_view dtype) {
    if (entry.tensor->dtype == dtype) return;
    TensorShelf::refuse(entry,
                        std::format("has the type {}, but config.json calls for {}", entry.tensor->dtype, dtype));
}

int64_t wordsFor(int64_t cells, int bits) {
    return divideUp<int64_t>(cells * bits, 32);
}

std::vector<float> scalesOf(const TensorShelf::Entry& entry, int count) {
    const HostTensor tensor = entry.file->floats(entry.name);
    if (std::cmp_not_equal(tensor.size(), count)) TensorShelf::requireShape(entry, {count});
    std::vector<float> scales = valuesOf(tensor);
    if (!std::ranges::all_of(scales, [](float scale) { return scale > 0 && isFinite(scale); }))
        TensorShelf::refuse(entry, "holds a scale that is not a positive number");
    return scales;
}

}  // namespace kvscope

#include "engine/jobs/stored_codes.h"

#include <format>
#include <unordered_map>

#include "kernels/codes.h"

namespace kvscope {
namespace {

struct ValuePlace {
    int token;
    int head;
    int channel;
};

// The inverse of Regrouping::originOf.
ValuePlace storedPlaceOf(const Regrouping& how, ValuePlace value) {
    const int group = how.groupSize;
    if (how.grouping == Grouping::Channels) return value;
    if (how.grouping == Grouping::Tokens) {
        const int place = value.channel * group + value.token % group;
        return {value.token / group * group + place / how.headDim, value.head, place % how.headDim};
    }
    const int64_t width = int64_t{how.heads} * how.headDim;
    const int64_t groups = how.tokens * width / group;
    const int64_t flat = (int64_t{value.head} * how.tokens + value.token) * how.headDim + value.channel;
    const int64_t stored = flat % groups * group + flat / groups;
    return {static_cast<int>(stored / width), static_cast<int>(stored % width / how.headDim),
            static_cast<int>(stored % how.headDim)};
}

// A sequence's codes on the host. Each tile is downloaded when it is first asked for.
class HostTiles {
public:
    HostTiles(const LayerStore& store, Sequence sequence) : m_store(store), m_sequence(sequence) {}

    StoredRow row(int token, int head) {
        const PagedCache& pool = m_store.pool(false);
        const CacheView& view = m_store.view(false);
        StoredRow row = view.row(slotOf(pool.blockTable(m_sequence).data(), token, pool.pageTokens()), head);
        std::vector<std::byte>& tile = m_tiles[row.tile];
        if (tile.empty()) {
            tile.resize(view.layout.tileBytes);
            m_store.backend().download(tile.data(), row.tile, tile.size());
        }
        row.tile = tile.data();
        return row;
    }

private:
    const LayerStore& m_store;
    Sequence m_sequence;
    std::unordered_map<const std::byte*, std::vector<std::byte>> m_tiles;
};

std::vector<float> headScalesOf(const LayerStore& store, Side side) {
    const CacheView& view = store.view(false);
    std::vector<float> scales(view.layout.heads, 1);
    if (view.headScales != nullptr)
        store.backend().download(scales.data(), view.headScales + side * scales.size(), scales.size() * sizeof(float));
    return scales;
}

TokenStorage storageOf(int position, const Coded& coded, int sinks) {
    if (position < sinks) return TokenStorage::Raw;
    if (position < coded.tokens) return TokenStorage::Coded;
    return position < coded.restored ? TokenStorage::Restored : TokenStorage::Raw;
}

std::string scaleSharing(const CacheLayer& layer, Side side) {
    const int group = layer.codes.sides[side].quantizer.groupSize;
    if (!layer.hasScales(side)) return "Each value is cast alone, with no scale.";
    if (layer.codes.sides[side].groups == 0) return "All of the head's tokens share one scale.";
    switch (layer.format.sides[side].grouping) {
    case Grouping::Channels:
        return std::format("{} neighbouring channels of a token share a scale.", group);
    case Grouping::Tokens:
        return std::format("{} consecutive tokens of a channel share a scale.", group);
    case Grouping::Strided:
        return std::format("{} values spread evenly over the layer's heads and tokens share a scale.", group);
    }
    std::unreachable();
}

std::string meaningOf(const CacheLayer& layer, Side side) {
    const SideFormat& format = layer.format.sides[side];
    std::string text = scaleSharing(layer, side);
    if (format.centred) text += " A code stands for a value less its channel's mean.";
    if (format.hadamard.size > 1) {
        text += std::format(
            " Rows are rotated in runs of {} channels before they are stored, so a code belongs to the "
            "rotated row and not to the model's channel of that number.",
            format.hadamard.size);
    }
    return text;
}

}  // namespace

void readStoredCodes(const KvCache& cache, int layer, Sequence sequence, HeadTensor& tensor) {
    const LayerStore& store = cache.store(layer);
    const CacheLayer& shape = store.layer();
    const SideLayout& side = shape.codes.sides[tensor.side];
    const Quantizer& quantizer = side.quantizer;
    const Coded& coded = cache.coded(layer, sequence)[tensor.side];
    const int channels = shape.shape.headDim;
    const Regrouping regrouping{shape.format.sides[tensor.side].grouping, quantizer.groupSize, coded.extent,
                                shape.shape.kvHeads, channels};
    const size_t values = tensor.originals.size();
    tensor.codes.resize(values);
    tensor.levels.resize(values);
    tensor.scales.resize(shape.hasScales(tensor.side) ? values : 0);
    tensor.offsets.resize(hasOffset(quantizer) ? values : 0);
    tensor.direct = !store.turns(tensor.side);
    tensor.meaning = meaningOf(shape, tensor.side);

    HostTiles tiles(store, sequence);
    const std::vector<float> headScales = headScalesOf(store, tensor.side);
    for (size_t index = 0; index < values; ++index) {
        const int position = tensor.firstPosition + static_cast<int>(index / channels);
        const auto channel = static_cast<int>(index % channels);
        if (channel == 0) tensor.storage.push_back(storageOf(position, coded, shape.format.sinks));
        if (tensor.storage.back() != TokenStorage::Coded) continue;
        const ValuePlace place = storedPlaceOf(regrouping, {position, tensor.head, channel});
        const StoredRow row = tiles.row(place.token, place.head);
        withElement(quantizer.element, [&](auto element) {
            tensor.codes[index] = row.code<element.value>(side, place.channel);
            tensor.levels[index] = levelOf<element.value>(quantizer, tensor.codes[index]);
        });
        const GroupScale group = row.scale(side, place.channel / quantizer.groupSize);
        if (!tensor.scales.empty()) tensor.scales[index] = group.scale * headScales[place.head];
        if (!tensor.offsets.empty()) tensor.offsets[index] = group.offset * headScales[place.head];
    }
}

}  // namespace kvscope

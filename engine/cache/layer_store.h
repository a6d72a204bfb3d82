#pragma once

#include "engine/cache/cache_observer.h"
#include "engine/cache/shared_scales.h"
#include "kernels/device_array.h"

namespace kvscope {

// One sequence in one layer. It has the same number in both pools.
struct Held {
    PagedCache::Sequence sequence = 0;
    CodedSides* coded = nullptr;
};

// A step's K and V as the cache keeps them, and the tokens of one sequence that they belong to.
struct FreshTokens {
    TokenRows rows;
    Range tokens;
};

// Moves one layer's tokens into, between and out of the pool of codes and the pool of raw tokens. Both hold K and V
// "turned": centred and rotated as the format says.
class LayerStore {
public:
    LayerStore(Backend& backend, Workspace& workspace, const CacheLayer& layer, Scalar modelType,
               const PagedCache& codes, int index, const PagedCache& raw, float* scaleRoom);

    Backend& backend() const { return m_backend; }
    Workspace& workspace() const { return m_workspace; }
    const CacheLayer& layer() const { return m_layer; }
    Scalar modelType() const { return m_modelType; }
    SharedScales& scales() { return m_scales; }
    const SharedScales& scales() const { return m_scales; }
    const PagedCache& pool(bool raw) const { return raw ? m_rawPool : m_codePool; }
    const CacheView& view(bool raw) const { return raw ? m_raw : m_codes; }
    // Forgets what came from tokens.
    void resetScales(const GivenScales& given);
    double bytesPerToken(Side side, bool raw) const;
    // In the back end's memory; null if the layer has none, or was given none.
    const float* sinkLogits() const { return m_hasSinkLogits ? m_sinkLogits.data() : nullptr; }
    // All of the back end's memory that storing a token may change.
    std::vector<std::span<std::byte>> memory() const;

    // What takes K or V into the cache's channels, or Q or attention's output along with it.
    enum class Turn : uint8_t { In, Alongside, Back };
    bool turns(Side side) const;
    void turn(Side side, Turn how, Rows in, Rows out) const;

    // Stores the rows, which are those of the claims in order, in one of the pools.
    void storeAll(bool raw, TokenRows rows, std::span<const PagedCache::Claim> claims, CacheObserver& observer) const;
    void apply(const std::array<Write, sideCount>& writes, const Held& held, const FreshTokens& fresh,
               CacheObserver& observer) const;
    // Dequantized or raw tokens, still turned, as dense rows that last until the next call. Those that have to be
    // regrouped are F32, whatever the type.
    Rows fetch(Side side, bool raw, const Held& held, Range tokens, Scalar type = Scalar::F32) const;
    // The same, into `out`, with each token from where attention reads it.
    void fetchAsRead(Side side, const Held& held, int firstPosition, Rows out) const;
    // Makes coded tokens raw again.
    void uncode(Side side, const Held& held, Range tokens) const;
    // The same for all of them, after which the side has no codes.
    void restore(Side side, const Held& held, CacheObserver& observer) const;

private:
    // A latent's V is the K that has been stored already.
    bool stores(Side side) const { return side == Keys || !m_layer.shape.isLatent; }
    const int32_t* slotsOf(bool raw, PagedCache::Sequence sequence, Range tokens) const;
    Regrouping regrouping(Side side, int tokens) const;
    void fetchInto(Side side, bool raw, const Held& held, Range tokens, Rows out) const;
    void quantizeHeld(Side side, const Write& write, const Held& held, CacheObserver& observer) const;

    Backend& m_backend;
    Workspace& m_workspace;
    const CacheLayer& m_layer;
    Scalar m_modelType;
    const PagedCache& m_codePool;
    const PagedCache& m_rawPool;
    SharedScales m_scales;
    CacheView m_codes;
    CacheView m_raw;
    std::span<std::byte> m_codeMemory;
    DeviceArray<float> m_sinkLogits;
    bool m_hasSinkLogits = false;
};

// The rows as one side, and nothing as the other.
TokenRows oneSide(Side side, Rows rows, const int32_t* slots);

}  // namespace kvscope

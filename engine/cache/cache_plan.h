#pragma once

#include "engine/checkpoint/model_description.h"
#include "engine/format/format.h"

namespace kvscope {

constexpr int rawPageTokens = fullTileTokens;
// A centre is the mean of the first call's tokens, up to this many.
constexpr int centredTokens = 256;

// Pages of unquantized tokens.
PageLayout rawLayout(Scalar type, int heads, int headDim);

// One without a cache of its own has an unquantized format, and pages of no heads and no bytes.
struct CacheLayer {
    LayerDescription shape;
    LayerFormat format;  // fitted
    PageLayout codes;
    int rawIndex = -1;      // among the layers that keep raw tokens, if it does
    bool isShared = false;  // a later layer reads it

    bool hasScales(Side side) const {
        return codes.sides[side].groups > 0 || format.sides[side].headScale.source != ScaleSource::None;
    }
    int headScaleCount() const;
    int centreCount() const { return format.sides[Keys].centred ? shape.kvHeads * shape.headDim : 0; }
};

// How a format lays out a model's cache. It needs the config alone.
struct CacheShape {
    std::vector<CacheLayer> layers;
    Paging paging;           // its pageTokens is never 0
    Scalar modelType;        // of raw tokens, whatever the activations are computed in
    WeightScheme weights{};  // of the lane that has this cache

    std::vector<PageLayout> codeLayouts() const;
    std::vector<PageLayout> rawLayouts() const;    // by CacheLayer::rawIndex
    std::vector<PageLayout> stateLayouts() const;  // a page of these holds one sequence's recurrent states
    size_t stateBytes() const;                     // of one sequence
    size_t sharedScaleBytes() const;               // head scales and centres, which end the pool of codes
    CacheShape only(int layer) const;
    // It starts earlier if one of these layers reads an earlier one's cache.
    CacheShape from(int layer) const;
    // Of those with a cache of their own, the middle one, which is quantized even where the ends are not.
    int middleCachedLayer() const;
};

// The model's first layers in which attention reads from the lane what it reads from the reference. Those that the
// lane lacks count among them.
int sharedLayers(const CacheShape& lane, const CacheShape& reference);

// Not yet fitted. A latent has K's format, as in llama.cpp. Throws InputError if the format names a layer that the
// model lacks.
std::vector<LayerFormat> layerFormatsOf(Format format, std::span<const LayerDescription> layers);

// Throws InputError if the format does not fit the layers. An unpaged format's one page takes `longestSequence`.
CacheShape shapeCache(const Format& format, std::span<const LayerDescription> layers, Scalar modelType, int pageTokens,
                      int longestSequence);

// What a cache must have room for.
struct CacheDemand {
    int sequences = 1;  // open at once, if they share nothing
    int longestSequence = 0;
    int longestPrompt = 0;
    int stepTokens = 0;  // of one step, over all its sequences; with 0, only what is held between calls has room
};

struct CachePlan {
    CacheShape shape;
    CacheDemand demand;
    int codePages = 0;
    int rawPages = 0;  // the residual, and the tokens that pass through it while a call is under way
    int states = 0;    // sequences that can hold recurrent states of their own

    // All that a KvCache allocates for pages, states and head scales.
    size_t bytes() const;
};

CachePlan planCache(CacheShape shape, const CacheDemand& demand);

// The most raw tokens that a sequence of up to this length holds between calls, sinks included.
int residualTokens(const CacheShape& shape, int length);

int firstCallTokens(const CacheShape& shape, int promptTokens);

// The first tokens of a prompt that must arrive in one step, because a scale or a centre is taken from them, or because
// waiting would round them. A prompt `continues` a sequence that has tokens already.
int leastFirstStep(const CacheShape& shape, int promptTokens, bool continues = false);

}  // namespace kvscope

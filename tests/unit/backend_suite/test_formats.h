#pragma once

#include <QMetaType>
#include <random>

#include "engine/format/axes.h"

namespace kvscope::testing {

// K, V or Q of a format, in a model of one type.
struct TestSide {
    std::string name;
    SideFormat format;
    Scalar modelType = Scalar::Bf16;

    Quantizer quantizerFor(int headDim) const;
};

struct TestFormat {
    std::array<TestSide, sideCount> sides;

    // K and V of a typed format, in a bf16 model.
    static TestFormat named(std::string_view typed);
    // Any sound choice of the axes that kernels see.
    static TestFormat random(std::mt19937& engine);

    std::string name() const;
    // Whether its groups divide the head size.
    bool fits(int headDim) const;
    PageLayout layoutFor(int heads, int headDim, int pageTokens, bool tokenMajor = false) const;
};

// One for each quantizer that the presets have in any type of model, and a few that only users ask for.
const std::vector<TestSide>& distinctSides();

// Each of distinctSides() for both K and V, then pairs in which each has a turn as K and as V.
std::vector<TestFormat> testFormats();

// Adds the column "format" and a row for each of testFormats().
void addFormatRows();

}  // namespace kvscope::testing

Q_DECLARE_METATYPE(kvscope::testing::TestFormat)

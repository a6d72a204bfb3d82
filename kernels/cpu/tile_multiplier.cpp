#include "kernels/cpu/tile_multiplier.h"

#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <tuple>

#include "kernels/cpu/workers.h"

namespace kvscope::cpu {
namespace {

using dnnl::memory;

constexpr size_t mostKeptShapes = 256;

struct Product {
    dnnl::matmul primitive;
    memory in;
    memory weights;
    memory out;
    memory::desc scratchpad;
};

Product makeProduct(const dnnl::engine& engine, Scalar scalar, int rows, int outputs, int inputs) {
    const auto type = scalar == Scalar::F32 ? memory::data_type::f32 : memory::data_type::bf16;
    const memory::desc in({rows, inputs}, type, memory::format_tag::ab);
    const memory::desc weights({inputs, outputs}, type, memory::format_tag::ba);
    const memory::desc out({rows, outputs}, memory::data_type::f32, memory::format_tag::ab);
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc choice(engine, in, weights, out, attributes);
#else
    const dnnl::matmul::primitive_desc choice(dnnl::matmul::desc(in, weights, out), attributes, engine);
#endif
    return {.primitive = dnnl::matmul(choice),
            .in = {in, engine, DNNL_MEMORY_NONE},
            .weights = {weights, engine, DNNL_MEMORY_NONE},
            .out = {out, engine, DNNL_MEMORY_NONE},
            .scratchpad = choice.scratchpad_desc()};
}

}  // namespace

bool hasBf16Instructions() {
    // The value of an instruction set has all the bits of those that it contains.
    constexpr auto bf16 = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
    return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & bf16) == bf16;
}

struct TileMultiplier::State {
    dnnl::engine engine{dnnl::engine::kind::cpu, 0};
    dnnl::stream stream{engine};
    std::map<std::tuple<Scalar, int, int, int>, Product> products;
    Scratch scratch;
};

TileMultiplier::TileMultiplier() : m_state(std::make_unique<State>()) {}

TileMultiplier::~TileMultiplier() = default;

void TileMultiplier::multiply(Rows in, Rows weights, float* out) {
    auto& [engine, stream, products, scratch] = *m_state;
    const std::tuple shape{in.type, in.count, weights.count, in.width};
    if (!products.contains(shape)) {
        if (products.size() == mostKeptShapes) products.clear();
        products.emplace(shape, makeProduct(engine, in.type, in.count, weights.count, in.width));
    }
    const Product& product = products.at(shape);
    product.in.set_data_handle(in.data);
    product.weights.set_data_handle(weights.data);
    product.out.set_data_handle(out);
    scratch.releaseAll();
    const memory scratchpad(product.scratchpad, engine, scratch.take<std::byte>(product.scratchpad.get_size()));
    product.primitive.execute(stream, {{DNNL_ARG_SRC, product.in},
                                       {DNNL_ARG_WEIGHTS, product.weights},
                                       {DNNL_ARG_DST, product.out},
                                       {DNNL_ARG_SCRATCHPAD, scratchpad}});
    stream.wait();
}

}  // namespace kvscope::cpu

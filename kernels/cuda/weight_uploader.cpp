#include "kernels/cuda/weight_uploader.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <thread>

namespace kvscope::cuda {
namespace {

constexpr size_t parcelBytes = size_t{4} << 20;
constexpr unsigned mostCouriers = 12;

struct Parcel {
    std::span<const std::byte> hostBytes;
    size_t offset;
};

}  // namespace

WeightUploader::Courier::Courier() : pinned(allocatePinned(parcelBytes)) {
    cudaStream_t created = nullptr;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    stream.reset(created);
}

Buffer WeightUploader::place(std::span<const std::span<const std::byte>> hostParts) {
    std::vector<Parcel> parcels;
    size_t bytes = 0;
    for (const std::span<const std::byte> part : hostParts) {
        for (size_t first = 0; first < part.size(); first += parcelBytes)
            parcels.push_back({part.subspan(first, std::min(parcelBytes, part.size() - first)), bytes + first});
        bytes += part.size();
    }
    Buffer placed = allocateUncleared(bytes);

    const size_t couriers = std::min<size_t>(divideUp(bytes, parcelBytes),
                                             std::clamp(std::thread::hardware_concurrency(), 1U, mostCouriers));
    m_couriers.resize(std::max(couriers, m_couriers.size()));
    std::atomic<size_t> taken = 0;
    const auto deliver = [&](size_t index) {
        const Courier& courier = m_couriers[index];
        for (size_t next = taken++; next < parcels.size(); next = taken++) {
            const auto [from, offset] = parcels[next];
            std::memcpy(courier.pinned.get(), from.data(), from.size());
            check(cudaMemcpyAsync(placed.get() + offset, courier.pinned.get(), from.size(), cudaMemcpyHostToDevice,
                                  courier.stream.get()));
            check(cudaStreamSynchronize(courier.stream.get()));
        }
    };
    std::vector<std::future<void>> others;
    for (size_t index = 1; index < couriers; ++index) others.push_back(std::async(std::launch::async, deliver, index));
    if (couriers > 0) deliver(0);
    for (std::future<void>& other : others) other.get();
    return placed;
}

}  // namespace kvscope::cuda

#pragma once

#include "kernels/backend.h"

namespace kvscope {

// An owned array in a back end's memory. An empty one has a null pointer.
template <typename T>
class DeviceArray {
public:
    DeviceArray(Backend& backend, size_t size)
        : m_backend(&backend), m_buffer(size == 0 ? Buffer() : backend.allocate(size * sizeof(T))) {}

    DeviceArray(Backend& backend, std::span<const T> values) : DeviceArray(backend, values.size()) { upload(values); }

    T* data() const { return reinterpret_cast<T*>(m_buffer.get()); }

    void upload(std::span<const T> values, size_t first = 0) {
        if (!values.empty()) m_backend->upload(data() + first, values.data(), values.size_bytes());
    }

    std::vector<T> download(size_t first, size_t count) const {
        std::vector<T> values(count);
        if (count > 0) m_backend->download(values.data(), data() + first, count * sizeof(T));
        return values;
    }

private:
    Backend* m_backend;
    Buffer m_buffer;
};

// Owned room for activations, seen as rows of any width that fits.
class DeviceRows {
public:
    DeviceRows(Backend& backend, Scalar type, size_t count, size_t width)
        : m_type(type), m_buffer(backend.allocate(count * width * bytesOf(type))) {}

    Rows view(int count, int width) const { return {m_buffer.get(), m_type, count, width, width}; }

private:
    Scalar m_type;
    Buffer m_buffer;
};

}  // namespace kvscope

#pragma once

#include <atomic>
#include <memory>
#include <vector>

namespace kvscope {

// A list whose copies share their items until one is changed. The bulk of a run lies in these, which makes a copy of a
// large run cheap. Copies may be used on different threads.
template <typename T>
class SharedList {
public:
    using value_type = T;

    SharedList() = default;
    SharedList(std::vector<T> items)
        : m_items(items.empty() ? nullptr : std::make_shared<std::vector<T>>(std::move(items))) {}
    SharedList(std::initializer_list<T> items) : SharedList(std::vector<T>(items)) {}

    const std::vector<T>& items() const {
        static const std::vector<T> none;
        return m_items ? *m_items : none;
    }

    operator const std::vector<T>&() const { return items(); }
    auto begin() const { return items().begin(); }
    auto end() const { return items().end(); }
    const T* data() const { return items().data(); }
    size_t size() const { return items().size(); }
    bool empty() const { return items().empty(); }
    const T& operator[](size_t index) const { return items()[index]; }
    const T& at(size_t index) const { return items().at(index); }

    // This copy's own items, until it is copied again.
    std::vector<T>& edit() {
        if (m_items.use_count() != 1) m_items = std::make_shared<std::vector<T>>(items());
        // Another thread's last reading comes before its release of the items.
        std::atomic_thread_fence(std::memory_order_acquire);
        return *m_items;
    }

    void push_back(const T& item) { edit().push_back(item); }

private:
    std::shared_ptr<std::vector<T>> m_items;
};

}  // namespace kvscope

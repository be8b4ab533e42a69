// Spends its time under templates, a virtual call and the runtime's exception handling.
#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "spin.h"

namespace shop {
struct Task {
    virtual void run() = 0;
};

template <typename T> struct Sorter : Task {
    FRAME void run() override {
        std::vector<T> items;
        for (int i = 0; i < 50; i++) items.push_back(std::to_string(i * 7919 % 101));
        std::stable_sort(items.begin(), items.end());
        throw std::runtime_error(items[0]);
    }
};
}  // namespace shop

int main() {
    shop::Task *volatile task = new shop::Sorter<std::string>;
    for (long long end = cpu_ns() + 300 * MS; cpu_ns() < end;) {
        try {
            task->run();
        } catch (const std::exception &) {
        }
    }
}

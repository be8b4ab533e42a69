// Virtual calls, a template, and exceptions that pass through destructors.
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

#define KEEP __attribute__((noipa))

namespace br {

struct Shape {
    virtual long area() const = 0;
};

struct Square : Shape {
    long side = 3;
    KEEP long area() const override { return side * side; }
};

template <class T> KEEP T sum(const std::vector<T> &values) {
    T total{};
    for (T value : values)
        total += value % 2 ? value : 2 * value;
    return total;
}

KEEP long check(int n) {
    std::string text(40 + n, 'x');
    if (n % 5 == 0)
        throw std::runtime_error(text);
    return text.find('y') + n;
}

KEEP long attempt(const Shape &shape, int n) {
    std::vector<int> values(n % 7 + 1, n);
    try {
        return check(n) + sum(values);
    } catch (const std::runtime_error &) {
        return shape.area();
    }
}

} // namespace br

int main() {
    long total = 0;
    for (int n = 0; n < 100; n++)
        total += br::attempt(br::Square(), n);
    std::printf("%ld\n", total);
}

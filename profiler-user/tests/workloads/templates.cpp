// Much inlined and templated code from the standard library, for comparing names with other tools.
#include <algorithm>
#include <iostream>
#include <map>
#include <regex>
#include <string>
#include <vector>

namespace words {
std::map<std::string, int> count(const std::string &text) {
    static const std::regex word("[a-z]+");
    std::map<std::string, int> counts;
    for (std::sregex_iterator match(text.begin(), text.end(), word), end; match != end; ++match) counts[match->str()]++;
    return counts;
}
}  // namespace words

int main(int, char **argv) {
    auto counts = words::count(argv[0]);
    std::vector<std::pair<std::string, int>> sorted(counts.begin(), counts.end());
    std::sort(sorted.begin(), sorted.end(), [](auto &one, auto &other) { return one.second > other.second; });
    for (auto &[word, count] : sorted) std::cout << word << ' ' << count << '\n';
}

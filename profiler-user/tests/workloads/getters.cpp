// Two one-line methods of a template with a long name, into which much of the standard library is inlined.
#include <map>
#include <string>

template <typename Key, typename Value> struct Shelf {
    std::map<Key, Value> items;
    __attribute__((noinline)) void store(const Key &key) { items[key] += 1; }
    __attribute__((noinline)) bool holds(const Key &key) const { return items.count(key); }
};

int main(int count, char **) {
    Shelf<std::string, long> shelf;
    shelf.store(std::to_string(count));
    return shelf.holds("absent");
}

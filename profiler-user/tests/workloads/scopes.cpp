// Inlined functions that share their names, and to which gcc gives no symbol.
#define INLINE __attribute__((always_inline))
#define WORK __asm__ volatile("nop")

namespace {
struct Reader {
    INLINE void step() { WORK; }  // line of Reader
};
struct Printer {
    void step();
};
INLINE inline void Printer::step() { WORK; }  // line of Printer
}  // namespace

extern "C" void caller() {
    Reader().step();
    Printer().step();
    []() INLINE { WORK; }();
    []() INLINE { WORK; }();
}

int main() { caller(); }

// Code that runs only where it was inlined, next to functions that are never called.
static volatile int sink;

// It is external, so it also has a copy of its own, which is never called.
__attribute__((always_inline)) extern inline void both(int n) {
    sink = n;
}

__attribute__((noipa)) void unused(void) {
    sink = -1;
}

static inline __attribute__((always_inline)) void only_inlined(int n) {
    sink = 2 * n;
}

__attribute__((noipa)) void caller(int n) {
    both(n);
    only_inlined(n);
}

int main(void) {
    for (int n = 0; n < 7; n++)
        caller(n);
}

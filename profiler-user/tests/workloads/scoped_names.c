// The symbols that a C++ compiler gives to `Cache::put(int)` and `Cache::output(int)`.
static volatile int sink;

void put(int n) __asm__("_ZN5Cache3putEi");
void output(int n) __asm__("_ZN5Cache6outputEi");

__attribute__((noipa)) void put(int n) {
    sink = n;
}

__attribute__((noipa)) void output(int n) {
    sink = -n;
}

int main(void) {
    for (int n = 0; n < 12; n++)
        put(n), output(n);
}

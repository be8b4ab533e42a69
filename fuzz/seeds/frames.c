// Functions whose unwind rules differ: a leaf, saved registers, alloca, a realigned stack, and a PLT stub.
void use(void *, long);

long leaf(long number) { return number + 1; }

void saves_registers(long a, long b, long c) {
    for (; a < b; a += c) use(&a, b);
}

void grows(long bytes) { use(__builtin_alloca(bytes), bytes); }

void realigns(long bytes) {
    _Alignas(128) char aligned[128];
    use(aligned, (long)__builtin_alloca(bytes));
}

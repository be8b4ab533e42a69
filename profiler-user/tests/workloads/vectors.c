// AVX2 code whose blocks start with the instructions that some kernels mistake for branches.
#include <immintrin.h>
#include <stdio.h>

__attribute__((noipa)) void vec_store(__m256i *to, __m256i value) {
    _mm256_storeu_si256(to, value);
}

__attribute__((noipa)) __m256i vec_equal(__m256i a, __m256i b) {
    return _mm256_cmpeq_epi8(a, b);
}

__attribute__((noipa)) unsigned long vec_mix(unsigned char *bytes, int length) {
    unsigned long sum = 0;
    __m256i key = _mm256_set1_epi8(7);
    for (int at = 0; at + 32 <= length; at += 32) {
        __m256i part = _mm256_loadu_si256((__m256i *)(bytes + at));
        if (at & 64)
            part = _mm256_add_epi8(part, _mm256_cmpeq_epi8(part, key));
        sum = sum * 31 + (unsigned)_mm256_movemask_epi8(vec_equal(part, key));
        vec_store((__m256i *)(bytes + at), _mm256_add_epi8(part, key));
    }
    return sum;
}

int main(void) {
    unsigned char bytes[512];
    for (int at = 0; at < 512; at++)
        bytes[at] = at * 13;
    for (int round = 0; round < 10; round++)
        printf("%lx\n", vec_mix(bytes, sizeof bytes));
}

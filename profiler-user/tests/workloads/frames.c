// Spends its time in one kind of awkward frame, named by the argument. Each is called from `enter`.
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "spin.h"

#define DURATION (200 * MS)
#define REPEAT for (long long end = cpu_ns() + DURATION; cpu_ns() < end;) for (int i = 0; i < 20000; i++)

volatile int sink;

FRAME void burn(void) { spin(DURATION); }

#ifdef __aarch64__
// An emulator takes nearly all its interrupts just after an indirect jump.
#define DRAW_SAMPLES() __asm__ volatile("adr x9,1f\nbr x9\n1: hint #36" ::: "x9")
#else
#define DRAW_SAMPLES()
#endif

// The division is slow enough to draw samples.
FRAME int leaf(int x) {
    DRAW_SAMPLES();
    return 1000000 / (x | 1);
}

#if defined(__i386__)
#define saver burn
#define bare burn
#define TRAP "ud2"
#elif defined(__x86_64__)
// Little but a prologue and an epilogue.
FRAME void saver(void) { __asm__ volatile("" ::: "rbx", "rbp", "r12", "r13", "r14", "r15"); }

// Assembly with no CFI, which uses the frame pointer for something else.
__asm__(".text\n.type bare,@function\nbare:\n"
        "push %rbp\npush %rbx\nsub $40,%rsp\nmov $7,%ebp\ncall burn\nadd $40,%rsp\npop %rbx\npop %rbp\nret\n"
        ".size bare,.-bare");
void bare(void);
#define TRAP "ud2"
#else
FRAME void saver(void) {
    __asm__ volatile("" ::: "x19", "x20", "x21", "x22", "x23", "x24");
    DRAW_SAMPLES();
    __asm__ volatile("" ::: "x19");
}

__asm__(".text\n.type bare,@function\nbare:\n"
        "stp x29,x30,[sp,#-32]!\nsub sp,sp,#48\nmov x29,#7\nbl burn\nadd sp,sp,#48\nldp x29,x30,[sp],#32\nret\n"
        ".size bare,.-bare");
void bare(void);
#define TRAP "udf #0"
#endif

#ifdef __aarch64__
// Where a call of `abs` goes, which is its PLT stub. Only a call through a pointer draws samples to that.
FRAME void *stub_of_abs(void) {
    const unsigned *call;
    __asm__("adr %0,1f\nb 2f\n1: bl abs\n2:" : "=r"(call));
    return (char *)call + ((int)(*call << 6) >> 4);
}
#endif

FRAME void small_calls(void) {
#ifdef __aarch64__
    int (*stub)(int) = stub_of_abs();
#endif
    REPEAT {
        sink = leaf(i);
        saver();
        sink = abs(i);
#ifdef __aarch64__
        sink = stub(i);
#endif
    }
}

FRAME void reads_clock(void) { REPEAT sink = wall_ns(); }

FRAME int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

// The C library's own code: recursion, jump tables, and arrays of variable length.
FRAME void uses_libc(void) {
    int numbers[64];
    char text[512];
    for (long long end = cpu_ns() + DURATION; cpu_ns() < end;) {
        for (int i = 0; i < 64; i++) numbers[i] = rand() % 1000;
        qsort(numbers, 64, sizeof *numbers, compare);
        snprintf(text, sizeof text, "%d %s %g %Lf %x", numbers[0], "text", 1e30 / 7, 2.5L, numbers[63]);
        sink = strtod(text, NULL) + sscanf(text, "%d %*s %*g", numbers);
        free(strdup(text));
    }
}

FRAME void handler(int signal) {
    burn();
    sink = signal;
    _exit(0);
}

// The signal comes at its very first byte, so 1 taken off that address would name its neighbour.
__asm__(".text\n.type interrupted,@function\ninterrupted: .cfi_startproc\n" TRAP "\n.cfi_endproc\n.size interrupted,.-interrupted");
void interrupted(void);

FRAME void takes_signal(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_handler = handler}, NULL);
    interrupted();
    NO_TAIL_CALL();
}

__attribute__((noreturn)) FRAME void never_returns(void) {
    burn();
    _exit(0);
}

FRAME void ends_in_call(void) { never_returns(); }

FRAME void neighbour(void) { sink = 1; }

FRAME void keep(void *memory) { __asm__ volatile("" ::"r"(memory) : "memory"); }

FRAME void realigns(int size) {
    // With an array of variable length too, gcc has to keep the CFA in memory.
    _Alignas(256) char aligned[256];
    char variable[size];
    keep(aligned);
    keep(variable);
    burn();
    NO_TAIL_CALL();
}

FRAME void allocates(int size) {
    keep(alloca(size));
    realigns(size);
    NO_TAIL_CALL();
}

FRAME void binds(void) {
    for (long long end = cpu_ns() + DURATION; cpu_ns() < end;)
        for (int i = 0; i < 1000; i++) sink = abs(i);
}

FRAME void *thread_main(void *unused) {
    uses_libc();
    return unused;
}

FRAME void starts_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, NULL);
    pthread_join(thread, NULL);
}

FRAME void has_huge_frame(void) {
    volatile char buffer[1 << 20];
    buffer[0] = 1;
    burn();
    sink = buffer[0];
}

FRAME void enter(const char *kind) {
    if (!strcmp(kind, "resume")) kill(getppid(), SIGUSR1);
    if (!strcmp(kind, "small")) small_calls();
    if (!strcmp(kind, "clock")) reads_clock();
    if (!strcmp(kind, "libc")) uses_libc();
    if (!strcmp(kind, "signal")) takes_signal();
    if (!strcmp(kind, "noreturn")) ends_in_call();
    if (!strcmp(kind, "alloca")) allocates(strlen(kind) * 100);
    if (!strcmp(kind, "huge")) has_huge_frame();
    if (!strcmp(kind, "bare")) bare();
    if (!strcmp(kind, "bind")) binds();
    if (!strcmp(kind, "thread")) starts_thread();
    NO_TAIL_CALL();
}

int main(int count, char **arguments) {
    for (int i = 1; i < count; i++) enter(arguments[i]);
}

// Runs generated code with one kind of frame after another, as named on standard input, and echoes each name:
// main -> far -> near -> the generated code. Only `far` keeps a frame pointer, so following that skips `near`.
#include <alloca.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

// Each piece is called with a count in rdi, and a C function in rsi.
#define PIECE(name) ".globl " #name "\n.balign 64, 0xcc\n" #name ":\n"
#define COUNT_DOWN "1: dec %rdi\njnz 1b\n"
__asm__(".pushsection .rodata\n"
        PIECE(framed) "push %rbp\nmov %rsp,%rbp\nsub $32,%rsp\n" COUNT_DOWN "leave\nret\n"
        PIECE(frameless) "sub $40,%rsp\n" COUNT_DOWN "add $40,%rsp\nret\n"
        PIECE(frameless_caller) "sub $40,%rsp\ncall *%rsi\nadd $40,%rsp\nret\n"
        // Nothing in it tells how large its frame is.
        PIECE(opaque) "mov $40,%eax\nsub %rax,%rsp\n" COUNT_DOWN "mov $40,%eax\nadd %rax,%rsp\npop %rcx\njmp *%rcx\n"
        PIECE(opaque_caller) "mov $40,%eax\nsub %rax,%rsp\ncall *%rsi\nmov $40,%eax\nadd %rax,%rsp\npop %rcx\njmp *%rcx\n"
        PIECE(calls_stub) "push %rbp\nmov %rsp,%rbp\ncall stub\npop %rbp\nret\n"
        PIECE(stub) COUNT_DOWN "jmp *%rsi\n"
        PIECE(pieces_end) ".popsection");
extern const char framed[], frameless[], frameless_caller[], opaque[], opaque_caller[], calls_stub[], stub[], pieces_end[];

#define NAMED(name) {#name, name}
static const struct {
    const char *name, *code;
} PIECES[] = {NAMED(framed), NAMED(frameless), NAMED(frameless_caller), NAMED(opaque),
              NAMED(opaque_caller), NAMED(calls_stub), NAMED(stub)};
#define COUNT (sizeof PIECES / sizeof *PIECES)

FRAME void callee(long count) {
    while (count--) __asm__ volatile("");
}

FRAME void near(void (*code)(long, void (*)(long))) {
    code(100000, callee);
    NO_TAIL_CALL();
}

FRAME void far(void *code, int size) {
    __asm__ volatile("" ::"r"(alloca(size)) : "memory");
    for (long long end = cpu_ns() + 200 * MS; cpu_ns() < end;) near(code);
}

int main(int count, char **arguments) {
    char path[64];
    char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(memory, framed, pieces_end - framed);
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    for (int i = 0; i < COUNT; i++) fprintf(map, "%lx 40 %s\n", (long)memory + (PIECES[i].code - framed), PIECES[i].name);
    fclose(map);
    puts("ready");
    fflush(stdout);
    for (char name[32]; scanf("%31s", name) == 1;) {
        for (int i = 0; i < COUNT; i++)
            if (!strcmp(name, PIECES[i].name)) far(memory + (PIECES[i].code - framed), count * 16);
        puts(name);
        fflush(stdout);
    }
}

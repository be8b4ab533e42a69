// Stacks that runtimes and hand-written assembly make, each named by an argument and called from `enter`.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "spin.h"

#define STACK_BYTES (1 << 16)
#define FUNCTION(name, body) __asm__(".text\n.balign 16\n.type " #name ",@function\n" #name ":\n" body ".size " #name ",.-" #name)
#define WITH_CFI(name, body) FUNCTION(name, ".cfi_startproc\n" body ".cfi_endproc\n")
#define COUNT_DOWN "mov $200000000,%ecx\n1: dec %ecx\njnz 1b\n"

static char *stacks;
// Set by the argument "forever".
static int burns_forever;

// It uses rbx, so that its caller's value has to be found in its frame.
FRAME void burn(void) {
#ifdef __x86_64__
    __asm__ volatile("xor %%ebx,%%ebx" ::: "rbx");
#endif
    if (burns_forever) figure("burning", 1);
    do spin(200 * MS);
    while (burns_forever);
}

#ifdef __x86_64__
// No CFI and no frame pointer: the way back from the aligned stack is in a register, or in the frame.
#define ALIGNS(keep, restore) \
    "push %rbx\npush %rbp\npush %r12\n" keep "mov $7,%ebp\n" COUNT_DOWN "call burn\n" restore "pop %r12\npop %rbp\npop %rbx\nret\n"
FUNCTION(sp_in_rbx, ALIGNS("mov %rsp,%rbx\nsub $0x6000,%rsp\nand $-4096,%rsp\n", "mov %rbx,%rsp\n"));
FUNCTION(sp_in_r12, ALIGNS("mov %rsp,%r12\nsub $200,%rsp\nand $-64,%rsp\n", "mov %r12,%rsp\n"));
FUNCTION(sp_in_frame, ALIGNS("mov %rsp,%rax\nand $-64,%rsp\nsub $64,%rsp\nmov %rax,24(%rsp)\n", "mov 24(%rsp),%rsp\n"));
void sp_in_rbx(void), sp_in_r12(void), sp_in_frame(void);

// Each calls a function on another stack, and its CFI tells the way back. OCaml 5 has the last two.
WITH_CFI(switch_by_rbp, "push %rbp\n.cfi_adjust_cfa_offset 8\n.cfi_offset rbp,-16\nmov %rsp,%rbp\n.cfi_def_cfa_register rbp\n"
                        "mov %rsi,%rsp\ncall *%rdi\nleave\n.cfi_def_cfa rsp,8\nret\n");
WITH_CFI(switch_by_rbx, "push %rbx\n.cfi_adjust_cfa_offset 8\n.cfi_offset rbx,-16\nmov %rsp,%rbx\n.cfi_def_cfa_register rbx\n"
                        "mov %rsi,%rsp\ncall *%rdi\nmov %rbx,%rsp\npop %rbx\n.cfi_def_cfa rsp,8\nret\n");
// The escape is CFA = *(rsp + 8) + 8.
WITH_CFI(switch_by_link, ".cfi_signal_frame\nmov %rsp,-8(%rsi)\nlea -16(%rsi),%rsp\n.cfi_escape 0x0f,5,0x77,8,0x06,0x23,8\n"
                         "call *%rdi\nmov 8(%rsp),%rsp\n.cfi_def_cfa rsp,8\nret\n");
typedef void switcher(void (*)(void), char *top);
switcher switch_by_rbp, switch_by_rbx, switch_by_link;

// The second stack lies above the first, and too far for one copy to hold both.
FRAME void on_second(void) {
    switch_by_link(burn, stacks + 64 * STACK_BYTES);
    NO_TAIL_CALL();
}

FRAME void on_first(void) {
    switch_by_rbp(on_second, stacks + 32 * STACK_BYTES);
    NO_TAIL_CALL();
}
#endif

FRAME void fiber(void) {
    burn();
    _exit(0);
}

FRAME void make_context(void) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks, .ss_size = STACK_BYTES};
    makecontext(&context, fiber, 0);
    setcontext(&context);
}

// Other ways to start a fiber: with this word for a return address, and from a trampoline that traps.
#ifdef __aarch64__
FUNCTION(jump_to_fiber, "mov sp,x0\nmov x30,x1\nb fiber\n");
WITH_CFI(trampoline, "mov sp,x0\nbl fiber\nbrk #0\n");
#else
FUNCTION(jump_to_fiber, "mov %rdi,%rsp\npush %rsi\njmp fiber\n");
WITH_CFI(trampoline, "mov %rdi,%rsp\ncall fiber\nud2\n");
#endif
void jump_to_fiber(char *top, long return_address), trampoline(char *top);

#ifdef __x86_64__
// As in LuaJIT: one rule covers an interpreter and its helpers, and in a helper it finds a 0.
WITH_CFI(interpreter, ".cfi_def_cfa_offset 32\npush $0\npush $0\npush $0\ncall 2f\nadd $24,%rsp\nret\n"
                      "2: push $0\n" COUNT_DOWN "pop %rcx\nret\n");
void interpreter(void);

// As in Haskell: code with no CFI that only jumps, on a stack whose top holds an old return address.
FRAME void closed(void) { NO_TAIL_CALL(); }
WITH_CFI(decoy, "push %rax\n.cfi_adjust_cfa_offset 8\ncall closed\npop %rax\n.cfi_adjust_cfa_offset -8\nret\n");
WITH_CFI(runs_threaded, "push %rax\n.cfi_adjust_cfa_offset 8\ncall decoy\nsub $24,%rsp\n.cfi_adjust_cfa_offset 24\n"
                        "lea 2f(%rip),%rdx\njmp threaded\n2: add $32,%rsp\n.cfi_adjust_cfa_offset -32\nret\n");
FUNCTION(threaded, COUNT_DOWN "jmp *%rdx\n");
void runs_threaded(void);
#endif

FRAME void on_fault(int signal) {
    burn();
    _exit(0);
}

FRAME void faults(void) { *(volatile int *)8 = 0; }

FRAME void calls_badly(void (*function)(void), int flags) {
    sigaltstack(&(stack_t){.ss_sp = stacks, .ss_size = STACK_BYTES}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault, .sa_flags = flags}, NULL);
    function();
    NO_TAIL_CALL();
}

FRAME void enter(const char *kind) {
    if (!strcmp(kind, "forever")) burns_forever = 1;
#ifdef __x86_64__
    if (!strcmp(kind, "sp_in_rbx")) sp_in_rbx();
    if (!strcmp(kind, "sp_in_r12")) sp_in_r12();
    if (!strcmp(kind, "sp_in_frame")) sp_in_frame();
    if (!strcmp(kind, "switch")) switch_by_rbx(on_first, stacks + STACK_BYTES);
    if (!strcmp(kind, "helper")) interpreter();
    if (!strcmp(kind, "threaded")) runs_threaded();
#endif
    if (!strcmp(kind, "makecontext")) make_context();
    if (!strcmp(kind, "zero")) jump_to_fiber(stacks + STACK_BYTES, 0);
    if (!strcmp(kind, "poison")) jump_to_fiber(stacks + STACK_BYTES, 0xdeaddeaddeaddead);
    if (!strcmp(kind, "trampoline")) trampoline(stacks + STACK_BYTES);
    if (!strcmp(kind, "null")) calls_badly(NULL, 0);
    if (!strcmp(kind, "null_altstack")) calls_badly(NULL, SA_ONSTACK);
    if (!strcmp(kind, "altstack")) calls_badly(faults, SA_ONSTACK);
    if (!strcmp(kind, "wild")) calls_badly((void (*)(void))0x12345678000, 0);
    NO_TAIL_CALL();
}

int main(int count, char **arguments) {
    stacks = mmap(NULL, 64 * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 1; i < count; i++) enter(arguments[i]);
}

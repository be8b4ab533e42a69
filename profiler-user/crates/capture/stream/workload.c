// The programs behind the stream that the replay tests use. They need no libc, so that they are small enough to commit.
// Every page fault is sampled, so `fault(n)` gives exactly n samples whose leaf is `touch`.

#include <asm/unistd.h>
#include <elf.h>
#include <linux/mman.h>

#define FUNCTION __attribute__((noipa, used)) static
#define PLUGIN_ADDRESS 0x10000000

__attribute__((always_inline)) static inline long call(long number, long a, long b, long c, long d, long e) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
}

FUNCTION void touch(volatile char *page) { *page = 1; }

FUNCTION void fault(int count) {
  for (int i = 0; i < count; i++)
    touch((char *)call(__NR_mmap, 0, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1));
}

#ifdef PLUGIN

void PLUGIN(int count) { fault(count); }

#else

__asm__(".globl _start; .type _start, @function; _start: .cfi_startproc; .cfi_undefined rip\n"
        "call main; xor %edi, %edi; mov $60, %eax; syscall; .cfi_endproc; .size _start, . - _start");

#ifdef SECOND

// It has no unwind data, no frame pointer, and a frame whose size is known only when it runs.
void without_cfi(int count, long frame_bytes);
__asm__(".type without_cfi, @function; without_cfi: push %rbp; mov $1, %ebp; movq %rsp, %xmm7; sub %rsi, %rsp\n"
        "call fault; movq %xmm7, %rsp; pop %rbp; ret; .size without_cfi, . - without_cfi");

// Its unwind data is an expression that takes a value from an empty stack.
void with_bad_cfi(int count);
__asm__(".type with_bad_cfi, @function; with_bad_cfi: .cfi_startproc; push %rax; .cfi_escape 0x0f, 1, 0x22\n"
        "call fault; pop %rax; ret; .cfi_endproc; .size with_bad_cfi, . - with_bad_cfi");

FUNCTION void after_exec(void) { fault(4); }

FUNCTION void main(void) {
  after_exec();
  without_cfi(1, 64);
  with_bad_cfi(1);
}

#else

FUNCTION void before_fork(void) { fault(2); }

FUNCTION void in_child(void) { fault(3); }

// As dlopen, a call and dlclose would do. Both plugins get the same address.
FUNCTION void run_plugin(const char *path, int count) {
  long file = call(__NR_open, (long)path, 0, 0, 0, 0);
  call(__NR_mmap, PLUGIN_ADDRESS, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file);
  ((void (*)(int))((Elf64_Ehdr *)PLUGIN_ADDRESS)->e_entry)(count);
  call(__NR_munmap, PLUGIN_ADDRESS, 4096, 0, 0, 0);
}

FUNCTION void main(void) {
  before_fork();
  if (call(__NR_fork, 0, 0, 0, 0, 0) == 0) {
    in_child();
    const char *words[] = {"second", 0};
    call(__NR_execve, (long)words[0], (long)words, 0, 0, 0);
  }
  call(__NR_wait4, -1, 0, 0, 0, 0);
  run_plugin("plugin_a", 5);
  run_plugin("plugin_b", 6);
}

#endif
#endif

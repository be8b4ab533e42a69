// Puts anonymous memory in the place of one of its own functions, as programs do to get huge pages.
//   moved_text copy|other    fills it with the same code, or with other code
// Then it waits for a line of input, runs what is there, and waits for another.
#include <string.h>
#include <sys/mman.h>

#include "spin.h"

#define PAGE 4096

// It has a page to itself, and no frame pointer.
void moved(long rounds);
__asm__(".text; .balign 4096; .globl moved; .type moved, @function; moved: .cfi_startproc\n"
        "sub $40, %rsp; .cfi_adjust_cfa_offset 40\n"
        "1: dec %rdi; jnz 1b\n"
        "add $40, %rsp; .cfi_adjust_cfa_offset -40\n"
        "ret; .cfi_endproc; .size moved, . - moved; .balign 4096");

// push rbp; mov rbp, rsp; again: dec rdi; jnz again; pop rbp; ret
static const unsigned char OTHER[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};

static FRAME void caller(void) {
    for (long long end = cpu_ns() + 200 * MS; cpu_ns() < end;) moved(1000000);
}

int main(int argc, char **argv) {
    static char code[PAGE];
    if (!strcmp(argv[1], "copy")) memcpy(code, moved, PAGE);
    else memcpy(code, OTHER, sizeof OTHER);
    memcpy(mmap(moved, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), code, PAGE);
    mprotect(moved, PAGE, PROT_READ | PROT_EXEC);
    figure("ready", 1);
    getchar();
    caller();
    figure("done", 1);
    getchar();
}

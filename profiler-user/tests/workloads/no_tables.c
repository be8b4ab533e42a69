// To be built with no .eh_frame. Each of these functions is called only through `WORK`, so nothing in the code
// points to its start, and each comes right after one that ends in a call that never returns.
#include <stdlib.h>

#include "spin.h"

#define FAILS(name) FRAME void name(int status) { exit(status + 1); }

volatile int sink;

FRAME void burn(void) { spin(100 * MS); }

FAILS(first_failure)

FRAME void returns(void) {
    burn();
    sink = 1;
}

FAILS(second_failure)

FRAME void ends_in_jump(void) {
    burn();
    sink = 2;
    ((void (*volatile)(void))burn)();
}

FAILS(third_failure)

FRAME void never_returns(void) {
    volatile char room[100];
    room[0] = 0;
    burn();
    exit(room[0]);
}

#ifdef ONLY_CFI_CAN_TELL
__asm__(".cfi_sections .debug_frame\n.text\n.type sized_by_register,@function\nsized_by_register: .cfi_startproc\n"
        "mov $40,%eax\nsub %rax,%rsp\n.cfi_adjust_cfa_offset 40\ncall burn\n"
        "mov $40,%eax\nadd %rax,%rsp\n.cfi_adjust_cfa_offset -40\nret\n"
        ".cfi_endproc\n.size sized_by_register,.-sized_by_register");
void sized_by_register(void);
#else
#define sized_by_register returns
#endif

void (*WORK[])(void) = {returns, ends_in_jump, sized_by_register, never_returns};

int main(int count, char **arguments) {
    if (count > 1) (count == 2 ? first_failure : count == 3 ? second_failure : third_failure)(count);
    for (int i = 0;; i++) WORK[i]();
}

// Loops with no test at their top, where gcov's counts depend on how the compiler merged statements.
#include <stdlib.h>

static volatile int sink;

void opens_with_label(int left) {
again:
    if (--left > 0)
        goto again;
}

void opens_with_label_below_brace(int left)
{
again:
    if (--left > 0)
        goto again;
}

void opens_with_do(int left) {
    do {
        sink++;
    } while (--left > 0);
}

void opens_with_for(int left) {
    for (;;) {
        if (--left <= 0)
            break;
    }
}

void opens_with_while(int left) {
    while (--left > 0)
        sink++;
}

void step_after_statement(void) {
    for (int i = 0;; i++) {
        if (i == 5)
            break;
        sink = i;
    }
}

void step_after_library_call(void) {
    for (int i = 0;; i++) {
        void *block = malloc(8);
        if (i == 5)
            break;
        free(block);
    }
}

void step_after_continue(void) {
    for (int i = 0;; i++) {
        if (i == 5)
            break;
        if (i & 1)
            continue;
        sink = i;
    }
}

void step_after_test(void) {
    for (int i = 0;; i++) {
        if (i == 5)
            break;
    }
}

void step_without_init(void) {
    int i = 0;
    for (;; i++) {
        if (i == 5)
            break;
        sink = i;
    }
}

void nested_steps(void) {
    for (int i = 0;; i++) {
        for (int j = 0;; j++) {
            if (j == 3)
                break;
            sink = j;
        }
        if (i == 5)
            break;
        sink = i;
    }
}

int main(void) {
    opens_with_label(5);
    opens_with_label_below_brace(5);
    opens_with_do(5);
    opens_with_for(5);
    opens_with_while(5);
    step_after_statement();
    step_after_library_call();
    step_after_continue();
    step_after_test();
    step_without_init();
    nested_steps();
    return 0;
}

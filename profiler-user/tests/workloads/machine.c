// A small interpreter and a sort, written as people write them, for comparing line counts with gcov's.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum op { PUSH, ADD, SUB, DUP, SWAP, POP, JUMP_IF, PRINT, HALT };

static int compare(const void *a, const void *b)
{
    int left = *(const int *)a, right = *(const int *)b;
    if (left == right) return 0;
    return left < right ? -1 : 1;
}

static void fail(const char *why)
{
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static int execute(const int *code)
{
    int stack[16], top = 0, steps = 0;
    for (const int *at = code;; steps++) {
        if (top < 0 || top >= 15)
            fail("the stack is broken");
        switch (*at++) {
        case PUSH: stack[top++] = *at++; break;
        case ADD: top--; stack[top - 1] += stack[top]; break;
        case SUB: top--; stack[top - 1] -= stack[top]; break;
        case DUP:
            stack[top] = stack[top - 1];
            top++;
            continue;
        case POP:
            top--;
            break;
        case JUMP_IF:
            if (stack[--top])
                at = code + *at;
            else
                at++;
            break;
        case PRINT:
            printf("%d\n", stack[top - 1]);
            break;
        case HALT:
            goto done;
        }
    }
done:
    return steps;
}

static int count_words(const char *text)
{
    int words = 0;
    while (*text) {
        while (*text == ' ') text++;
        if (!*text)
            break;
        words++;
        while (*text && *text != ' ')
            text++;
    }
    return words;
}

int main(void)
{
    const int code[] = {PUSH, 9, PUSH, 1, SUB, DUP, JUMP_IF, 2, PRINT, POP, HALT};
    int values[40];
    for (int i = 0; i < 40; i++)
        for (int j = 0; j <= i % 3; j++)
            values[i] = (i * 37 + j) % 11;
    qsort(values, 40, sizeof *values, compare);
    if (execute(code) > 100 ||
        count_words("  to be or   not ") != 4)
        fail("wrong");
    else if (strlen("x") == 1)
        puts("right");
    return 0;
}

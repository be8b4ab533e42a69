// bpf_spin MS NAME...: loads a BPF program under each name in turn, and runs it for that long.
// The programs are attached to nothing.
#include <linux/bpf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

#define STEPS 2000

static int load(const char *name) {
    static struct bpf_insn code[STEPS + 2];
    code[0] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1};
    for (int i = 1; i <= STEPS; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 3};
    code[STEPS + 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    union bpf_attr request = {
        .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = STEPS + 2, .insns = (long)code, .license = (long)"GPL"};
    strncpy(request.prog_name, name, sizeof request.prog_name - 1);
    return syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof request);
}

int main(int argc, char **argv) {
    char packet[64] = {0};
    for (int i = 2; i < argc; i++) {
        int program = load(argv[i]);
        prctl(PR_SET_NAME, argv[i]);
        figure("loaded", program);
        for (long long end = cpu_ns() + atoll(argv[1]) * MS; cpu_ns() < end;) {
            union bpf_attr request;
            memset(&request, 0, sizeof request);
            request.test.prog_fd = program;
            request.test.data_in = (long)packet;
            request.test.data_size_in = sizeof packet;
            request.test.repeat = 1000;
            if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &request, sizeof request)) {
                perror("bpf");
                return 1;
            }
        }
    }
    return 0;
}

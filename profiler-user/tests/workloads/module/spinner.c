// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Spins in a different function on each of the first three CPUs, for as long as it is loaded.
#include <linux/kthread.h>
#include <linux/module.h>

#define CPUS 3
#define BURN() for (turn = 0; turn < 1000000; turn++) asm volatile("")

static struct task_struct *threads[CPUS];

static __attribute__((noipa)) void spin_on_cpu0(void)
{
	int turn;
	BURN(); // line of spin_on_cpu0
}

static __attribute__((noipa)) void spin_on_cpu1(void)
{
	int turn;
	BURN(); // line of spin_on_cpu1
}

// In a section of its own, whose offsets in the .ko overlap those of the others.
static __attribute__((noipa)) __section(".text.apart") void spin_on_cpu2(void)
{
	int turn;
	BURN(); // line of spin_on_cpu2
}

static int spinner(void *cpu)
{
	static void (*const spin[CPUS])(void) = { spin_on_cpu0, spin_on_cpu1, spin_on_cpu2 };

	while (!kthread_should_stop()) {
		spin[(long)cpu]();
		cond_resched();
	}
	return 0;
}

static int __init start_spinning(void)
{
	long cpu;

	for (cpu = 0; cpu < CPUS; cpu++) {
		if (cpu_online(cpu))
			threads[cpu] = kthread_run_on_cpu(spinner, (void *)cpu, cpu, "spinner/%u");
	}
	return 0;
}

static void __exit stop_spinning(void)
{
	int cpu;

	for (cpu = 0; cpu < CPUS; cpu++) {
		if (!IS_ERR_OR_NULL(threads[cpu]))
			kthread_stop(threads[cpu]);
	}
}

module_init(start_spinning);
module_exit(stop_spinning);
MODULE_DESCRIPTION("A workload for spent's tests");
MODULE_LICENSE("Dual MIT/GPL");

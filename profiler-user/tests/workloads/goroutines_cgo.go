// Adds a call to C, which calls back into Go.
package main

/*
// The register in which Go keeps what its own unwinding needs.
#ifdef __x86_64__
#define SCRATCH "rbp"
#else
#define SCRATCH "x28"
#endif

#cgo CFLAGS: -O2 -fomit-frame-pointer
void calledBack(void);

static __attribute__((noipa)) void c_leaf(void) {
	for (int i = 0; i < 5000; i++) __asm__ volatile("" ::: SCRATCH);
}

static __attribute__((noipa)) void c_entry(void) {
	c_leaf();
	calledBack();
	__asm__ volatile("");
}
*/
import "C"

//export calledBack
func calledBack() { sink = leaf(sink) }

//go:noinline
func callsC() { C.c_entry() }

func init() { kinds["c"] = callsC }

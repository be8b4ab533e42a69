// Spends its time in one of the places where Go's runtime changes stacks, named by the arguments.
// usage: goroutines DURATION|forever KIND...
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

var sink int
var kept [64][]byte

// More kinds of work, from other files.
var kinds = map[string]func(){}

//go:noinline
func leaf(x int) int {
	for i := 0; i < 1000; i++ {
		x = x*31 + i
	}
	return x
}

//go:noinline
func computes() { sink = leaf(sink) }

//go:noinline
func readsClock() { sink += time.Now().Nanosecond() }

//go:noinline
func allocates() { sink++; kept[sink&63] = make([]byte, 40000) }

//go:noinline
func recurses(depth int) int {
	var frame [32]int
	if depth > 0 {
		frame[depth&31] = recurses(depth - 1)
	}
	return frame[sink&31]
}

//go:noinline
func schedules() {
	done := make(chan int)
	go func() { done <- recurses(100) }()
	runtime.Gosched()
	sink = <-done
}

// The runtime uses this signal to preempt, so it has a handler that does little.
//
//go:noinline
func signals() { syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGURG) }

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// The batches grow, so that on a slow machine no costly kind of work takes the others' time.
//
//go:noinline
func repeat(work func(), duration time.Duration) {
	for batch, end := 1, cpuTime()+duration; cpuTime() < end; batch += batch/2 + 1 {
		for i := 0; i < batch; i++ {
			work()
		}
	}
}

func main() {
	kinds["compute"], kinds["clock"], kinds["allocate"] = computes, readsClock, allocates
	kinds["schedule"], kinds["signal"] = schedules, signals
	for os.Args[1] == "forever" {
		for _, kind := range os.Args[2:] {
			repeat(kinds[kind], 20*time.Millisecond)
		}
	}
	duration, _ := time.ParseDuration(os.Args[1])
	for _, kind := range os.Args[2:] {
		repeat(kinds[kind], duration)
	}
}

// Parks a known number of goroutines in each way, and keeps two labelled ones busy. It waits for a line to end.
// usage: parked [SLEEPERS]
package main

import (
	"context"
	"fmt"
	"os"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

var (
	held  sync.Mutex
	group sync.WaitGroup
	never = make(chan int)
	sink  [2]int
)

//go:noinline
func onMutex() {
	held.Lock() // mutex
}

//go:noinline
func onChannel() { <-never }

//go:noinline
func onSelect() {
	select {
	case <-never:
	case <-make(chan int):
	}
}

//go:noinline
func onSleep() { time.Sleep(time.Hour) }

//go:noinline
func onGroup() { group.Wait() }

//go:noinline
func onPipe() {
	var ends [2]int
	syscall.Pipe2(ends[:], syscall.O_NONBLOCK)
	os.NewFile(uintptr(ends[0]), "pipe").Read(make([]byte, 1))
}

//go:noinline
func handle(step func()) { step() }

//go:noinline
func consume() {
	for range never {
	}
}

//go:noinline
func count(total *int) {
	for i := 0; i < 1000000; i++ {
		*total += i
	}
}

//go:noinline
func countsCarts() { count(&sink[0]) }

//go:noinline
func countsOrders() { count(&sink[1]) }

//go:noinline
func recurse(depth int) int {
	var frame [32]int
	if depth > 0 {
		frame[depth&31] = recurse(depth - 1)
	}
	return frame[sink[0]&31]
}

// Each new goroutine starts with a small stack.
//
//go:noinline
func growsStack() {
	done := make(chan int)
	for turn := 0; turn < 10; turn++ {
		go func() { done <- recurse(200) }()
		<-done
	}
}

func start(count int, step func(), labels ...string) {
	pprof.Do(context.Background(), pprof.Labels(labels...), func(context.Context) {
		for ; count > 0; count-- {
			go handle(step)
		}
	})
}

func forever(step func()) func() {
	return func() {
		for {
			step()
			time.Sleep(time.Millisecond)
		}
	}
}

func main() {
	held.Lock()
	group.Add(1)
	sleepers := 4
	if len(os.Args) > 1 {
		sleepers, _ = strconv.Atoi(os.Args[1])
		start(sleepers/3, onGroup)
	} else {
		start(1, forever(countsCarts), "endpoint", "/cart", "region", "süd", "state", strings.Repeat("x", 1000))
		start(1, forever(countsOrders), "endpoint", "/order")
		start(1, forever(growsStack))
		start(5, onGroup)
	}
	start(60, onMutex, "endpoint", "/cart")
	start(2, onChannel, "endpoint", "/order")
	start(3, onSelect)
	start(sleepers, onSleep)
	start(6, onPipe)
	go consume()
	time.Sleep(300 * time.Millisecond)
	fmt.Println("ready")
	fmt.Scanln()
}

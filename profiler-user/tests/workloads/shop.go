// An HTTP service with two labelled endpoints. /checkout queues on a mutex, and then on a slow backend.
// After a line of input, a child process loads it. It then prints what Go's own profiles saw.
// usage: shop SECONDS SCALE, where SCALE multiplies the work and the waits of a /checkout
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

var (
	stock  sync.Mutex
	sink   int
	scale  int
	done   = map[string]*atomic.Int64{"/browse": {}, "/checkout": {}}
	client = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}
)

func get(address string) {
	if response, err := client.Get("http://" + address); err == nil {
		io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}

func listen(handler http.HandlerFunc) string {
	listener, _ := net.Listen("tcp", "127.0.0.1:0")
	go http.Serve(listener, handler)
	return listener.Addr().String()
}

func threadTime() int64 {
	const threadClock = 3
	var now syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, threadClock, uintptr(unsafe.Pointer(&now)), 0)
	return now.Nano()
}

//go:noinline
func compute(path string, rounds int) {
	runtime.LockOSThread()
	start := threadTime()
	value := 1
	for i := 0; i < rounds; i++ {
		value = value*31 + i
	}
	sink = value
	done[path].Add(threadTime() - start)
	runtime.UnlockOSThread()
}

//go:noinline
func reserve() {
	stock.Lock() // mutex
	time.Sleep(time.Duration(2*scale) * time.Millisecond)
	stock.Unlock()
}

//go:noinline
func charge(backend string) { get(backend) }

func serve(_ http.ResponseWriter, request *http.Request) {
	pprof.Do(request.Context(), pprof.Labels("endpoint", request.URL.Path), func(context.Context) {
		if request.URL.Path == "/checkout" {
			compute("/checkout", 300000*scale)
			reserve()
			charge(request.URL.RawQuery)
		} else {
			compute("/browse", 3000000)
		}
	})
}

func load(shop string, length time.Duration) {
	backend := listen(func(http.ResponseWriter, *http.Request) { time.Sleep(time.Duration(30*scale) * time.Millisecond) })
	var clients sync.WaitGroup
	end := time.Now().Add(length)
	for number := 0; number < 49; number++ {
		clients.Add(1)
		go func(browses bool) {
			for time.Now().Before(end) {
				if browses {
					get(shop + "/browse")
					time.Sleep(5 * time.Millisecond)
				} else {
					get(shop + "/checkout?" + backend)
				}
			}
			clients.Done()
		}(number == 0)
	}
	clients.Wait()
}

func printBlockProfile() {
	var text bytes.Buffer
	pprof.Lookup("block").WriteTo(&text, 1)
	var cyclesASecond float64
	fmt.Sscan(strings.SplitN(text.String(), "cycles/second=", 2)[1], &cyclesASecond)
	records := make([]runtime.BlockProfileRecord, 1000)
	count, _ := runtime.BlockProfile(records)
	for _, function := range []string{"main.reserve", "main.charge"} {
		cycles := int64(0)
		for _, record := range records[:count] {
			for _, address := range record.Stack() {
				if runtime.FuncForPC(address-1).Name() == function {
					cycles += record.Cycles
					break
				}
			}
		}
		fmt.Println(function, int64(float64(cycles)/cyclesASecond*1e9))
	}
}

func main() {
	length, _ := time.ParseDuration(os.Args[1] + "s")
	fmt.Sscan(os.Args[2], &scale)
	if len(os.Args) > 3 {
		load(os.Args[3], length)
		return
	}
	address := listen(serve)
	fmt.Println("ready")
	fmt.Scanln()
	file, _ := os.Create("cpu.pprof")
	pprof.StartCPUProfile(file)
	runtime.SetBlockProfileRate(1)
	exec.Command(os.Args[0], os.Args[1], os.Args[2], address).Run()
	pprof.StopCPUProfile()
	for path, ns := range done {
		fmt.Println(path, ns.Load())
	}
	printBlockProfile()
}

// A store with two kinds of request. One computes, and the other queues on a lock that is held during a slow call.
package main

import (
	"context"
	"crypto/sha256"
	"runtime/pprof"
	"sync"
	"time"
)

var stock sync.Mutex

func askWarehouse() {
	time.Sleep(5 * time.Millisecond)
}

func reserve() {
	stock.Lock()
	defer stock.Unlock()
	askWarehouse()
}

func search() {
	var digest [sha256.Size]byte
	for i := 0; i < 20000; i++ {
		digest = sha256.Sum256(digest[:])
	}
}

func serve(endpoint string, handle func()) {
	pprof.Do(context.Background(), pprof.Labels("endpoint", endpoint), func(context.Context) {
		for {
			handle()
		}
	})
}

func main() {
	go serve("/search", search)
	for i := 0; i < 10; i++ {
		go serve("/checkout", reserve)
	}
	time.Sleep(2 * time.Second)
}

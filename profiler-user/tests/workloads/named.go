// Spends its time on one known line, in a function that is inlined into another.
package main

var total int

func inner() {
	for i := 0; i < 1000000; i++ { total += i } // line of inner
}

//go:noinline
func outer() {
	for round := 0; round < 500; round++ {
		inner() // line of outer
	}
}

func main() {
	outer()
}

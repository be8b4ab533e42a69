// A hot call to a function that is too large to be inlined without a profile.
package main

var table [256]uint64

func mix(value uint64) uint64 {
	for i := range table {
		value = value*31 + table[(value>>3)%256] + uint64(i)
		value = value*37 + table[(value>>5)%256] + uint64(i)
		value = value*41 + table[(value>>7)%256] + uint64(i)
		value = value*43 + table[(value>>9)%256] + uint64(i)
		value = value*47 + table[(value>>11)%256] + uint64(i)
	}
	return value
}

func main() {
	value := uint64(1)
	for round := 0; round < 100000; round++ {
		value = mix(value)
	}
	table[0] = value
}

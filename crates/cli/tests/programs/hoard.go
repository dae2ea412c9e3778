// Makes 100 MiB resident. With cgo it is linked dynamically, and still exits by a direct system call.
package main

import "C"

var kept []byte

func main() {
	kept = make([]byte, 100<<20)
	for i := range kept {
		kept[i] = 1
	}
}

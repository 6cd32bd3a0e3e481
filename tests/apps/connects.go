// SPDX-License-Identifier: GPL-2.0-only

// Usage: connects-go ADDRESS PORT COUNT
//
// As connects.c, with net.Dial. With a COUNT of 0 it listens, and greets each client.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"slices"
	"strconv"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func greet(address string) {
	listener := must(net.Listen("tcp", address))
	for {
		conn := must(listener.Accept())
		must(io.ReadFull(conn, make([]byte, 1)))
		must(conn.Write([]byte("!")))
		conn.Close()
	}
}

func timeConnect(address string) time.Duration {
	start := time.Now()
	conn := must(net.Dial("tcp", address))
	took := time.Since(start)
	defer conn.Close()
	must(conn.Write([]byte("?")))
	greeting := make([]byte, 1)
	must(io.ReadFull(conn, greeting))
	if greeting[0] != '!' {
		log.Fatal("no greeting")
	}
	return took
}

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: connects-go ADDRESS PORT COUNT")
	}
	address := net.JoinHostPort(os.Args[1], os.Args[2])
	times := make([]time.Duration, must(strconv.Atoi(os.Args[3])))
	if len(times) == 0 {
		greet(address)
	}
	for i := range times {
		times[i] = timeConnect(address)
	}
	slices.Sort(times)
	fmt.Println(times[len(times)/2].Microseconds())
}

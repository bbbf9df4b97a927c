// Package abi moves strings and results across the canonical ABI.
package abi

import (
	"bytes"
	"unsafe" // The canonical ABI passes addresses in linear memory.
)

// Result is the layout of result<string, string> and of result<bool, string>.
type Result struct {
	tag uint32
	// Value is a string's address, or a bool.
	Value uint32
	Size  uint32
}

// Failed reports whether the result holds an error. Only the first byte of the tag counts.
func (r *Result) Failed() bool { return uint8(r.tag) != 0 }

var (
	// lent stops the garbage collector from freeing buffers that the host is filling.
	lent = map[uint32][]byte{}
	// returned and its text must outlive the call, so they last until the next return.
	returned     Result
	returnedText []byte
)

//go:wasmexport cabi_realloc
func realloc(old, oldSize, _, size uint32) uint32 {
	buffer := make([]byte, max(size, 1))
	if old != 0 {
		copy(buffer, Take(old, oldSize))
	}
	lent[address(buffer)] = buffer
	return address(buffer)
}

// Take claims a buffer that the host allocated and filled.
func Take(at, size uint32) []byte {
	buffer := lent[at]
	delete(lent, at)
	return buffer[:size]
}

// ReturnBool lays out a filter's result.
func ReturnBool(value bool, err error) unsafe.Pointer {
	if err != nil {
		return ReturnText(nil, err)
	}
	returned, returnedText = Result{}, nil
	if value {
		returned.Value = 1
	}
	return unsafe.Pointer(&returned)
}

// ReturnText lays out a trigger's result.
func ReturnText(text []byte, err error) unsafe.Pointer {
	returned.tag = 0
	if err != nil {
		returned.tag, text = 1, bytes.ToValidUTF8([]byte(err.Error()), []byte("\uFFFD"))
	}
	returnedText = text
	returned.Value, returned.Size = address(returnedText), uint32(len(returnedText))
	return unsafe.Pointer(&returned)
}

func address(buffer []byte) uint32 {
	return uint32(uintptr(unsafe.Pointer(unsafe.SliceData(buffer))))
}

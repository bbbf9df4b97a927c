package host

import (
	"errors"
	"strings"
	"unsafe" // The canonical ABI passes addresses in linear memory.

	"kreflex.dev/kreflex/internal/abi"
)

//go:wasmimport kreflex:plugin/host@1.0.0 log
func hostLog(level uint32, message string)

//go:wasmimport kreflex:plugin/host@1.0.0 query
func hostQuery(request *byte, size uint32, response unsafe.Pointer)

type platform struct{}

func (platform) Log(level, message string) {
	number := uint32(1)
	switch level {
	case "debug":
		number = 0
	case "warn":
		number = 2
	case "error":
		number = 3
	}
	hostLog(number, strings.ToValidUTF8(message, "\uFFFD"))
}

// response is global because the host calls cabi_realloc before it writes here, and a goroutine's
// stack may move during that call.
var response abi.Result

func (platform) Query(request []byte) ([]byte, error) {
	hostQuery(unsafe.SliceData(request), uint32(len(request)), unsafe.Pointer(&response))
	text := abi.Take(response.Value, response.Size)
	if response.Failed() {
		return nil, errors.New(string(text))
	}
	return text, nil
}

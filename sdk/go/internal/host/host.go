// Package host connects the SDK to the real host or to a test's host.
package host

// Host is the host interface of plugin.wit.
type Host interface {
	Log(level, message string)
	Query(request []byte) ([]byte, error)
}

// Current is the real host in wasm. Tests replace it.
var Current Host = platform{}

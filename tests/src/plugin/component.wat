(component
  (;import;)
  (import "kreflex:plugin/host@1.0.0" (instance $host
    (type $levels (enum "debug" "info" "warn" "error"))
    (export "level" (type $level (eq $levels)))
    (export "log" (func (param "level" $level) (param "message" string)))
    (export "query" (func (param "request" string) (result (result string (error string)))))))
  (import "wasi:io/poll@0.2.0" (instance $poll
    (export "pollable" (type $pollable (sub resource)))
    (export "[method]pollable.block" (func (param "self" (borrow $pollable))))))
  (alias export $poll "pollable" (type $pollable))
  (import "wasi:clocks/monotonic-clock@0.2.0" (instance $clock
    (alias outer 1 $pollable (type $outer))
    (export "pollable" (type $timer (eq $outer)))
    (export "subscribe-duration" (func (param "when" u64) (result (own $timer))))))

  ;; Lowering an import needs the memory, so the memory is in a module of its own.
  (core module $heap (;heap;))
  (core instance $heap (instantiate $heap))
  (alias core export $heap "memory" (core memory $memory))
  (alias core export $heap "cabi_realloc" (core func $realloc))

  (core func $log (canon lower (func $host "log") (memory $memory)))
  (core func $query (canon lower (func $host "query") (memory $memory) (realloc $realloc)))
  (core func $timer (canon lower (func $clock "subscribe-duration")))
  (core func $block (canon lower (func $poll "[method]pollable.block")))

  (core module $main
    (import "heap" "memory" (memory 2))
    (import "heap" "alloc" (func $alloc (param i32) (result i32)))
    (import "host" "log" (func $host_log (param i32 i32 i32)))
    (import "host" "query" (func $host_query (param i32 i32 i32)))
    (import "host" "timer" (func $timer (param i64) (result i32)))
    (import "host" "block" (func $block (param i32)))
    (func $write_log (param i32 i32) (call $host_log (i32.const 1) (local.get 0) (local.get 1)))
    (func $sleep (param i64) (call $block (call $timer (local.get 0))))
    (;behaviour;)
    (export "filter" (func $filter))
    (export "trigger" (func $trigger)))
  (core instance $main (instantiate $main
    (with "heap" (instance $heap))
    (with "host" (instance
      (export "log" (func $log))
      (export "query" (func $query))
      (export "timer" (func $timer))
      (export "block" (func $block))))))

  (func $lifted_filter (param "event" string) (result (result bool (error string)))
    (canon lift (core func $main "filter") (memory $memory) (realloc $realloc)))
  (func $lifted_trigger (param "event" string) (result (result string (error string)))
    (canon lift (core func $main "trigger") (memory $memory) (realloc $realloc)))
  (;exports;))

(module
  (;import;)
  (import "kreflex:plugin/host@1.0.0" "log" (func $host_log (param i32 i32 i32)))
  (import "kreflex:plugin/host@1.0.0" "query" (func $host_query (param i32 i32 i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll_oneoff (param i32 i32 i32 i32) (result i32)))

  (func $write_log (param i32 i32) (call $host_log (i32.const 1) (local.get 0) (local.get 1)))

  (;heap;)
  (;preview1;)
  (;behaviour;)
  (;exports;))

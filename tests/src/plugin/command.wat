(module
  (;import;)
  (import "kreflex:plugin/host@1.0.0" "query" (func $host_query (param i32 i32 i32)))
  (import "wasi_snapshot_preview1" "args_get" (func $args_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll_oneoff (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))

  ;; Reads and writes use an iovec at address 48 and leave their count at 56.
  (data (i32.const 64) "true\nfalse\n")

  (func (export "_start")
    (local $event i32) (local $length i32) (local $filtering i32)
    (drop (call $args_get (i32.const 256) (i32.const 320)))
    (local.set $filtering (i32.eq (i32.load8_u (i32.load (i32.const 260))) (i32.const 0x66 (;f;))))
    (local.set $event (call $alloc (i32.const 0)))
    (local.set $length (call $read_stdin (local.get $event)))
    (drop (if (result i32) (local.get $filtering)
      (then (call $filter (local.get $event) (local.get $length)))
      (else (call $trigger (local.get $event) (local.get $length)))))

    (if (i32.load (i32.const 16))
      (then (call $write_log (i32.load (i32.const 20)) (i32.load (i32.const 24)))
            (call $exit (i32.const 3))))
    (if (i32.eqz (local.get $filtering))
      (then (return (call $write (i32.const 1) (i32.load (i32.const 20)) (i32.load (i32.const 24))))))
    (if (i32.load (i32.const 20))
      (then (call $write (i32.const 1) (i32.const 64) (i32.const 5)))
      (else (call $write (i32.const 1) (i32.const 69) (i32.const 6)))))

  (func $read_stdin (param $buffer i32) (result i32)
    (local $length i32)
    (drop (call $alloc (i32.const 4096)))
    (loop $more
      (i32.store (i32.const 48) (i32.add (local.get $buffer) (local.get $length)))
      (i32.store (i32.const 52) (i32.const 4096))
      (if (call $fd_read (i32.const 0) (i32.const 48) (i32.const 1) (i32.const 56)) (then unreachable))
      (drop (call $alloc (i32.load (i32.const 56))))
      (local.set $length (i32.add (local.get $length) (i32.load (i32.const 56))))
      (br_if $more (i32.load (i32.const 56))))
    (local.get $length))

  ;; Like many programs, this function ignores a failed write.
  (func $write (param $fd i32) (param $text i32) (param $length i32)
    (loop $more
      (i32.store (i32.const 48) (local.get $text))
      (i32.store (i32.const 52) (local.get $length))
      (if (call $fd_write (local.get $fd) (i32.const 48) (i32.const 1) (i32.const 56)) (then return))
      (local.set $text (i32.add (local.get $text) (i32.load (i32.const 56))))
      (br_if $more (local.tee $length (i32.sub (local.get $length) (i32.load (i32.const 56)))))))

  (func $write_log (param i32 i32)
    (call $write (i32.const 2) (local.get 0) (local.get 1))
    (call $write (i32.const 2) (i32.const 68) (i32.const 1)))

  (;heap;)
  (;preview1;)
  (;behaviour;))

;; The code that the three plugin forms share. Each form supplies $alloc, $write_log, $sleep and $host_query.
;; A result<_, string> is written at address 16, and a query's response at 32.

(func $filter (param $event i32) (param $length i32) (result i32)
  (local $padding i32)
  (;log;)
  (if (call $contains (local.get $event) (local.get $length) (;poison;)) (then (;misbehaviour;)))
  (call $finish (i32.const 0)
    (call $contains (local.get $event) (local.get $length) (;needle;)) (i32.const 0)))

(func $trigger (param $event i32) (param $length i32) (result i32)
  (local $padding i32) (local $start i32)
  (;log;)
  (if (call $contains (local.get $event) (local.get $length) (;poison;)) (then (;misbehaviour;)))
  (;query;)
  (local.set $start (call $alloc (local.get $padding)))
  (memory.fill (local.get $start) (i32.const 32) (local.get $padding))
  (;outcome;)
  (call $finish (i32.const 0)
    (local.get $start) (i32.sub (call $alloc (i32.const 0)) (local.get $start))))

;; Frees the heap as well: the host reads the result before it allocates again.
(func $finish (param $failed i32) (param $value i32) (param $length i32) (result i32)
  (i32.store (i32.const 0) (i32.const 0))
  (i32.store (i32.const 16) (local.get $failed))
  (i32.store (i32.const 20) (local.get $value))
  (i32.store (i32.const 24) (local.get $length))
  (i32.const 16))

(func $fail (param $text i32) (param $length i32) (result i32)
  (call $finish (i32.const 1) (local.get $text) (local.get $length)))

(func $append (param $text i32) (param $length i32)
  (memory.copy (call $alloc (local.get $length)) (local.get $text) (local.get $length)))

;; Returns whether the query failed.
(func $send_query (param $text i32) (param $length i32) (result i32)
  (call $host_query (local.get $text) (local.get $length) (i32.const 32))
  (i32.load8_u (i32.const 32)))

(func $response (result i32 i32)
  (i32.load (i32.const 36))
  (i32.load (i32.const 40)))

(func $contains (param $text i32) (param $left i32) (param $needle i32) (param $size i32) (result i32)
  (local $matched i32)
  (loop $next
    (if (i32.eq (local.get $matched) (local.get $size)) (then (return (i32.const 1))))
    (if (i32.lt_u (local.get $left) (local.get $size)) (then (return (i32.const 0))))
    (if (i32.eq (i32.load8_u (i32.add (local.get $text) (local.get $matched)))
                (i32.load8_u (i32.add (local.get $needle) (local.get $matched))))
      (then (local.set $matched (i32.add (local.get $matched) (i32.const 1))))
      (else (local.set $matched (i32.const 0))
            (local.set $text (i32.add (local.get $text) (i32.const 1)))
            (local.set $left (i32.sub (local.get $left) (i32.const 1)))))
    (br $next))
  unreachable)

(func $flood (param $text i32) (param $length i32) (param $lines i32)
  (loop $next
    (call $write_log (local.get $text) (local.get $length))
    (br_if $next (local.tee $lines (i32.sub (local.get $lines) (i32.const 1))))))

(func $spin (loop $forever (br $forever)))

(func $recurse (call $recurse))

(;start;)
(;constants;)

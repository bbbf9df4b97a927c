;; Lists ConfigMaps, and then calls /read. It is kept as text because its digest is part of the rule's fingerprint.
(module
  (import "kreflex:plugin/host@1.0.0" "query" (func $query (param i32 i32 i32)))
  (memory (export "memory") 1)
  (data (i32.const 256) "{\"list\":{\"apiVersion\":\"v1\",\"kind\":\"ConfigMap\",\"namespace\":\"format-1-team\",\"labelSelector\":\"input=yes\",\"fieldSelector\":\"metadata.name!=ignored\"}}")
  (data (i32.const 512) "{\"actions\":[{\"http\":{\"endpoint\":\"sink\",\"path\":\"/read\"}}]}")

  ;; Neither the event nor the response is read, so they can share one address.
  (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024))

  (func (export "trigger") (param i32 i32) (result i32)
    (call $query (i32.const 256) (i32.const 144) (i32.const 16))
    (i32.store (i32.const 4) (i32.const 512))
    (i32.store (i32.const 8) (i32.const 57))
    (i32.const 0)))

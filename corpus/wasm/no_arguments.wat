;; Only a command has arguments. Any other module is told that there are none.
(module
  (import "wasi_snapshot_preview1" "args_sizes_get" (func $args_sizes_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "args_get" (func $args_get (param i32 i32) (result i32)))
  (memory (export "memory") 1)
  (func (export "count") (result i32 i32 i32)
    (call $args_sizes_get (i32.const 0) (i32.const 4))
    (call $args_get (i32.const 8) (i32.const 64))
    (i32.load (i32.const 0)))
)

;; A WASI command that prints its arguments, copies its input to standard error, and exits with the
;; sum of the error numbers from three calls that cannot succeed: 8 + 70 + 52.
(module
  (import "wasi_snapshot_preview1" "args_sizes_get" (func $args_sizes_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "args_get" (func $args_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_tell" (func $fd_tell (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "random_get" (func $random_get (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $proc_exit (param i32)))
  (memory (export "memory") 1)
  ;; 0: an iovec, 8: a count, 16: argc, 20: the size of the arguments, 64: argv, 1024: text
  (func $piece (param $size i32) (result i32)
    (i32.store (i32.const 0) (i32.const 1024))
    (i32.store (i32.const 4) (local.get $size))
    (i32.const 0))
  (func $write (param $fd i32) (param $size i32) (result i32)
    (call $fd_write (local.get $fd) (call $piece (local.get $size)) (i32.const 1) (i32.const 8)))
  (func (export "_start")
    (drop (call $args_sizes_get (i32.const 16) (i32.const 20)))
    (drop (call $args_get (i32.const 64) (i32.const 1024)))
    (drop (call $write (i32.const 1) (i32.load (i32.const 20))))
    (block $end
      (loop $more
        (br_if $end (call $fd_read (i32.const 0) (call $piece (i32.const 4)) (i32.const 1) (i32.const 8)))
        (br_if $end (i32.eqz (i32.load (i32.const 8))))
        (drop (call $write (i32.const 2) (i32.load (i32.const 8))))
        (br $more)))
    (call $write (i32.const 3) (i32.const 1))
    (i32.add (call $fd_tell (i32.const 1) (i32.const 8)))
    (i32.add (call $random_get (i32.const 8) (i32.const 4)))
    (call $proc_exit))
)

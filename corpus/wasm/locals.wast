;; Reads of locals that several paths, or several iterations, can have set.
(module
  (func (export "set-after-the-read") (param $n i32) (result i32) (local $last i32) (local $sum i32)
    (loop $outer
      (loop $inner
        (local.set $sum (i32.add (local.get $sum) (local.get $last)))
        (br_if $inner (i32.and (local.tee $n (i32.sub (local.get $n) (i32.const 1))) (i32.const 1))))
      (local.set $last (local.get $n))
      (br_if $outer (local.get $n)))
    (local.get $sum))
  (func (export "read-only-after-the-loop") (param $n i32) (result i32) (local $last i32)
    (block $done
      (loop $again
        (br_if $done (i32.eqz (local.get $n)))
        (local.set $last (local.get $n))
        (local.set $n (i32.shr_u (local.get $n) (i32.const 2)))
        (br $again)))
    (local.get $last))
  (func (export "cases") (param $case i32) (result i32) (local $x i32)
    (local.set $x (i32.const 1))
    (block $end
      (block $two
        (block $one
          (block $zero (br_table $zero $one $two $one $end (local.get $case)))
          (local.set $x (i32.const 10)))
        (local.set $x (i32.add (local.get $x) (i32.const 100)))
        (br $end)
        (loop (local.set $x (i32.const -1)) (br 0)))
      (local.set $x (i32.add (local.get $x) (i32.const 1000))))
    (local.get $x))
  (func (export "swap") (param $n i32) (result i32 i32) (local $a i32) (local $b i32)
    (local.set $b (i32.const 1))
    (loop $again
      (local.get $a) (local.set $a (local.get $b)) (local.set $b)
      (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))
    (local.get $a) (local.get $b))
  (func (export "truth") (param i64) (result i32 i32 i32) (local $t i32)
    (select (i32.const 5) (i32.const 6) (local.tee $t (i64.eqz (local.get 0))))
    (i32.eqz (i32.eqz (i32.wrap_i64 (local.get 0))))
    (local.get $t))
)
(assert_return (invoke "set-after-the-read" (i32.const 6)) (i32.const 12))
(assert_return (invoke "read-only-after-the-loop" (i32.const 0)) (i32.const 0))
(assert_return (invoke "read-only-after-the-loop" (i32.const 50)) (i32.const 3))
(assert_return (invoke "cases" (i32.const 0)) (i32.const 110))
(assert_return (invoke "cases" (i32.const 3)) (i32.const 101))
(assert_return (invoke "cases" (i32.const 2)) (i32.const 1001))
(assert_return (invoke "cases" (i32.const -1)) (i32.const 1))
(assert_return (invoke "swap" (i32.const 3)) (i32.const 1) (i32.const 0))
(assert_return (invoke "truth" (i64.const 0)) (i32.const 5) (i32.const 0) (i32.const 1))
(assert_return (invoke "truth" (i64.const 0x100000000)) (i32.const 6) (i32.const 0) (i32.const 0))
(assert_return (invoke "truth" (i64.const 256)) (i32.const 6) (i32.const 1) (i32.const 0))

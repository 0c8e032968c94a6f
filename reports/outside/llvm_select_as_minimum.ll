; Prints 1.000000. With LLVM 15 or 22 at -O2 on arm64 it prints nan, which is neither arm of the select.

@signalling = global i64 u0x7ff2b3b27734dcc8, align 8
@format = constant [4 x i8] c"%f\0A\00"

define double @at_most_one(double %x) noinline {
  %is_low = fcmp oge double 1.0, %x
  %result = select i1 %is_low, double %x, double 1.0
  ret double %result
}

define i32 @main() {
  %x = load volatile double, ptr @signalling
  %result = call double @at_most_one(double %x)
  call i32 (ptr, ...) @printf(ptr @format, double %result)
  ret i32 0
}

declare i32 @printf(ptr, ...)

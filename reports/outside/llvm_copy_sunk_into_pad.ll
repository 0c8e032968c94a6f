; Prints "caught". With LLVM 15 or 22 at -O2 on x86-64, a dead copy overwrites the exception pointer.
; Link it with the C++ library.

@out = global i64 0
@caught = constant [7 x i8] c"caught\00"
@_ZTIi = external constant ptr

define i64 @f(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e, i64 %f, i64 %g) noinline personality ptr @__gxx_personality_v0 {
entry:
  invoke void @throws() to label %join unwind label %pad
pad:
  %pair = landingpad { ptr, i32 } catch ptr null
  %exception = extractvalue { ptr, i32 } %pair, 0
  call void @end_exception(ptr %exception)
  br label %join
join:
  %x = phi i64 [%a, %entry], [%c, %pad]
  %y = phi i64 [%b, %entry], [%a, %pad]
  %has_b = icmp ne i64 %b, 0
  br i1 %has_b, label %call, label %scale
call:
  invoke void @returns(i64 %b) to label %returned unwind label %second_pad
returned:
  %sum = add i64 %a, %e
  br label %double
second_pad:
  %ignored = landingpad { ptr, i32 } catch ptr null
  br label %mix
scale:
  %scaled = mul i64 %y, 5
  %has_f = icmp ne i64 %f, 0
  br i1 %has_f, label %store, label %double
store:
  store i64 %scaled, ptr @out
  ret i64 %a
double:
  %z = phi i64 [%sum, %returned], [%d, %scale]
  %twice = add i64 %f, %f
  br label %mix
mix:
  %p = phi i64 [%d, %second_pad], [%twice, %double]
  %q = phi i64 [%d, %second_pad], [%z, %double]
  %step1 = xor i64 %g, %x
  %step2 = add i64 %step1, %y
  %step3 = sub i64 %step2, %p
  %step4 = xor i64 %step3, %q
  ret i64 %step4
}

; These are weak, so that nothing is assumed of them.
define weak void @throws() {
  %object = call ptr @__cxa_allocate_exception(i64 4)
  store i32 0, ptr %object
  call void @__cxa_throw(ptr %object, ptr @_ZTIi, ptr null)
  unreachable
}

define weak void @returns(i64 %ignored) {
  ret void
}

define weak void @end_exception(ptr %exception) {
  call ptr @__cxa_begin_catch(ptr %exception)
  call void @__cxa_end_catch()
  call i32 @puts(ptr @caught)
  ret void
}

define i32 @main() {
  call i64 @f(i64 0, i64 0, i64 0, i64 0, i64 0, i64 0, i64 0)
  ret i32 0
}

declare i32 @__gxx_personality_v0(...)
declare ptr @__cxa_allocate_exception(i64)
declare void @__cxa_throw(ptr, ptr, ptr)
declare ptr @__cxa_begin_catch(ptr)
declare void @__cxa_end_catch()
declare i32 @puts(ptr)

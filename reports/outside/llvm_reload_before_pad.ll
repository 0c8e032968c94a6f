; Prints 4294967288 -8. With LLVM 15 or 22 at -O0 on arm64, the pad reloads %h before the label
; at which unwinding enters it, and the second number is wrong. Link it with the C++ library.

@format = constant [11 x i8] c"%lld %lld\0A\00"
@_ZTIi = external constant ptr

define void @f(ptr %out, i32 %a, i8 %b, i64 %c, i8 %d, i32 %e, i64 %f, i32 %g, i32 %h) personality ptr @__gxx_personality_v0 {
entry:
  %unsigned = zext i32 %h to i64
  invoke void @throws(i32 %h) to label %returned unwind label %pad
returned:
  ret void
pad:
  %pair = landingpad { ptr, i32 } catch ptr null
  %caught = extractvalue { ptr, i32 } %pair, 0
  br label %handler
handler:
  %exception = phi ptr [%caught, %pad]
  %kept = phi i32 [%h, %pad]
  call ptr @__cxa_begin_catch(ptr %exception)
  call void @__cxa_end_catch()
  %signed = sext i32 %kept to i64
  call i32 (ptr, ...) @printf(ptr @format, i64 %unsigned, i64 %signed)
  ret void
}

define void @throws(i32 %code) {
  %object = call ptr @__cxa_allocate_exception(i64 4)
  store i32 %code, ptr %object
  call void @__cxa_throw(ptr %object, ptr @_ZTIi, ptr null)
  unreachable
}

define i32 @main() {
  call void @f(ptr null, i32 1, i8 2, i64 3, i8 4, i32 5, i64 6, i32 7, i32 -8)
  ret i32 0
}

declare i32 @__gxx_personality_v0(...)
declare ptr @__cxa_allocate_exception(i64)
declare void @__cxa_throw(ptr, ptr, ptr)
declare ptr @__cxa_begin_catch(ptr)
declare void @__cxa_end_catch()
declare i32 @printf(ptr, ...)

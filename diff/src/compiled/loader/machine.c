/* The ways between the loader's code and the program's. Each checks the calling convention. */

#if defined __x86_64__
enum { CPU_TYPE = 0x01000007, PAGE = 0x1000, FP = 6, SP = 7, REGISTER_COUNT = 17 };
#elif defined __aarch64__
enum { CPU_TYPE = 0x0100000c, PAGE = 0x4000, FP = 29, SP = 31, REGISTER_COUNT = 80 };
#endif

/* By their numbers in DWARF. */
typedef struct {
  u64 pc, r[REGISTER_COUNT];
} Registers;

/* Apple reserves x18, so no code may replace this value. */
#define X18 0x1818
#define GATE_COUNT 64
#define GATE_SIZE 16
#define TEXT(macro) QUOTE(macro)
#define QUOTE(words) #words

/* The program's registers at its latest call through a gate. There is only one thread. */
Registers caller;
/* Gate N leads to function N. */
void *gate_targets[GATE_COUNT];
extern const u8 gates[];
/* Where a function returns to that `enter` has called. */
extern const u8 entered[];

u64 enter(u64 function, const u64 arguments[6]);
/* Goes on with the preserved registers and the two that a landing pad reads. */
__attribute__((noreturn)) void resume(const Registers *registers);

void on_misaligned_stack(void) { fail("a call with a stack that is not 16-aligned"); }
void on_changed_x18(void) { fail("the program has written to x18"); }

#if defined __x86_64__
__asm__(
  ".text; .globl gates, enter, entered, resume\n"
  ".macro registers move\n"
  "  \\move %rbx, 3; \\move %rbp, 6; \\move %r12, 12; \\move %r13, 13; \\move %r14, 14; \\move %r15, 15\n"
  ".endm\n"
  ".macro save register, number; mov \\register, caller + 8 + 8 * \\number(%rip); .endm\n"
  ".macro restore register, number; mov 8 + 8 * \\number(%rdi), \\register; .endm\n"

  ".balign " TEXT(GATE_SIZE) "\n"
  "gates: .set index, 0\n"
  ".rept " TEXT(GATE_COUNT) "\n"
  "  mov $index, %r11d; jmp gate; .balign " TEXT(GATE_SIZE) "; .set index, index + 1\n"
  ".endr\n"
  "gate:\n"
  "  registers save\n"
  "  mov (%rsp), %r10; mov %r10, caller(%rip)\n"
  "  lea 8(%rsp), %r10; save %r10, 7\n"
  "  test $15, %r10b; jnz 1f\n"
  "  lea gate_targets(%rip), %r10; jmp *(%r10, %r11, 8)\n"
  "1: and $-16, %rsp; call on_misaligned_stack\n"

  "enter:\n"
  "  push %rbp; mov %rdi, %rax; mov %rsi, %r10\n"
  "  mov (%r10), %rdi; mov 8(%r10), %rsi; mov 16(%r10), %rdx\n"
  "  mov 24(%r10), %rcx; mov 32(%r10), %r8; mov 40(%r10), %r9\n"
  "  call *%rax\n"
  "entered: pop %rbp; ret\n"

  "resume:\n"
  "  registers restore\n"
  "  restore %rax, 0; restore %rdx, 1; mov (%rdi), %rcx; restore %rsp, 7\n"
  "  jmp *%rcx\n");
#elif defined __aarch64__
__asm__(
  ".text; .globl gates, enter, entered, resume\n"
  ".macro registers move\n"
  "  .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30; \\move x\\n, [x17, 8 + 8 * \\n]; .endr\n"
  "  .irp n, 8, 9, 10, 11, 12, 13, 14, 15; \\move d\\n, [x17, 8 + 8 * (64 + \\n)]; .endr\n"
  ".endm\n"
  ".macro set_x18; mov x18, " TEXT(X18) "; .endm\n"
  ".macro check_x18; mov x9, " TEXT(X18) "; cmp x18, x9; b.ne on_changed_x18; .endm\n"

  ".balign " TEXT(GATE_SIZE) "\n"
  "gates: .set index, 0\n"
  ".rept " TEXT(GATE_COUNT) "\n"
  "  mov x16, index; b gate; .balign " TEXT(GATE_SIZE) "; .set index, index + 1\n"
  ".endr\n"
  "gate:\n"
  "  check_x18\n"
  "  adrp x17, caller; add x17, x17, :lo12:caller\n"
  "  registers str\n"
  "  str x30, [x17]; mov x9, sp; str x9, [x17, 8 + 8 * 31]\n"
  "  tst x9, 15; b.ne on_misaligned_stack\n"
  "  adrp x17, gate_targets; add x17, x17, :lo12:gate_targets; ldr x16, [x17, x16, lsl 3]\n"
  "  stp x29, x30, [sp, -16]!; blr x16; ldp x29, x30, [sp], 16\n"
  "  set_x18; ret\n"

  "enter:\n"
  "  stp x29, x30, [sp, -16]!; mov x16, x0\n"
  "  ldp x4, x5, [x1, 32]; ldp x2, x3, [x1, 16]; ldp x0, x1, [x1]\n"
  "  set_x18; blr x16\n"
  "entered: check_x18; ldp x29, x30, [sp], 16; ret\n"

  "resume:\n"
  "  mov x17, x0\n"
  "  registers ldr\n"
  "  ldp x0, x1, [x17, 8]; ldr x16, [x17]; ldr x9, [x17, 8 + 8 * 31]; mov sp, x9\n"
  "  set_x18; br x16\n");
#endif

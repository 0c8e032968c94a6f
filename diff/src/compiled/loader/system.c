/* The part of libSystem that the runtime and the harness's driver use, over glibc. */

static int apple_errno;

static int *errno_place(void) { return &apple_errno; }

static ssize_t noting_error(ssize_t result) {
  if (result < 0) apple_errno = errno == EAGAIN ? 35 : errno;
  return result;
}

static ssize_t apple_write(int file, const void *bytes, size_t length) {
  REQUIRE(length <= INT32_MAX, "macOS refuses so long a write");
  return noting_error(write(file, bytes, length));
}

static ssize_t apple_read(int file, void *bytes, size_t length) {
  REQUIRE(length <= INT32_MAX, "macOS refuses so long a read");
  return noting_error(read(file, bytes, length));
}

static void *apple_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  REQUIRE(flags == 0x1002 && file == -1 && !offset, "only MAP_PRIVATE | MAP_ANON is supported");
  return mmap(address, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static u64 now_in_ns(int clock) {
  REQUIRE(clock == 8, "only CLOCK_UPTIME_RAW is supported");
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static u64 apple_dlsym(int64_t handle, const char *name) {
  char symbol[256];
  REQUIRE(handle == -2, "only RTLD_DEFAULT is supported");
  snprintf(symbol, sizeof symbol, "_%s", name);
  return find_anywhere(symbol);
}

#if defined __aarch64__
/* Apple passes variadic arguments on the stack, as Linux does once the registers are used up. */
static int apple_printf(const char *format) {
  va_list arguments = {.__stack = (void *)caller.r[SP]};
  return vprintf(format, arguments);
}
#else
#define apple_printf printf
#endif

static void fill_with_pattern(u8 *bytes, const u8 *pattern, size_t length) {
  for (size_t index = 0; index < length; index++) bytes[index] = pattern[index % 16];
}

/* There is one thread, so a key is an index into one table. */
static void *specifics[8];
static u64 key_count;

static int create_key(u64 *key) {
  REQUIRE(key_count < COUNT(specifics), "too many keys");
  *key = key_count++;
  return 0;
}

static void *get_specific(u64 key) { return specifics[key]; }
static int set_specific(u64 key, void *value) { return specifics[key] = value, 0; }

static int run_once(u64 *once, u64 function) {
  enum { FRESH = 0x30b1bcba, DONE = 0x4f4e4345 };
  REQUIRE(*once == FRESH || *once == DONE, "a pthread_once_t was not initialised");
  if (*once == FRESH) *once = DONE, enter(function, (u64[6]){0});
  return 0;
}

/* By Linux's numbers. */
static struct {
  u64 function, apple_number;
} handlers[32];

static void on_signal(int number, siginfo_t *info, void *context) {
  (void)info, (void)context;
#ifdef __aarch64__
  const mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
  if (image_at(machine->pc) && machine->regs[18] != X18) on_changed_x18();
#endif
  enter(handlers[number].function, (u64[6]){handlers[number].apple_number});
}

typedef struct {
  u64 handler;
  u32 mask, flags;
} AppleAction;

static int apple_sigaction(int apple_number, const AppleAction *action, AppleAction *old) {
  static const int numbers[32] = {[4] = SIGILL, [5] = SIGTRAP, [6] = SIGABRT, [8] = SIGFPE,
                                  [10] = SIGBUS, [11] = SIGSEGV, [12] = SIGSYS, [27] = SIGPROF};
  int number = numbers[apple_number & 31];
  REQUIRE(number && !old && !action->mask && action->flags == 0x10, "only SA_NODEFER handlers of faults are supported");
  handlers[number].function = action->handler, handlers[number].apple_number = apple_number;
  return sigaction(number, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_NODEFER}, NULL);
}

static void on_smashed_stack(void) { fail("a stack guard was overwritten"); }
static void on_lazy_bind(void) { fail("a lazy pointer was left out of the lazy binds"); }
static void on_foreign_exception(void) { fail("only forced unwinding is supported"); }

static const struct {
  const char *name;
  void *function;
} functions[] = {
  {"__Unwind_ForcedUnwind", unwind_forcibly},
  {"__Unwind_GetIP", get_pc},
  {"__Unwind_GetLanguageSpecificData", get_call_sites},
  {"__Unwind_GetRegionStart", get_start},
  {"__Unwind_Resume_or_Rethrow", on_foreign_exception},
  {"__Unwind_SetGR", set_register},
  {"__Unwind_SetIP", set_pc},
  {"___error", errno_place},
  {"___stack_chk_fail", on_smashed_stack},
  {"_clock_gettime_nsec_np", now_in_ns},
  {"_dlsym", apple_dlsym},
  {"_memset_pattern16", fill_with_pattern},
  {"_mmap", apple_mmap},
  {"_printf", apple_printf},
  {"_pthread_getspecific", get_specific},
  {"_pthread_key_create", create_key},
  {"_pthread_once", run_once},
  {"_pthread_setspecific", set_specific},
  {"_read", apple_read},
  {"_sigaction", apple_sigaction},
  {"_write", apple_write},
  {"dyld_stub_binder", on_lazy_bind},
#ifdef __x86_64__
  {"___bzero", bzero},
#endif
/* These take and return the same on both systems. */
#define SAME(name) {"_" #name, name}
  SAME(_exit), SAME(bcmp), SAME(bzero), SAME(calloc), SAME(exit), SAME(fflush), SAME(free),
  SAME(malloc), SAME(memcmp), SAME(memcpy), SAME(memmove), SAME(memset), SAME(munmap), SAME(poll),
  SAME(putchar), SAME(puts), SAME(sched_yield), SAME(setitimer), SAME(sqrt), SAME(sqrtf), SAME(strlen),
};
_Static_assert(COUNT(functions) <= GATE_COUNT, "each function needs a gate");

/* A thread-local's descriptor holds this function, a key and an offset. The function may change
 * almost no register. The key here is where the one thread's block starts. */
#ifdef __x86_64__
__asm__(".text; .globl thread_address; thread_address: mov 8(%rdi), %rax; add 16(%rdi), %rax; ret");
#else
__asm__(".text; .globl thread_address; thread_address: ldp x16, x17, [x0, 8]; add x0, x16, x17; ret");
#endif
void thread_address(void);

static u64 find_in_system(const char *name) {
  static u64 stack_guard = 0x5bd1e9955bd1e900;
  if (!strcmp(name, "___stack_chk_guard")) return (u64)&stack_guard;
  if (!strcmp(name, "__tlv_bootstrap")) return (u64)thread_address;
  if (!strcmp(name, "___stdoutp")) return (u64)&stdout;
  for (size_t index = 0; index < COUNT(functions); index++) {
    if (strcmp(name, functions[index].name)) continue;
    gate_targets[index] = functions[index].function;
    return (u64)gates + index * GATE_SIZE;
  }
  return 0;
}

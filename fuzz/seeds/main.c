/* Something of each kind that the linker reads. */
__thread int local = 1, local_zero;
int common;
const char *const names[] = {"one", "two"};
extern int absent(void) __attribute__((weak));
__attribute__((section("table"), used)) static int entry = 7;
extern int __start_table[];

__attribute__((constructor(200))) static void begin(void) { common = 1; }
__attribute__((destructor)) static void end(void) { common = 2; }

static int chosen(void) { return 3; }
static int (*choose(void))(void) { return chosen; }
int indirect(void) __attribute__((ifunc("choose")));

int main(void) {
  return local++ + local_zero++ + *names[common] + *__start_table + indirect() + (absent ? absent() : 0);
}

/* The VM and its bindings. */
#include "check.h"
#include <unistd.h>

static const char *const PROGRAM =
    "global const $greeting: [3 x i8] = x\"686900\"\n"
    "global $table: ptr = $greeting\n"
    "func extern $host(i32, ...) -> i32\n"
    "func $ask(%how: i32) -> i32 {\n"
    "entry:\n"
    "  %table = addr $table\n"
    "  invoke $host, %how, %table to done unwind pad\n"
    "pad(%e: ptr, %code: i32, %data: i64):\n"
    "  switch i32 %code again [7: handle]\n"
    "handle:\n  catch %e\n  %r = trunc i32 %data\n  ret %r\n"
    "again:\n  resume %e\n"
    "done(%answer: i32):\n"
    "  %text = load ptr %table\n  %letter = load i8 %text\n  %wide = zext i32 %letter\n"
    "  %sum = add i32 %answer, %wide\n  ret %sum\n"
    "}\n"
    "func $swap(%a: i8, %b: f64) -> (f64, i8) {\nentry:\n  ret %b, %a\n}\n"
    "func $spin() {\nentry:\nloop:\n  jmp loop\n}\n"
    "func $dive() {\nentry:\n  call $dive\n  ret\n}\n"
    "func $stop() {\nentry:\n  trap\n}\n"
    "func $panic() {\nentry:\n  %c = ldi i32 5\n  %d = ldi i64 0\n  throw %c, %d\n}\n"
    "func $count(%argc: i32, %argv: ptr) -> i32 {\nentry:\n  ret %argc\n}\n";

enum { READ, REPLACE, OVERRUN, STOP, TRAP, THROW_CAUGHT, THROW, CHANGE_UNIT, NESTED };

static void host(EsperValue *args, uint32_t argc, EsperValue *rets, uint32_t retc, void *unit) {
  char text[8];
  uint64_t table = args[1].as_ptr, copy;
  CHECK(argc == 2 && retc == 1 && esper_exec_arg_type(1) == ESP_TYPE_PTR);
  switch (args[0].as_i32) {
  case READ:
    CHECK(esper_exec_read(esper_exec_read_pointer(table), text, 3) && SAME(text, "hi"));
    rets[0].as_i32 = 1000;
    break;
  case REPLACE:
    copy = esper_exec_alloc(1);
    CHECK(esper_exec_write(copy, "A", 1) && esper_exec_write_pointer(table, copy));
    break;
  case OVERRUN: CHECK(!esper_exec_read(esper_exec_read_pointer(table), text, 4)); break;
  case STOP: esper_exec_stop("enough"); break;
  case TRAP: esper_exec_trap(); break;
  case THROW_CAUGHT: esper_exec_throw(7, 70); break;
  case THROW: esper_exec_throw(8, 80); break;
  case CHANGE_UNIT: CHECK(!esper_dce(unit)); break;
  case NESTED:
    rets[0].as_i32 = esper_exec(unit, "stop");
    CHECK(esper_exec_read_pointer(table));
    break;
  }
}

static EsperValue results[2];
static bool unchecked;

static EsperOutcome ask(EsperUnit *unit, int32_t how) {
  EsperBinding bindings[] = {{.name = "host", .fn = host, .ctx = unit}, {.name = "unused", .fn = host}};
  EsperExecConfig config = esper_exec_config_default();
  config.bindings = bindings;
  config.binding_count = COUNT(bindings);
  config.unchecked = unchecked;
  EsperValue argument = {.as_i32 = how};
  return esper_exec_call(unit, "ask", &config, &argument, 1, results, 1);
}

static void bindings(EsperUnit *unit) {
  CHECK(ask(unit, READ).ending == ESP_ENDING_RETURNED && results[0].as_i32 == 1000 + 'h');
  CHECK(ask(unit, REPLACE).result_count == 1 && results[0].as_i32 == 'A');
  CHECK(ask(unit, NESTED).result_count == 1 && results[0].as_i32 == 132 + 'h');
  if (!unchecked) {
    CHECK(ask(unit, OVERRUN).error == ESP_D_EXEC_OUT_OF_BOUNDS);
    HEARD(ESP_D_EXEC_OUT_OF_BOUNDS);
  }
  CHECK(ask(unit, STOP).ending == ESP_ENDING_FAILED && SAME(heard.items[0].message, "enough"));
  HEARD(ESP_D_EXEC_STOPPED);
  CHECK(ask(unit, TRAP).ending == ESP_ENDING_TRAPPED);
  CHECK(ask(unit, THROW_CAUGHT).ending == ESP_ENDING_RETURNED && results[0].as_i32 == 70);
  EsperOutcome outcome = ask(unit, THROW);
  CHECK(outcome.ending == ESP_ENDING_THREW && outcome.code == 8 && outcome.data == 80);
  CHECK(ask(unit, CHANGE_UNIT).ending == ESP_ENDING_RETURNED);
  HEARD(ESP_D_BUILD_MISUSE);
}

/* What an imported WASI command uses: it copies a line to stderr, and exits with its length. */
static const char *const COMMAND =
    "func extern $esp_read(ptr, i64) -> i64\n"
    "func extern $esp_write_error(ptr, i64)\n"
    "func extern $esp_exit(i32)\n"
    "func $main() {\n"
    "  %line = slot [80 x i8]\n  %room = ldi i64 80\n"
    "  %length = call $esp_read, %line, %room\n"
    "  call $esp_write_error, %line, %length\n"
    "  %status = trunc i32 %length\n  call $esp_exit, %status\n  trap\n"
    "}\n"
    "func $greedy() {\n  %size = ldi i64 2000000\n  %block = halloc %size\n  ret\n}\n";

static void process(void) {
  EsperUnit *unit = parsed(COMMAND);
  EsperExecConfig config = esper_exec_config_default();
  config.unchecked = unchecked;
  config.memory_limit = 1000000;
  FILE *errors = tmpfile();
  int real_errors = dup(2);
  CHECK(status_of("printf 'one\\nand two' > typed") == 0 && freopen("typed", "r", stdin));
  CHECK(dup2(fileno(errors), 2) == 2);
  CHECK(esper_exec_with(unit, "main", &config) == 4);
  EsperOutcome outcome = esper_exec_call(unit, "main", &config, NULL, 0, NULL, 0);
  CHECK(outcome.ending == ESP_ENDING_EXITED && outcome.code == 7);
  CHECK(dup2(real_errors, 2) == 2 && close(real_errors) == 0);
  CHECK(SAME(contents(errors), "one\nand two") && heard.count == 0);
  CHECK(esper_exec_with(unit, "greedy", &config) == 132);
  HEARD(ESP_D_RT_OUT_OF_MEMORY);
  /* A change after a run is verified before the next. */
  CHECK(esper_declare_function(unit, "late", ESP_LINKAGE_PRIVATE, esper_signature(unit, NULL, 0, NULL, 0, false)));
  CHECK(esper_exec(unit, "greedy") == -1);
  HEARD(ESP_D_BUILD_BAD_LINKAGE);
  esper_unit_free(unit);
}

static void calls(EsperUnit *unit) {
  EsperValue args[] = {{.as_i8 = -3}, {.as_f64 = 2.5}};
  CHECK(esper_exec_call(unit, "swap", NULL, args, 2, results, 2).result_count == 2);
  CHECK(results[0].as_f64 == 2.5 && results[1].as_i8 == -3);
  CHECK(esper_exec_call(unit, "swap", NULL, args, 2, results, 1).ending == ESP_ENDING_FAILED);
  HEARD(ESP_D_EXEC_BAD_ARGUMENTS);
  CHECK(esper_exec_call(unit, "ask", NULL, results, 1, results, 1).ending == ESP_ENDING_FAILED);
  HEARD(ESP_D_EXEC_UNBOUND_EXTERN);
  CHECK(esper_exec(unit, "panic") == 5);
  HEARD(ESP_D_RT_UNCAUGHT);

  const char *argv[] = {"program", "one"};
  EsperExecConfig config = esper_exec_config_default();
  config.step_limit = 10000;
  config.depth_limit = 100;
  config.argv = argv;
  config.argc = 2;
  config.unchecked = unchecked;
  CHECK(esper_exec_with(unit, "count", &config) == 2);
  CHECK(esper_exec_with(unit, "spin", &config) == -1);
  HEARD(ESP_D_EXEC_STEP_LIMIT);
  CHECK(esper_exec_with(unit, "dive", &config) == -1);
  HEARD(ESP_D_EXEC_DEPTH_LIMIT);
}

void test_exec(void) {
  EsperUnit *unit = parsed(PROGRAM);
  for (int round = 0; round < 2; round++) {
    unchecked = round == 1;
    bindings(unit);
    calls(unit);
    process();
  }
  esper_unit_free(unit);
}

#include "check.h"
#include <sys/wait.h>

EsperDiagList heard;

void fail(const char *file, int line, const char *condition) {
  printf("%s:%d: failed: %s\n", file, line, condition);
  for (uint32_t i = 0; i < heard.count; i++)
    printf("  %s: %s\n", esper_diag_code_name(heard.items[i].code), heard.items[i].message);
  exit(1);
}

bool heard_only(EsperDiagCode code) {
  if (heard.count != 1 || heard.items[0].code != code) return false;
  esper_diaglist_free(&heard);
  return true;
}

EsperUnit *listened(EsperUnit *unit) {
  EsperDiagSink sink = esper_diaglist_sink(&heard);
  CHECK(unit);
  esper_unit_set_diags(unit, &sink);
  return unit;
}

EsperUnit *parsed(const char *text) {
  return listened(esper_parse_string_diag(text, strlen(text), "test.esp", &heard));
}

const char *contents(FILE *stream) {
  static char text[1 << 16];
  rewind(stream);
  text[fread(text, 1, sizeof text - 1, stream)] = 0;
  fclose(stream);
  return text;
}

const char *printed(const EsperUnit *unit) {
  FILE *stream = tmpfile();
  CHECK(esper_print_ir(unit, stream));
  return contents(stream);
}

int status_of(const char *command) {
  int status = system(command);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

int main(void) {
  void (*tests[])(void) = {test_runtime, test_units,  test_builder, test_exec,
                           test_codegen, test_misuse, test_threads};
  esper_diaglist_init(&heard);
  for (uint32_t i = 0; i < COUNT(tests); i++) {
    tests[i]();
    CHECK(heard.count == 0);
  }
  puts("passed");
  return 0;
}

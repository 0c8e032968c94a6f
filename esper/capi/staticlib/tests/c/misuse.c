/* Null pointers, numbers out of range and a misused builder: each gives a diagnostic. */
#include "check.h"
#include <unistd.h>

#define REFUSED(call) (CHECK(!(call)), HEARD(ESP_D_BUILD_MISUSE))

static void bad_arguments(EsperUnit *unit) {
  REFUSED(esper_print_ir(unit, NULL));
  REFUSED(esper_optimize(unit, NULL));
  REFUSED(esper_codegen(unit, NULL, stdout));
  REFUSED(esper_emit_native_object(unit, NULL, 0, 0));
  REFUSED(esper_emit_llvm_for(unit, stdout, 99));
  REFUSED(esper_unit_layout_for(unit, (EsperTarget)-1));
  REFUSED(esper_type_array(unit, 999, 1));
  REFUSED(esper_type_struct(unit, NULL, 2));
  REFUSED(esper_declare_global(unit, "g", 0, ESP_TYPE_I8, false));
  REFUSED(esper_declare_function(unit, "\xff", ESP_LINKAGE_EXTERN, 999));
  REFUSED(esper_build_begin(unit, NULL, NULL, 0, NULL, 0));
  REFUSED(esper_exec(unit, NULL) != -1);
  REFUSED(esper_parse_string_diag(NULL, 5, "name", &heard));
  REFUSED(esper_read(NULL, &heard));
  REFUSED(esper_merge((EsperUnit *[]){unit, NULL}, 2, &heard));
  REFUSED(esper_link(NULL, "out", &heard));

  EsperConfig configs[] = {{.opt_level = 1}, {.runtime = 99}, {.target = 99}, {.library_count = 1}};
  for (uint32_t i = 0; i < COUNT(configs); i++) {
    configs[i].backend = ESP_BACKEND_C;
    REFUSED(esper_codegen(unit, &configs[i], stdout));
  }
  CHECK(!esper_codegen(unit, &(EsperConfig){.backend = 99}, stdout));
  HEARD(ESP_D_CODEGEN_NO_BACKEND);
  CHECK(!esper_emit_native_object(unit, "out.o", 0, 1ull << 40));
  HEARD(ESP_D_CODEGEN_UNSUPPORTED);

  EsperInit endless = {.kind = ESP_INIT_LIST, .items = &endless, .count = 1};
  CHECK(esper_declare_global(unit, "g", ESP_LINKAGE_EXPORT, esper_type_array(unit, ESP_TYPE_I8, 1), false));
  CHECK(!esper_set_initializer(unit, "g", &endless));
  HEARD(ESP_D_BUILD_BAD_INIT);
  CHECK(!esper_set_initializer(unit, "g", &(EsperInit){.kind = ESP_INIT_BYTES, .bytes = "ab", .count = 2}));
  HEARD(ESP_D_BUILD_BAD_INIT);
  CHECK(esper_verify(unit));
}

static EsperBuilder *begin(EsperUnit *unit) {
  EsperBuilder *b = esper_build_begin(unit, "f", NULL, 0, NULL, 0);
  esper_build_set_loc(b, 0, 9, 2);
  return b;
}

static void fails_with(EsperBuilder *b, EsperDiagCode code) {
  CHECK(!esper_build_end(b) && heard.count > 0 && heard.items[0].line == 9);
  HEARD(code);
  esper_builder_free(b);
}

static void bad_bodies(EsperUnit *unit) {
  esper_unit_add_source(unit, "f.src");
  EsperBuilder *b = begin(unit);
  EsperValueRef none = esper_build_unary(b, ESP_OP_ADD, esper_build_int(b, ESP_TYPE_I8, 1));
  esper_build_copy(b, none);
  fails_with(b, ESP_D_BUILD_MISUSE);

  b = begin(unit);
  esper_build_copy(b, 12345);
  fails_with(b, ESP_D_BUILD_MISUSE);

  b = begin(unit);
  esper_build_jump(b, 77, NULL, 0);
  fails_with(b, ESP_D_BUILD_MISUSE);

  b = begin(unit);
  esper_build_free(b, esper_build_int(b, ESP_TYPE_I8, 1));
  esper_build_ret(b, NULL, 0);
  fails_with(b, ESP_D_BUILD_TYPE_MISMATCH);

  b = begin(unit);
  esper_build_call(b, ESP_TYPE_I32, "f", NULL, 0);
  fails_with(b, ESP_D_BUILD_TYPE_MISMATCH);

  b = begin(unit);
  esper_build_trap(b);
  esper_build_nop(b);
  fails_with(b, ESP_D_BUILD_CONTROL_FLOW);

  CHECK(!esper_emit_c(unit, stdout));
  HEARD(ESP_D_BUILD_BAD_LINKAGE);

  b = begin(unit);
  esper_build_ret(b, NULL, 0);
  CHECK(esper_build_end(b) && esper_verify(unit));
  REFUSED(esper_build_end(b));
  REFUSED(esper_build_int(b, ESP_TYPE_I8, 1));
  esper_builder_free(b);
}

/* With no unit there is no sink, so these go to stderr. */
static void without_a_sink(void) {
  FILE *captured = tmpfile();
  int original = dup(2);
  dup2(fileno(captured), 2);
  CHECK(!esper_dce(NULL) && !esper_build_param(NULL, 0) && !esper_exec_alloc(1));
  CHECK(!esper_parse_string("\n  what", 7, "bad.esp"));
  EsperUnit *unit = listened(esper_unit_new("reverted"));
  esper_unit_set_diags(unit, NULL);
  CHECK(esper_exec(unit, "main") == -1);
  dup2(original, 2);
  close(original);

  const char *text = contents(captured);
  CHECK(strstr(text, "[esper] build.misuse: the unit is null\n") && strstr(text, "the builder is null"));
  CHECK(strstr(text, "only a binding") && strstr(text, "\nbad.esp:2:3: parse.syntax: "));
  CHECK(strstr(text, "[esper] exec.no_entry: "));

  EsperBuilder *orphan = esper_build_begin(unit, "f", NULL, 0, NULL, 0);
  esper_unit_free(unit);
  esper_build_ret(orphan, NULL, 0);
  CHECK(esper_build_end(orphan));
  esper_builder_free(orphan);
  esper_unit_free(NULL);
  esper_builder_free(NULL);
  esper_buffer_free(NULL);
  esper_diaglist_free(NULL);
}

void test_misuse(void) {
  EsperUnit *unit = listened(esper_unit_new("misused"));
  bad_arguments(unit);
  bad_bodies(unit);
  esper_unit_free(unit);
  without_a_sink();
}

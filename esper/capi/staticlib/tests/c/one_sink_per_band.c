/* A host with a sink for the compiler and another for the program, provoking each band. */
#include "esper_exec.h"

static void show(const EsperDiag *diag, void *who) {
  printf("%s %s %d %u:%u\n", (const char *)who, esper_diag_code_name(diag->code), (int)diag->code,
         diag->line, diag->column);
}

int main(void) {
  EsperDiagSink compiler = {show, (void *)"compiler"}, program = {show, (void *)"program"};
  EsperUnit *unit = esper_unit_new("m");
  esper_unit_set_diags(unit, &compiler);
  uint32_t source = esper_unit_add_source(unit, "hello.src");

  EsperTypeRef result = ESP_TYPE_I32;
  EsperBuilder *b = esper_build_begin(unit, "f", NULL, 0, &result, 1);
  esper_build_set_loc(b, source, 12, 5);
  esper_build_call(b, ESP_TYPE_I32, "nope", NULL, 0);
  esper_build_end(b);
  esper_builder_free(b);

  EsperConfig config = {.backend = ESP_BACKEND_GLSL};
  esper_codegen(unit, &config, stdout);
  esper_exec(unit, "missing");
  esper_unit_free(unit);

  esp_rt_set_diags(&program);
  esp_enable_trace(true);
  esp_free(esp_halloc(16));
  return 0;
}

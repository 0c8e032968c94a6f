/* Every backend, the linker and the runtime archive. */
#include "check.h"

static const char *const PROGRAM = "func $main() -> i32 {\n"
                                   "entry:\n"
                                   "  %size = sizeof ptr\n"
                                   "  %block = halloc %size\n"
                                   "  free %block\n"
                                   "  %status = trunc i32 %size\n"
                                   "  ret %status\n"
                                   "}\n";

static void text(EsperUnit *unit) {
  FILE *out = tmpfile();
  CHECK(esper_emit_llvm(unit, out));
  const char *module = contents(out);
  CHECK(strstr(module, "@main") && !strstr(module, "target triple"));
  out = tmpfile();
  CHECK(esper_emit_llvm_for(unit, out, ESP_TARGET_ARM64_LINUX));
  CHECK(strstr(contents(out), "target triple = \"aarch64-unknown-linux-gnu\""));

  EsperConfig config = {0};
  config.backend = ESP_BACKEND_C;
  EsperBuffer buffer = esper_codegen_buffer(unit, &config);
  out = tmpfile();
  CHECK(esper_emit_c(unit, out) && SAME(contents(out), (char *)buffer.data));
  esper_buffer_free(&buffer);

  config.runtime = ESP_RUNTIME_LIBC;
  config.runtime_prefix = "game_";
  out = fopen("program.c", "w");
  CHECK(esper_codegen(unit, &config, out) && esper_emit_runtime(&config, "libgame.a", &heard));
  fclose(out);
  CHECK(status_of("grep -q game_halloc program.c && cc program.c libgame.a -o from_c && ./from_c") == 8);
}

static void native(EsperUnit *unit) {
  EsperTarget host = esper_target_host();
  CHECK(esper_emit_native_exe(unit, "program", host, 0) && status_of("./program") == 8);
  CHECK(esper_emit_native_lib(unit, "libprogram.so", host, 0));
  CHECK(status_of("cc ./libprogram.so -o from_library && ./from_library") == 8);
  CHECK(esper_emit_native_object_debug(unit, "debug.o", host, 0, true));
  CHECK(esper_emit_native_object(unit, "program.o", host, 0));
  CHECK(status_of("grep -q debug_line debug.o && ! grep -q debug_line program.o") == 0);

  const char *inputs[] = {"program.o"};
  EsperConfig config = {.backend = ESP_BACKEND_EXE, .link_inputs = inputs, .link_input_count = 1};
  CHECK(esper_link(&config, "linked", &heard) && status_of("./linked") == 8);
  EsperBuffer chain = esper_link_why_live(&config, "esp_halloc", &heard);
  CHECK(strstr((char *)chain.data, "main"));
  esper_buffer_free(&chain);

  CHECK(!esper_codegen_file(unit, &config, "linked"));
  HEARD(ESP_D_LINK_DUPLICATE);
  CHECK(status_of("./linked") == 8);
  CHECK(!esper_emit_native_object(unit, "absent/program.o", host, 0));
  HEARD(ESP_D_CODEGEN_IO);
}

static void layouts(EsperUnit *unit) {
  FILE *out = tmpfile();
  CHECK(!esper_unit_layout_matches(unit, ESP_TARGET_WASM32) && !esper_emit_wasm(unit, out));
  HEARD(ESP_D_CODEGEN_LAYOUT);
  CHECK(esper_unit_layout_for(unit, ESP_TARGET_WASM32) && esper_emit_wasm(unit, out));
  CHECK(memcmp(contents(out), "\0asm", 4) == 0 && esper_exec(unit, "main") == 4);
  CHECK(esper_unit_layout_matches(unit, ESP_TARGET_UNKNOWN));
  CHECK(!esper_emit_native_object(unit, "program.o", ESP_TARGET_X86_64_LINUX, 0));
  HEARD(ESP_D_CODEGEN_LAYOUT);
}

void test_codegen(void) {
  EsperUnit *unit = parsed(PROGRAM);
  text(unit);
  native(unit);
  layouts(unit);
  esper_unit_free(unit);
}

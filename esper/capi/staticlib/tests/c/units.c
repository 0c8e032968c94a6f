/* Versions, targets, parsing, passes, archives and merging. */
#include "check.h"

static const char *const SLOTS = "func $main() -> i32 {\n"
                                 "entry:\n"
                                 "  %local = slot i32\n"
                                 "  %six = ldi i32 6\n"
                                 "  store i32 %local, %six\n"
                                 "  %loaded = load i32 %local\n"
                                 "  %product = mul i32 %loaded, %six\n"
                                 "  ret %product\n"
                                 "}\n";

static void versions(void) {
  CHECK(ESPER_ABI_OK());
  CHECK(SAME(esper_version(), ESPER_VERSION_STRING));
  CHECK(esper_version_number() == ESPER_VERSION_NUMBER);
  CHECK(!esper_abi_compatible(ESPER_VERSION_NUMBER, sizeof(EsperConfig) + 8));
  CHECK(!esper_abi_compatible(ESPER_VERSION_NUMBER + 10000, sizeof(EsperConfig)));
}

static void targets(void) {
  EsperTarget target = esper_target_from_name("arm64-linux");
  CHECK(target == ESP_TARGET_ARM64_LINUX && SAME(esper_target_name(target), "arm64-linux"));
  CHECK(esper_target_arch(target) == ESP_ARCH_ARM64 && esper_target_os(target) == ESP_OS_LINUX);
  CHECK(esper_target_format(target) == ESP_FORMAT_ELF && SAME(esper_format_name(ESP_FORMAT_ELF), "elf"));
  CHECK(esper_target_pointer_size(target) == 8 && esper_target_is_little_endian(target));
  CHECK(SAME(esper_target_llvm_triple(target), "aarch64-unknown-linux-gnu"));
  CHECK(strncmp(esper_target_llvm_layout(target), "e-m:e-", 6) == 0);
  CHECK(esper_target_pointer_size(ESP_TARGET_WASM32) == 4);
  CHECK(esper_target_os(esper_target_host()) == ESP_OS_LINUX);
  CHECK(esper_target_from_name("vax") == ESP_TARGET_UNKNOWN && SAME(esper_target_name(99), "unknown"));
  CHECK(esper_backend_from_name("llvm") == ESP_BACKEND_LLVM && SAME(esper_backend_name(ESP_BACKEND_C), "c"));
  CHECK(esper_backend_available(ESP_BACKEND_EXE) && !esper_backend_available(ESP_BACKEND_GLSL));
}

static void code_names(void) {
  CHECK(SAME(esper_diag_code_name(ESP_D_BUILD_UNKNOWN_CALLEE), "build.unknown_callee"));
  CHECK(SAME(esper_diag_code_name(ESP_D_NONE), "?") && SAME(esper_diag_code_name(199), "?"));
  CHECK(SAME(esper_diag_code_name(0xffffffffu), "?"));
}

static void parsing(void) {
  const char *bad = "func $f( {\n}\nglobal $g: i7 = 0\n";
  CHECK(!esper_parse_string_diag(bad, strlen(bad), "bad.esp", &heard));
  CHECK(heard.count == 2 && heard.items[1].code == ESP_D_PARSE_BAD_TYPE);
  CHECK(heard.items[1].line == 3 && heard.items[1].column == 12);
  CHECK(heard.items[1].severity == ESP_DIAG_ERROR && strstr(heard.items[1].message, "i7"));
  esper_diaglist_free(&heard);

  EsperUnit *unit = esper_parse_string(SLOTS, strlen(SLOTS), "slots.esp");
  CHECK(SAME(esper_unit_source(unit, 0), "slots.esp") && !esper_unit_source(unit, 1));
  FILE *file = fopen("slots.esp", "w");
  CHECK(esper_print_ir(unit, file));
  fclose(file);
  esper_unit_free(unit);
  unit = esper_parse("slots.esp");
  CHECK(strncmp(printed(unit), "esper 1\n", 8) == 0 && esper_exec(unit, "main") == 36);
  esper_unit_free(unit);
  CHECK(!esper_parse_diag("absent.esp", &heard));
  HEARD(ESP_D_PARSE_IO);
}

static void passes(void) {
  EsperUnit *unit = parsed(SLOTS);
  CHECK(esper_mem2reg(unit) && !strstr(printed(unit), "load i32"));
  CHECK(esper_const_fold(unit) && strstr(printed(unit), "ldi i32 36"));
  CHECK(esper_peephole(unit) && esper_strength(unit, NULL) && esper_copy_prop(unit));
  CHECK(esper_cf_opt(unit) && esper_dce(unit) && !strstr(printed(unit), "ldi i32 6"));
  CHECK(esper_verify(unit) && esper_exec(unit, "main") == 36);
  esper_unit_free(unit);

  unit = parsed(SLOTS);
  EsperConfig config = {0};
  config.opt_const_fold = config.opt_dce = true;
  CHECK(esper_optimize(unit, &config) && strstr(printed(unit), "slot i32"));
  config.opt_mem2reg = true;
  CHECK(esper_optimize(unit, &config) && strstr(printed(unit), "ldi i32 36"));
  esper_unit_free(unit);

  unit = parsed(SLOTS);
  CHECK(esper_run_pass(unit, "gvn") && !strstr(printed(unit), "load i32"));
  for (uint32_t index = 0; esper_pass_name(index); index++) {
    CHECK(esper_run_pass(unit, esper_pass_name(index)));
  }
  CHECK(!strstr(printed(unit), "slot i32") && esper_exec(unit, "main") == 36);
  esper_unit_free(unit);
}

static void archives(void) {
  EsperUnit *unit = parsed(SLOTS);
  FILE *stream = tmpfile();
  CHECK(esper_write(unit, stream));
  rewind(stream);
  EsperUnit *loaded = esper_read(stream, &heard);
  fclose(stream);
  CHECK(esper_exec(loaded, "main") == 36);

  EsperBuffer first = esper_serialize(unit), second = esper_serialize(loaded);
  CHECK(first.size == second.size && memcmp(first.data, second.data, first.size) == 0);
  esper_unit_free(loaded);
  loaded = esper_deserialize(first.data, first.size, &heard);
  for (size_t size = 0; size < first.size; size++) {
    CHECK(!esper_deserialize(first.data, size, &heard));
    HEARD(ESP_D_ARCHIVE_CORRUPT);
  }
  esper_buffer_free(&first);
  esper_buffer_free(&second);
  CHECK(!first.data && esper_exec(loaded, "main") == 36);
  esper_unit_free(loaded);
  esper_unit_free(unit);
}

static void merging(void) {
  EsperUnit *units[] = {parsed("func extern $main() -> i32\n"
                               "func $outer() -> i32 {\nentry:\n  %r = call $main\n  ret %r\n}"),
                        parsed(SLOTS), NULL};
  EsperUnit *merged = esper_merge(units, 2, &heard);
  CHECK(esper_exec(merged, "outer") == 36);
  units[2] = merged;
  CHECK(!esper_merge(units + 1, 2, &heard));
  HEARD(ESP_D_BUILD_MERGE_CONFLICT);
  for (uint32_t i = 0; i < COUNT(units); i++) esper_unit_free(units[i]);
}

void test_units(void) {
  versions();
  targets();
  code_names();
  parsing();
  passes();
  archives();
  merging();
}

/* Inputs past each limit. It runs under a cap on its memory. */
#define _POSIX_C_SOURCE 200809L
#include "esper.h"
#include "esper_exec.h"
#include <stdlib.h>
#include <string.h>

static EsperDiagList heard;

static void show(const char *what) {
  printf("%s %s\n", what, heard.count ? esper_diag_code_name(heard.items[0].code) : "is accepted");
  esper_diaglist_free(&heard);
}

static void run(const char *what, const char *text) {
  EsperUnit *unit = esper_parse_string_diag(text, strlen(text), what, &heard);
  EsperDiagSink sink = esper_diaglist_sink(&heard);
  if (unit) {
    esper_unit_set_diags(unit, &sink);
    esper_exec(unit, "main");
  }
  esper_unit_free(unit);
  show(what);
}

int main(void) {
  size_t too_large = (256 << 20) + 1;
  char *bytes = calloc(too_large, 1);
  FILE *endless = fopen("/dev/zero", "r");
  esper_diaglist_init(&heard);
  esper_parse_string_diag(bytes, too_large, "text", &heard);
  show("text");
  memcpy(bytes, "\x89" "esp", 4);
  esper_deserialize(bytes, too_large, &heard);
  show("archive");
  free(bytes);
  esper_read(endless, &heard);
  show("stream");
  run("type", "type T = [1073741825 x i8]");
  run("data", "global $g: { i8, [300000000 x i8] } = { 1, zero }");
  run("frame", "func $main() {\n%a = slot [1073741824 x i8]\n%b = slot i8\nret\n}");
  run("stack", "func $main() {\n%a = slot [1073741824 x i8]\nret\n}");
  run("heap", "func $main() {\n%n = ldi i64 1073741824\n%a = halloc %n\nret\n}");
  return fclose(endless);
}

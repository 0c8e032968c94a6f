/* A front end for a tiny language: variables a to z, `while`, and `!` to print. See countdown.calc.
 *
 *   cc -Iesper/include calc.c libesper.a -lm -o calc
 *   calc < FILE                 runs it in the VM
 *   calc PANIC.o OUT < FILE     compiles it, and links it with a handler such as panic.c
 */
#include "esper.h"
#include "esper_exec.h"
#include <ctype.h>
#include <stdlib.h>

enum { DIVISION_BY_ZERO = 5 };

typedef struct {
  EsperBuilder *b;
  uint32_t source, line;
  int next; /* the next character that is not a space */
  EsperValueRef variables[26];
} Compiler;

static void advance(Compiler *c) {
  while (isspace(c->next = getchar())) c->line += c->next == '\n';
}

static bool eat(Compiler *c, int sign) {
  if (c->next != sign) return false;
  advance(c);
  return true;
}

static void require(Compiler *c, bool holds) {
  if (holds) return;
  fprintf(stderr, "calc: syntax error at line %u\n", (unsigned)c->line);
  exit(1);
}

static EsperValueRef number(Compiler *c, int64_t value) { return esper_build_int(c->b, ESP_TYPE_I64, value); }
static EsperBlockRef block(Compiler *c) { return esper_build_block(c->b, NULL, 0); }
static EsperEdge to(EsperBlockRef block) { return (EsperEdge){block, NULL, 0}; }
static EsperValueRef sum(Compiler *c);

static EsperValueRef operand(Compiler *c) {
  if (eat(c, '(')) {
    EsperValueRef value = sum(c);
    require(c, eat(c, ')'));
    return value;
  }
  if (islower(c->next)) {
    EsperValueRef variable = c->variables[c->next - 'a'];
    advance(c);
    return esper_build_load(c->b, ESP_TYPE_I64, variable);
  }
  uint64_t value = 0;
  for (require(c, isdigit(c->next)); isdigit(c->next); advance(c)) value = value * 10 + (c->next - '0');
  return number(c, (int64_t)value);
}

/* The language has something to say about a zero, so it calls its handler instead of trapping. */
static EsperValueRef divide(Compiler *c, EsperValueRef dividend, EsperValueRef divisor) {
  EsperBlockRef fine = block(c), by_zero = block(c);
  esper_build_branch(c->b, divisor, to(fine), to(by_zero));
  esper_build_set_block(c->b, by_zero);
  EsperValueRef args[] = {esper_build_int(c->b, ESP_TYPE_I32, DIVISION_BY_ZERO), number(c, c->line)};
  esper_build_call(c->b, ESP_TYPE_VOID, "tiny_panic", args, 2);
  esper_build_unreachable(c->b);
  esper_build_set_block(c->b, fine);
  return esper_build_binary(c->b, ESP_OP_DIV_S, dividend, divisor);
}

static EsperValueRef product(Compiler *c) {
  for (EsperValueRef value = operand(c);;) {
    if (eat(c, '*')) value = esper_build_binary(c->b, ESP_OP_MUL, value, operand(c));
    else if (eat(c, '/')) value = divide(c, value, operand(c));
    else return value;
  }
}

static EsperValueRef sum(Compiler *c) {
  for (EsperValueRef value = product(c);;) {
    if (eat(c, '+')) value = esper_build_binary(c->b, ESP_OP_ADD, value, product(c));
    else if (eat(c, '-')) value = esper_build_binary(c->b, ESP_OP_SUB, value, product(c));
    else return value;
  }
}

static void statement(Compiler *c);

static void loop(Compiler *c) {
  EsperBlockRef test = block(c), body = block(c), after = block(c);
  esper_build_jump(c->b, test, NULL, 0);
  esper_build_set_block(c->b, test);
  esper_build_branch(c->b, sum(c), to(body), to(after));
  esper_build_set_block(c->b, body);
  for (require(c, eat(c, '{')); !eat(c, '}');) statement(c);
  esper_build_jump(c->b, test, NULL, 0);
  esper_build_set_block(c->b, after);
}

static void statement(Compiler *c) {
  int first = c->next;
  esper_build_set_loc(c->b, c->source, c->line, 1);
  advance(c);
  if (first == '!') {
    EsperValueRef value = sum(c);
    esper_build_call(c->b, ESP_TYPE_VOID, "esp_print_i64", &value, 1);
  } else if (islower(first) && eat(c, '=')) {
    esper_build_store(c->b, c->variables[first - 'a'], sum(c));
  } else {
    require(c, first == 'w' && eat(c, 'h') && eat(c, 'i') && eat(c, 'l') && eat(c, 'e'));
    loop(c);
    return;
  }
  require(c, eat(c, ';'));
}

static bool compile(EsperUnit *unit) {
  const EsperTypeRef types[] = {ESP_TYPE_I32, ESP_TYPE_I64};
  esper_declare_function(unit, "tiny_panic", ESP_LINKAGE_EXTERN, esper_signature(unit, types, 2, NULL, 0, false));
  esper_declare_function(unit, "esp_print_i64", ESP_LINKAGE_EXTERN, esper_signature(unit, types + 1, 1, NULL, 0, false));
  Compiler c = {.b = esper_build_begin(unit, "main", NULL, 0, types, 1), .line = 1};
  c.source = esper_unit_add_source(unit, "<stdin>");
  for (int i = 0; i < 26; i++) {
    c.variables[i] = esper_build_slot(c.b, ESP_TYPE_I64);
    esper_build_store(c.b, c.variables[i], number(&c, 0));
  }
  for (advance(&c); c.next != EOF;) statement(&c);
  EsperValueRef success = esper_build_int(c.b, ESP_TYPE_I32, 0);
  esper_build_ret(c.b, &success, 1);
  bool is_valid = esper_build_end(c.b);
  esper_builder_free(c.b);
  return is_valid;
}

/* What panic.c is to a compiled program. */
static void on_panic(EsperValue *args, uint32_t argc, EsperValue *rets, uint32_t retc, void *status) {
  (void)argc, (void)rets, (void)retc;
  fprintf(stderr, "panic %d at line %lld\n", (int)args[0].as_i32, (long long)args[1].as_i64);
  *(int *)status = args[0].as_i32;
  esper_exec_trap();
}

static int run(EsperUnit *unit) {
  int panic_code = 0;
  EsperBinding handler = {.name = "tiny_panic", .fn = on_panic, .ctx = &panic_code};
  EsperExecConfig config = esper_exec_config_default();
  config.bindings = &handler;
  config.binding_count = 1;
  int status = esper_exec_with(unit, "main", &config);
  return panic_code ? panic_code : status;
}

int main(int argc, char **argv) {
  if (!ESPER_ABI_OK() || (argc != 1 && argc != 3)) {
    fprintf(stderr, "usage: calc [PANIC.o OUT] < FILE (built for esper %s)\n", ESPER_VERSION_STRING);
    return 2;
  }
  const char *handler = argv[1];
  EsperConfig config = {.backend = ESP_BACKEND_EXE, .opt_level = 2, .link_inputs = &handler, .link_input_count = 1};
  EsperUnit *unit = esper_unit_new("calc");
  int status = 1;
  if (compile(unit) && esper_optimize(unit, &config))
    status = argc == 1 ? run(unit) : !esper_codegen_file(unit, &config, argv[2]);
  esper_unit_free(unit);
  return status;
}

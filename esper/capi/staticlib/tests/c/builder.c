/* Builds every form of the IR, and compares the text with what the parser makes of the same. */
#include "check.h"

static const char *const EXPECTED =
    "type Pair = { i32, ptr }\n"
    "global private const $pair: Pair = { -1, $pair + 4 }\n"
    "global weak $text: [2 x i8] = x\"6869\"\n"
    "func extern $two(i32) -> (i32, f64)\n"
    "source 0 \"f.src\"\n"
    "func $values(%n: i32) -> (i32, f64) {\n"
    "start:\n"
    "  %0 = ldi i32 -7\n"
    "  %1 = ldf f32 0.1\n"
    "  %2 = ldf f64 #7ff8000000000001\n"
    "  %3 = copy i32 %n !0:3:4\n"
    "  nop\n"
    "  %4 = neg i32 %3\n"
    "  %5 = shr.u i32 %4, %0\n"
    "  %6 = lt.s i32 %5, %0\n"
    "  %7, %8 = mul.ov.s i32 %5, %n\n"
    "  %9 = fconv f64 %1\n"
    "  %10 = select f64 %8, %9, %2\n"
    "  ret %7, %10\n"
    "}\n"
    "func $memory() {\n"
    "entry:\n"
    "  %0 = slot Pair\n"
    "  %1 = sizeof Pair\n"
    "  %2 = halloc %1\n"
    "  %3 = addr $pair\n"
    "  memmove %0, %3, %1\n"
    "  %4 = field Pair %0, 1\n"
    "  %5 = load i8 %4\n"
    "  memset %2, %5, %1\n"
    "  %6 = index i8 %2, %5\n"
    "  store i8 %6, %5\n"
    "  free %2\n"
    "  trap\n"
    "}\n"
    "func $control(%0: i32, %1: ptr) {\n"
    "entry:\n"
    "  %2, %3 = call $two, %0\n"
    "  %4, %5 = call.ind (i32) -> (i32, f64) %1, %2\n"
    "  switch i32 %4 a [-1: join(%0, %5)]\n"
    "a:\n"
    "  invoke $two, %0 to join unwind pad\n"
    "b:\n"
    "  invoke.ind (i32) -> (i32, f64) %1, %0 to join unwind pad\n"
    "join(%6: i32, %7: f64):\n"
    "  jmp.if %6 b never\n"
    "pad(%8: ptr, %9: i32, %10: i64):\n"
    "  jmp.if %9 again replace\n"
    "again:\n"
    "  resume %8\n"
    "replace:\n"
    "  catch %8\n"
    "  throw %9, %10\n"
    "never:\n"
    "  jmp end\n"
    "end:\n"
    "  unreachable\n"
    "}\n";

static const EsperTypeRef I32[] = {ESP_TYPE_I32}, I32_F64[] = {ESP_TYPE_I32, ESP_TYPE_F64},
                          I32_PTR[] = {ESP_TYPE_I32, ESP_TYPE_PTR};

static EsperEdge to(EsperBlockRef block) { return (EsperEdge){block, NULL, 0}; }

static EsperBlockRef named(EsperBuilder *b, EsperBlockRef block, const char *name) {
  esper_build_name_block(b, block, name);
  return block;
}

static void end(EsperBuilder *b) {
  CHECK(esper_build_is_terminated(b) && esper_build_end(b));
  esper_builder_free(b);
}

static void declarations(EsperUnit *unit) {
  EsperTypeRef pair = esper_type_define(unit, "Pair", esper_type_struct(unit, I32_PTR, 2));
  CHECK(esper_type_find(unit, "Pair") == pair && esper_type_find(unit, "Other") == ESP_TYPE_VOID);
  CHECK(esper_type_size(unit, pair) == 16 && esper_type_align(unit, pair) == 8);
  CHECK(esper_unit_layout_for(unit, ESP_TARGET_WASM32) && esper_type_offset(unit, pair, 1) == 4);
  CHECK(esper_unit_layout_for(unit, ESP_TARGET_X86_64_LINUX) && esper_type_offset(unit, pair, 1) == 8);

  EsperInit fields[] = {{.kind = ESP_INIT_BITS, .bits = (uint64_t)-1},
                        {.kind = ESP_INIT_ADDRESS, .symbol = "pair", .offset = 4}};
  EsperInit list = {.kind = ESP_INIT_LIST, .items = fields, .count = 2};
  EsperInit text = {.kind = ESP_INIT_BYTES, .bytes = "hi", .count = 2};
  CHECK(esper_declare_global(unit, "pair", ESP_LINKAGE_PRIVATE, pair, true));
  CHECK(esper_declare_global(unit, "text", ESP_LINKAGE_WEAK, esper_type_array(unit, ESP_TYPE_I8, 2), false));
  CHECK(esper_set_initializer(unit, "pair", &list) && esper_set_initializer(unit, "text", &text));
  CHECK(esper_declare_function(unit, "two", ESP_LINKAGE_EXTERN, esper_signature(unit, I32, 1, I32_F64, 2, false)));
}

static void values(EsperUnit *unit) {
  uint32_t source = esper_unit_add_source(unit, "f.src");
  EsperBuilder *b = esper_build_begin(unit, "values", I32, 1, I32_F64, 2);
  EsperValueRef n = esper_build_param(b, 0);
  esper_build_name_value(b, n, "n");
  named(b, esper_build_current_block(b), "start");
  EsperValueRef seven = esper_build_int(b, ESP_TYPE_I32, -7);
  EsperValueRef tenth = esper_build_float(b, ESP_TYPE_F32, 0.1);
  EsperValueRef nan = esper_build_bits(b, ESP_TYPE_F64, 0x7ff8000000000001);
  esper_build_set_loc(b, source, 3, 4);
  EsperValueRef copy = esper_build_copy(b, n);
  esper_build_set_loc(b, 0, 0, 0);
  esper_build_nop(b);
  EsperValueRef shifted = esper_build_binary(b, ESP_OP_SHR_U, esper_build_unary(b, ESP_OP_NEG, copy), seven);
  esper_build_compare(b, ESP_OP_LT_S, shifted, seven);
  EsperValueRef product = esper_build_overflow(b, ESP_OP_MUL_OV_S, shifted, n);
  EsperValueRef wide = esper_build_convert(b, ESP_OP_FCONV, ESP_TYPE_F64, tenth);
  EsperValueRef results[] = {product, esper_build_select(b, esper_build_result(b, product, 1), wide, nan)};
  esper_build_ret(b, results, 2);
  end(b);
}

static void memory(EsperUnit *unit) {
  EsperTypeRef pair = esper_type_find(unit, "Pair");
  EsperBuilder *b = esper_build_begin(unit, "memory", NULL, 0, NULL, 0);
  named(b, esper_build_current_block(b), "entry");
  EsperValueRef slot = esper_build_slot(b, pair), size = esper_build_sizeof(b, pair);
  EsperValueRef heap = esper_build_halloc(b, size);
  esper_build_memmove(b, slot, esper_build_addr(b, "pair"), size);
  EsperValueRef byte = esper_build_load(b, ESP_TYPE_I8, esper_build_field(b, pair, slot, 1));
  esper_build_memset(b, heap, byte, size);
  esper_build_store(b, esper_build_index(b, ESP_TYPE_I8, heap, byte), byte);
  esper_build_free(b, heap);
  CHECK(!esper_build_is_terminated(b));
  esper_build_trap(b);
  end(b);
}

static void control(EsperUnit *unit) {
  EsperSignatureRef two = esper_signature(unit, I32, 1, I32_F64, 2, false);
  EsperBuilder *b = esper_build_begin(unit, "control", I32_PTR, 2, NULL, 0);
  named(b, esper_build_current_block(b), "entry");
  EsperValueRef n = esper_build_param(b, 0), callee = esper_build_param(b, 1);
  EsperBlockRef direct = named(b, esper_build_block(b, NULL, 0), "a");
  EsperBlockRef indirect = named(b, esper_build_block(b, NULL, 0), "b");
  EsperBlockRef join = named(b, esper_build_block(b, I32_F64, 2), "join");
  EsperBlockRef pad = named(b, esper_build_pad(b), "pad");
  EsperBlockRef again = named(b, esper_build_block(b, NULL, 0), "again");
  EsperBlockRef replace = named(b, esper_build_block(b, NULL, 0), "replace");
  EsperBlockRef never = named(b, esper_build_block(b, NULL, 0), "never");
  EsperBlockRef last = named(b, esper_build_block(b, NULL, 0), "end");

  EsperValueRef first = esper_build_call(b, ESP_TYPE_I32, "two", &n, 1);
  EsperValueRef second = esper_build_call_indirect(b, two, callee, &first, 1);
  EsperValueRef joined[] = {n, esper_build_result(b, second, 1)};
  EsperCase cases[] = {{-1, {join, joined, 2}}};
  esper_build_switch(b, second, to(direct), cases, 1);
  esper_build_set_block(b, direct);
  esper_build_invoke(b, "two", &n, 1, to(join), to(pad));
  esper_build_set_block(b, indirect);
  esper_build_invoke_indirect(b, two, callee, &n, 1, to(join), to(pad));
  esper_build_set_block(b, join);
  esper_build_branch(b, esper_build_block_param(b, join, 0), to(indirect), to(never));

  EsperValueRef exception = esper_build_block_param(b, pad, 0), code = esper_build_block_param(b, pad, 1);
  esper_build_set_block(b, pad);
  esper_build_branch(b, code, to(again), to(replace));
  esper_build_set_block(b, again);
  esper_build_resume(b, exception);
  esper_build_set_block(b, replace);
  esper_build_catch(b, exception);
  esper_build_throw(b, code, esper_build_block_param(b, pad, 2));
  esper_build_set_block(b, never);
  esper_build_jump(b, last, NULL, 0);
  esper_build_set_block(b, last);
  esper_build_unreachable(b);
  end(b);
}

void test_builder(void) {
  EsperUnit *built = listened(esper_unit_new("built")), *expected = parsed(EXPECTED);
  declarations(built);
  values(built);
  memory(built);
  control(built);
  char *text = strdup(printed(built));
  if (!SAME(text, printed(expected))) printf("built:\n%s\nexpected:\n%s\n", text, printed(expected));
  CHECK(SAME(text, printed(expected)));
  free(text);
  esper_unit_free(built);
  esper_unit_free(expected);
}

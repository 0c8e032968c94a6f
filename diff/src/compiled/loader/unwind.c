/* Forced unwinding through __unwind_info. Apple's unwinder takes a frame that it cannot find for
 * the end of the stack; here that is an error. */

typedef struct {
  Registers registers;
  Function function;
} Context;

/* In a sorted table whose rows start with an offset: the last row at or before `offset`. */
static const u32 *row_for(const void *table, u64 count, int words, u32 mask, u32 offset) {
  const u32 *rows = table;
  REQUIRE(count && (rows[0] & mask) <= offset, "__unwind_info has no row for a function");
  u64 low = 0, high = count;
  while (high - low > 1) {
    u64 middle = (low + high) / 2;
    *((rows[middle * words] & mask) <= offset ? &low : &high) = middle;
  }
  return rows + low * words;
}

/* The compact encoding of the function that holds `address`. */
static u32 look_up(const Image *image, u64 address, Function *function) {
  enum { REGULAR_PAGE = 2, COMPRESSED_PAGE = 3, HAS_CALL_SITES = 1 << 30 };
  const u8 *info = image->unwind_info;
  const struct {
    u32 version, common_at, common_count, personalities_at, personality_count, index_at, index_count;
  } *header = (const void *)info;
  REQUIRE(info && header->version == 1, "%s has no __unwind_info", image->path);

  /* A row of the index: its first function, its page, and its first row of call-site tables. */
  u32 offset = address - image->base, start, encoding;
  const u32 *index = row_for(info + header->index_at, header->index_count, 3, ~0u, offset);
  REQUIRE(index[1], "a function lies after the last row of __unwind_info");
  const u8 *page = info + index[1];
  const struct {
    u32 kind;
    u16 rows_at, row_count, encodings_at, encoding_count;
  } *page_header = (const void *)page;
  if (page_header->kind == REGULAR_PAGE) {
    const u32 *row = row_for(page + page_header->rows_at, page_header->row_count, 2, ~0u, offset);
    start = row[0], encoding = row[1];
  } else {
    REQUIRE(page_header->kind == COMPRESSED_PAGE, "a bad page in __unwind_info");
    u32 row = *row_for(page + page_header->rows_at, page_header->row_count, 1, 0xffffff, offset - index[0]);
    u32 number = row >> 24, local = number - header->common_count;
    REQUIRE(number < header->common_count || local < page_header->encoding_count, "a bad encoding number");
    start = index[0] + (row & 0xffffff);
    encoding = number < header->common_count ? ((const u32 *)(info + header->common_at))[number]
                                             : ((const u32 *)(page + page_header->encodings_at))[local];
  }

  *function = (Function){image->base + start, 0, 0};
  if (encoding & HAS_CALL_SITES) {
    const u32 *row = row_for(info + index[2], (index[3 + 2] - index[2]) / 8, 2, ~0u, start);
    REQUIRE(row[0] == start, "a function's call-site table is not listed");
    function->call_sites = image->base + row[1];
  }
  u32 personality = encoding >> 28 & 3;
  REQUIRE(personality <= header->personality_count, "a bad personality number");
  if (personality)
    function->personality = *(u64 *)(image->base + ((const u32 *)(info + header->personalities_at))[personality - 1]);
  return encoding;
}

static u32 mode_of(u32 encoding) { return encoding >> 24 & 15; }

static void leave_frame(Registers *registers) {
  const u64 *frame = (const u64 *)registers->r[FP];
  registers->r[FP] = frame[0];
  registers->pc = frame[1];
  registers->r[SP] = (u64)(frame + 2);
}

#if defined __x86_64__
enum { FRAME_MODE = 1, SMALL_STACK_MODE = 2, LARGE_STACK_MODE = 3, DWARF_MODE = 4 };

static void step(u32 encoding, u64 start, Registers *registers) {
  /* What the encoding calls 1 to 6: rbx, r12 to r15, and rbp. */
  int numbers[] = {3, 12, 13, 14, 15, FP};
  u32 mode = mode_of(encoding), size = encoding >> 16 & 0xff;
  if (mode == FRAME_MODE) {
    const u64 *slots = (const u64 *)registers->r[FP] - size;
    for (int slot = 0; slot < 5; slot++) {
      u32 saved = encoding >> 3 * slot & 7;
      REQUIRE(saved < 6, "the compact encoding %#x is invalid", encoding);
      if (saved) registers->r[numbers[saved - 1]] = slots[slot];
    }
    leave_frame(registers);
    return;
  }
  u32 count = encoding >> 10 & 7, order = encoding & 0x3ff;
  REQUIRE((mode == SMALL_STACK_MODE || mode == LARGE_STACK_MODE) && count <= 6,
          "the compact encoding %#x cannot be unwound", encoding);
  u64 bytes = mode == SMALL_STACK_MODE ? 8 * size : *(const u32 *)(start + size) + 8 * (encoding >> 13 & 7);
  const u64 *slots = (const u64 *)(registers->r[SP] + bytes) - 1 - count;
  /* `order` has a digit for each slot, which chooses among the registers that are left. */
  for (u32 slot = 0; slot < count; slot++) {
    u32 weight = 1;
    for (u32 later = slot + 1; later < count; later++) weight *= 6 - later;
    u32 digit = order / weight % (6 - slot);
    registers->r[numbers[digit]] = slots[slot];
    memmove(numbers + digit, numbers + digit + 1, (5 - digit) * sizeof *numbers);
  }
  registers->pc = slots[count];
  registers->r[SP] += bytes;
}
#elif defined __aarch64__
enum { DWARF_MODE = 3, FRAME_MODE = 4 };

/* A function with no frame keeps its return address in x30, so it cannot have made a call. */
static void step(u32 encoding, u64 start, Registers *registers) {
  REQUIRE(mode_of(encoding) == FRAME_MODE, "the compact encoding %#x at %#lx cannot be unwound", encoding, start);
  const u64 *slot = (const u64 *)registers->r[FP];
  for (int bit = 0; bit < 12; bit++) {
    if (!(encoding >> bit & 1)) continue;
    REQUIRE(bit < 5 || bit >= 8, "the compact encoding %#x is invalid", encoding);
    int first = bit < 5 ? 19 + 2 * bit : 64 + 8 + 2 * (bit - 8);
    registers->r[first] = *--slot;
    registers->r[first + 1] = *--slot;
  }
  leave_frame(registers);
}
#endif

static int unwind_forcibly(const u64 *exception, u64 stop, u64 stop_argument) {
  enum { CLEANUP_PHASE = 2, FORCED = 8, END_OF_STACK = 16 };
  enum { FATAL_PHASE_2 = 2, INSTALL_CONTEXT = 7, CONTINUE = 8 };
  Context context = {.registers = caller};
  u64 arguments[6] = {1, CLEANUP_PHASE | FORCED, exception[0], (u64)exception, (u64)&context, stop_argument};
  while (context.registers.pc != (u64)entered) {
    Registers next = context.registers;
    const Image *image = image_at(next.pc);
    REQUIRE(image, "unwinding has led to %#lx, which is in no image", next.pc);
    u32 encoding = look_up(image, next.pc - 1, &context.function);
    if (mode_of(encoding) == DWARF_MODE) {
      REQUIRE(image->eh_frame, "%s has no __eh_frame", image->path);
      context.function = step_by_dwarf(image->eh_frame + (encoding & 0xffffff), &next);
    } else {
      step(encoding, context.function.start, &next);
    }
    REQUIRE(next.r[SP] > context.registers.r[SP], "unwinding does not move up the stack");
    if ((int)enter(stop, arguments)) return FATAL_PHASE_2;
    int answer = context.function.personality ? (int)enter(context.function.personality, arguments) : CONTINUE;
    if (answer == INSTALL_CONTEXT) resume(&context.registers);
    if (answer != CONTINUE) return FATAL_PHASE_2;
    context.registers = next;
  }
  arguments[1] |= END_OF_STACK;
  enter(stop, arguments);
  return FATAL_PHASE_2;
}

static u64 get_call_sites(const Context *context) { return context->function.call_sites; }
static u64 get_start(const Context *context) { return context->function.start; }
static u64 get_pc(const Context *context) { return context->registers.pc; }
static void set_pc(Context *context, u64 pc) { context->registers.pc = pc; }
static void set_register(Context *context, int number, u64 value) {
  context->registers.r[checked_register(number)] = value;
}

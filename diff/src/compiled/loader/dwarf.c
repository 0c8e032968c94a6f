/* Steps over a frame whose compact encoding points into __eh_frame. */

/* What the tables say of the function that a return address is in. */
typedef struct {
  u64 start, personality, call_sites;
} Function;

/* Where the caller's stack pointer is, and how far from it each register is saved; 0 if it is not. */
typedef struct {
  u64 base_register, base_offset, saved[REGISTER_COUNT];
} Rules;

typedef struct {
  u64 code_factor, data_factor, return_register, location;
  Rules now, initial, remembered;
} Interpreter;

static u64 take_pointer(const u8 **at, u8 encoding) {
  u64 place = (u64)*at, format = encoding & 0x0f, base = encoding & 0x70;
  REQUIRE((format == 0 || format == 0xb) && base <= 0x10, "the pointer encoding %#x is unknown", encoding);
  u64 value = format ? (u64)(int32_t)take(at, 4) : take(at, 8);
  if (value && base) value += place;
  return encoding & 0x80 ? *(u64 *)value : value;
}

static u64 checked_register(u64 number) {
  REQUIRE(number < REGISTER_COUNT, "a rule for the register %lu", number);
  return number;
}

/* Follows the instructions that apply before `pc`. */
static void interpret(Interpreter *state, const u8 *at, const u8 *end, u64 pc) {
  Rules *now = &state->now;
  while (at < end && state->location < pc) {
    u8 byte = *at++, opcode = byte & 0xc0 ? byte & 0xc0 : byte;
    int names_register = opcode == 0x05 || opcode == 0x06 || opcode == 0x08 || opcode == 0x0c ||
                         opcode == 0x0d || opcode == 0x11;
    u64 number = names_register ? take_unsigned(&at) : byte & 0x3f;
    switch (opcode) {
    case 0x00: break;
    case 0x40: state->location += number * state->code_factor; break;
    case 0x02: case 0x03: case 0x04: state->location += take(&at, 1 << (opcode - 2)) * state->code_factor; break;
    case 0x80: case 0x05: now->saved[checked_register(number)] = take_unsigned(&at) * state->data_factor; break;
    case 0x11: now->saved[checked_register(number)] = take_signed(&at) * state->data_factor; break;
    case 0xc0: case 0x06: now->saved[number] = state->initial.saved[checked_register(number)]; break;
    case 0x08: now->saved[checked_register(number)] = 0; break;
    case 0x0a: state->remembered = *now; break;
    case 0x0b: *now = state->remembered; break;
    case 0x0c: now->base_register = checked_register(number), now->base_offset = take_unsigned(&at); break;
    case 0x0d: now->base_register = checked_register(number); break;
    case 0x0e: now->base_offset = take_unsigned(&at); break;
    default: fail("the frame instruction %#x is not supported", opcode);
    }
  }
}

/* Turns `registers` into those of the caller, by the description at `at`. */
static Function step_by_dwarf(const u8 *at, Registers *registers) {
  u64 length = take(&at, 4);
  const u8 *end = at + length, *common = at - *(const u32 *)at;
  REQUIRE(take(&at, 4), "a compact encoding points at a common entry of __eh_frame");

  Function function = {0};
  Interpreter state = {0};
  u64 common_length = take(&common, 4);
  const u8 *common_end = common + common_length;
  REQUIRE(!take(&common, 4) && take(&common, 1) == 1, "a bad common entry in __eh_frame");
  const char *augmentation = take_string(&common);
  state.code_factor = take_unsigned(&common);
  state.data_factor = take_signed(&common);
  state.return_register = checked_register(take(&common, 1));
  u8 address_encoding = 0, call_sites_encoding = 0xff;
  REQUIRE(*augmentation == 'z', "the augmentation '%s' is not supported", augmentation);
  take_unsigned(&common);
  for (const char *letter = augmentation + 1; *letter; letter++) {
    REQUIRE(strchr("PLR", *letter), "the augmentation '%s' is not supported", augmentation);
    u8 encoding = take(&common, 1);
    if (*letter == 'P') function.personality = take_pointer(&common, encoding);
    if (*letter == 'L') call_sites_encoding = encoding;
    if (*letter == 'R') address_encoding = encoding;
  }

  function.start = state.location = take_pointer(&at, address_encoding);
  u64 size = take_pointer(&at, address_encoding & 0x0f), extra = take_unsigned(&at);
  REQUIRE(registers->pc - 1 - function.start < size, "a compact encoding points at another function's frame");
  const u8 *instructions = at + extra;
  if (call_sites_encoding != 0xff) function.call_sites = take_pointer(&at, call_sites_encoding);
  interpret(&state, common, common_end, registers->pc);
  state.initial = state.now;
  interpret(&state, instructions, end, registers->pc);

  u64 base = registers->r[state.now.base_register] + state.now.base_offset;
  for (int number = 0; number < REGISTER_COUNT; number++)
    if (state.now.saved[number]) registers->r[number] = *(u64 *)(base + state.now.saved[number]);
  registers->r[SP] = base;
  registers->pc = registers->r[state.return_register];
  return function;
}

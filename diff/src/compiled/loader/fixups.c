/* Applies the rebases and binds of LC_DYLD_INFO. Lazy binds are made at once. */

/* The place that a stream of opcodes has reached. */
typedef struct {
  const Image *image;
  int segment;
  u64 offset;
} Cursor;

/* The pointer at the cursor, which then moves past it and `gap` more bytes. */
static u64 *next_pointer(Cursor *cursor, u64 gap) {
  REQUIRE(cursor->segment >= 0 && cursor->segment < cursor->image->segment_count, "a fixup in no segment");
  const Segment *segment = cursor->image->segments[cursor->segment];
  REQUIRE(segment->protection & PROT_WRITE, "a fixup in %.16s, which is not writable", segment->name);
  REQUIRE(cursor->offset < segment->memory_size, "a fixup beyond %.16s", segment->name);
  u64 address = segment->address + cursor->image->slide + cursor->offset;
  cursor->offset += 8 + gap;
  return (u64 *)address;
}

static const u8 *start_of(const Image *image, Span span) {
  const Segment *link_edit = image->segments[image->segment_count - 1];
  REQUIRE(!span.size || (span.offset >= link_edit->offset && span.offset + span.size <= image->file_size),
          "dyld's tables are outside __LINKEDIT");
  return image->file + span.offset;
}

static void rebase(const Image *image) {
  Cursor cursor = {image, -1, 0};
  for (const u8 *at = start_of(image, image->rebases), *end = at + image->rebases.size; at < end;) {
    u8 opcode = *at & 0xf0, small = *at++ & 0x0f;
    u64 count = 0, gap = 0;
    switch (opcode) {
    case 0x00: return;
    case 0x10: REQUIRE(small == 1, "a rebase of something other than a pointer"); break;
    case 0x20: cursor.segment = small, cursor.offset = take_unsigned(&at); break;
    case 0x30: cursor.offset += take_unsigned(&at); break;
    case 0x40: cursor.offset += 8 * small; break;
    case 0x50: count = small; break;
    case 0x60: count = take_unsigned(&at); break;
    case 0x70: count = 1, gap = take_unsigned(&at); break;
    case 0x80: count = take_unsigned(&at), gap = take_unsigned(&at); break;
    default: fail("the rebase opcode %#x is unknown", opcode);
    }
    while (count--) *next_pointer(&cursor, gap) += image->slide;
  }
}

/* The address of `name` by the image's trie of exports, or 0. */
static u64 find_export(const Image *image, const char *name, int *is_weak) {
  const u8 *trie = start_of(image, image->exports), *at = trie;
  if (!image->exports.size) return 0;
  for (;;) {
    u64 terminal_size = take_unsigned(&at);
    if (!*name) {
      if (!terminal_size) return 0;
      u64 flags = take_unsigned(&at);
      REQUIRE(!(flags & ~5ull), "only plain, thread-local and weak exports are supported");
      *is_weak = (flags & 4) != 0;
      return image->base + take_unsigned(&at);
    }
    at += terminal_size;
    for (int edges = *at++;; edges--) {
      if (!edges) return 0;
      const char *label = take_string(&at);
      u64 child = take_unsigned(&at);
      REQUIRE(*label && child < image->exports.size, "a bad edge in the trie of exports");
      if (strncmp(name, label, strlen(label))) continue;
      name += strlen(label), at = trie + child;
      break;
    }
  }
}

/* The first definition in any image that is not weak, or else the first weak one. */
static u64 find_anywhere(const char *name) {
  u64 first = 0;
  for (int index = 0, is_weak; index < image_count; index++) {
    u64 address = find_export(&images[index], name, &is_weak);
    if (address && !is_weak) return address;
    first = first ? first : address;
  }
  return first ? first : find_in_system(name);
}

enum { IN_ANY_IMAGE = -2 };

static u64 find_import(const Image *image, int library, const char *name, int may_be_missing) {
  REQUIRE(name && library <= image->library_count, "a bind has no name or no library");
  const Image *source = library > 0 ? image->libraries[library - 1] : library ? images : image;
  int is_weak;
  u64 address = library <= IN_ANY_IMAGE ? find_anywhere(name)
                : source                ? find_export(source, name, &is_weak)
                                        : find_in_system(name);
  REQUIRE(address || may_be_missing, "symbol not found: %s", name);
  return address;
}

static void bind(const Image *image, Span span, int library, int is_lazy) {
  Cursor cursor = {image, -1, 0};
  const char *name = NULL;
  u64 addend = 0;
  int may_be_missing = 0;
  for (const u8 *at = start_of(image, span), *end = at + span.size; at < end;) {
    u8 opcode = *at & 0xf0, small = *at++ & 0x0f;
    u64 count = 0, gap = 0;
    switch (opcode) {
    case 0x00: if (!is_lazy) return; break;
    case 0x10: library = small; break;
    case 0x20: library = take_unsigned(&at); break;
    case 0x30: library = small ? small - 16 : 0; break;
    case 0x40: may_be_missing = small & 1, name = take_string(&at); break;
    case 0x50: REQUIRE(small == 1, "a bind of something other than a pointer"); break;
    case 0x60: addend = take_signed(&at); break;
    case 0x70: cursor.segment = small, cursor.offset = take_unsigned(&at); break;
    case 0x80: cursor.offset += take_unsigned(&at); break;
    case 0x90: count = 1; break;
    case 0xa0: count = 1, gap = take_unsigned(&at); break;
    case 0xb0: count = 1, gap = 8 * small; break;
    case 0xc0: count = take_unsigned(&at), gap = take_unsigned(&at); break;
    default: fail("the bind opcode %#x is unknown", opcode);
    }
    while (count--) *next_pointer(&cursor, gap) = find_import(image, library, name, may_be_missing) + addend;
  }
}

static void fix_up(const Image *image) {
  rebase(image);
  bind(image, image->binds, 0, 0);
  bind(image, image->lazy_binds, 0, 1);
  bind(image, image->weak_binds, IN_ANY_IMAGE, 0);
}

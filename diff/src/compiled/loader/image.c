/* Checks a Mach-O file's load commands, and maps it with the libraries that it names. */

enum { EXECUTABLE = 2, DYLIB = 6 };

typedef struct {
  u32 magic, cpu_type, cpu_subtype, file_type, command_count, commands_size, flags, reserved;
} Header;

typedef struct {
  u32 command, size;
  char name[16];
  u64 address, memory_size, offset, file_size;
  u32 most_protection, protection, section_count, flags;
} Segment;

typedef struct {
  char name[16], segment[16];
  u64 address, size;
  u32 offset, align, relocations, relocation_count, flags, reserved[3];
} Section;

/* A part of the file, as LC_DYLD_INFO lists them. */
typedef struct {
  u32 offset, size;
} Span;

typedef struct Image {
  const char *path;
  const u8 *file;
  u64 file_size;
  /* Where its header is, how far that is from where the file says, and where it ends. */
  u64 base, slide, end;
  u64 entry;
  const Segment *segments[8];
  int segment_count;
  /* Null stands for libSystem. */
  struct Image *libraries[8];
  int library_count;
  Span rebases, binds, weak_binds, lazy_binds, exports;
  const u8 *unwind_info, *eh_frame;
  const Section *constructors, *thread_descriptors, *thread_data;
} Image;

static Image images[8];
static int image_count;

enum { READ_ONLY_AFTER_FIXUPS = 0x10 };

static int is_named(const char name[16], const char *wanted) { return !strncmp(name, wanted, 16); }

static Image *image_at(u64 address) {
  for (Image *image = images; image < images + image_count; image++)
    if (image->base <= address && address < image->end) return image;
  return NULL;
}

static void read_file(Image *image) {
  FILE *file = fopen(image->path, "rb");
  REQUIRE(file && !fseek(file, 0, SEEK_END), "cannot read %s", image->path);
  image->file_size = ftell(file);
  image->file = mmap(NULL, image->file_size, PROT_READ, MAP_PRIVATE, fileno(file), 0);
  REQUIRE(image->file != MAP_FAILED && image->file_size > sizeof(Header), "cannot map %s", image->path);
  fclose(file);
}

static void add_segment(Image *image, const Segment *segment) {
  const char *name = segment->name;
  REQUIRE(segment->size == sizeof *segment + segment->section_count * sizeof(Section),
          "%.16s has the wrong command size", name);
  REQUIRE(segment->address % PAGE == 0 && segment->offset % PAGE == 0, "%.16s is not on a page", name);
  REQUIRE(segment->file_size <= segment->memory_size &&
              segment->offset + segment->file_size <= image->file_size,
          "%.16s is too long", name);
  int is_only_read = is_named(name, "__LINKEDIT") || is_named(name, "__DWARF");
  u32 protection = is_named(name, "__PAGEZERO") ? 0 : is_named(name, "__TEXT") ? 5 : is_only_read ? 1 : 3;
  REQUIRE(segment->protection == protection && !(protection & ~segment->most_protection),
          "%.16s has the wrong protection", name);
  REQUIRE(!is_named(name, "__DATA_CONST") || segment->flags & READ_ONLY_AFTER_FIXUPS,
          "__DATA_CONST stays writable");
  if (image->segment_count) {
    const Segment *before = image->segments[image->segment_count - 1];
    REQUIRE(before->address + before->memory_size <= segment->address, "%.16s is out of order", name);
  }
  REQUIRE(image->segment_count < (int)COUNT(image->segments), "too many segments");
  image->segments[image->segment_count++] = segment;
}

static void add_section(Image *image, const Segment *segment, const Section *section) {
  const char *name = section->name;
  u64 start = section->address - segment->address;
  enum { ZERO = 1, CONSTRUCTORS = 9, THREAD_DATA = 0x11, THREAD_ZERO, THREAD_DESCRIPTORS, CONSTRUCTOR_OFFSETS = 0x16 };
  int type = section->flags & 0xff, is_zero_filled = type == ZERO || type == THREAD_ZERO;
  REQUIRE(start <= segment->memory_size && section->size <= segment->memory_size - start,
          "%.16s is outside its segment", name);
  REQUIRE(is_zero_filled || !section->size || section->offset == segment->offset + start,
          "%.16s has the wrong offset", name);
  REQUIRE(section->address % (1ull << section->align) == 0, "%.16s is misaligned", name);
  REQUIRE(type != CONSTRUCTOR_OFFSETS, "constructors as offsets are not supported");
  if (type == CONSTRUCTORS) image->constructors = section;
  if (type == THREAD_DESCRIPTORS) image->thread_descriptors = section;
  if ((type == THREAD_DATA || type == THREAD_ZERO) && !image->thread_data) image->thread_data = section;
  const u8 *bytes = (const u8 *)(section->address + image->slide);
  if (is_named(segment->name, "__TEXT") && is_named(name, "__unwind_info")) image->unwind_info = bytes;
  if (is_named(segment->name, "__TEXT") && is_named(name, "__eh_frame")) image->eh_frame = bytes;
}

static void map_segments(Image *image, int file_type) {
  int first = file_type == EXECUTABLE;
  REQUIRE(image->segment_count >= first + 2, "segments are missing");
  const Segment *text = image->segments[first], *last = image->segments[image->segment_count - 1];
  REQUIRE(!first || (!image->segments[0]->address && image->segments[0]->memory_size >= 1ull << 32),
          "the first 4 GiB are not reserved");
  REQUIRE(is_named(text->name, "__TEXT") && !text->offset, "__TEXT does not hold the header");
  REQUIRE(is_named(last->name, "__LINKEDIT") && last->offset + last->file_size == image->file_size,
          "__LINKEDIT does not end the file");
  u64 size = last->address + last->memory_size - text->address;
  void *room = mmap(NULL, size + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(room != MAP_FAILED, "no room for %s", image->path);
  image->base = ((u64)room + PAGE) & -(u64)PAGE;
  image->slide = image->base - text->address;
  image->end = image->base + size;
  REQUIRE(image->slide, "the image did not move");
  for (int index = first; index < image->segment_count; index++) {
    const Segment *segment = image->segments[index];
    void *start = (void *)(segment->address + image->slide);
    REQUIRE(!mprotect(start, segment->memory_size, PROT_READ | PROT_WRITE), "cannot fill a segment");
    memcpy(start, image->file + segment->offset, segment->file_size);
    const Section *sections = (const Section *)(segment + 1);
    for (u32 at = 0; at < segment->section_count; at++) add_section(image, segment, sections + at);
  }
}

static void protect(const Image *image) {
  for (int index = 0; index < image->segment_count; index++) {
    const Segment *segment = image->segments[index];
    char *start = (char *)(segment->address + image->slide);
    /* The bits of a protection mean the same on both systems. */
    int protection = segment->flags & READ_ONLY_AFTER_FIXUPS ? PROT_READ : segment->protection;
    if (protection & PROT_EXEC) __builtin___clear_cache(start, start + segment->file_size);
    REQUIRE(!protection || !mprotect(start, segment->memory_size, protection), "cannot protect a segment");
  }
}

/* `path`, with the executable's folder for `@executable_path` and `@loader_path`. */
static char *expand(const char *path) {
  const char *rest = path[0] == '@' ? strchrnul(path, '/') : NULL, *slash = strrchr(images[0].path, '/');
  char *full;
  int length = !rest   ? asprintf(&full, "%s", path)
               : slash ? asprintf(&full, "%.*s%s", (int)(slash - images[0].path), images[0].path, rest)
                       : asprintf(&full, ".%s", rest);
  REQUIRE(length >= 0, "out of memory");
  return full;
}

static Image *load(const char *path, u32 file_type);

static Image *load_library(const char *name, const char **run_paths) {
  if (!strcmp(name, "/usr/lib/libSystem.B.dylib")) return NULL;
  if (strncmp(name, "@rpath/", 7)) return load(expand(name), DYLIB);
  for (; *run_paths; run_paths++) {
    char *path;
    REQUIRE(asprintf(&path, "%s/%s", expand(*run_paths), name + 7) >= 0, "out of memory");
    if (!access(path, R_OK)) return load(path, DYLIB);
  }
  fail("no run path leads to %s", name);
}

static Image *load(const char *path, u32 file_type) {
  enum { SEGMENT = 0x19, LOAD_DYLIB = 0xc, ID_DYLIB = 0xd, LOAD_DYLINKER = 0xe, UUID = 0x1b, RPATH = 0x1c,
         SIGNATURE = 0x1d, DYLD_INFO = 0x22, MAIN = 0x28, BUILD_VERSION = 0x32 };
  enum { FOR_DYLD = 0x4, TWO_LEVEL = 0x80, MOVABLE = 0x200000 };

  for (Image *known = images; known < images + image_count; known++)
    if (!strcmp(known->path, path)) return known;
  REQUIRE(image_count < (int)COUNT(images), "too many libraries");
  Image *image = &images[image_count++];
  image->path = path;
  read_file(image);
  const Header *header = (const Header *)image->file;
  REQUIRE(header->magic == 0xfeedfacf && header->cpu_type == CPU_TYPE && header->file_type == file_type,
          "%s is not for this processor, or of the wrong kind", path);
  u32 flags = FOR_DYLD | TWO_LEVEL | (file_type == EXECUTABLE ? MOVABLE : 0);
  REQUIRE((header->flags & flags) == flags, "the header lacks a flag");

  const char *libraries[COUNT(image->libraries)], *run_paths[9] = {NULL};
  const u8 *at = (const u8 *)(header + 1), *end = at + header->commands_size;
  u64 seen = 0, run_path_count = 0;
  for (u32 left = header->command_count; left; left--) {
    const u32 *words = (const u32 *)at, command = words[0] & 0x7fffffff, size = words[1];
    REQUIRE(size && size % 8 == 0 && size <= end - at && command < 64, "a bad load command");
    seen |= 1ull << command;
    switch (command) {
    case SEGMENT: add_segment(image, (const Segment *)at); break;
    case MAIN: image->entry = ((const u64 *)at)[1]; break;
    case DYLD_INFO: memcpy(&image->rebases, words + 2, 5 * sizeof(Span)); break;
    case LOAD_DYLINKER: REQUIRE(!strcmp((const char *)at + words[2], "/usr/lib/dyld"), "no dyld"); break;
    case SIGNATURE: REQUIRE(words[2] + words[3] == image->file_size, "the signature is not last"); break;
    case LOAD_DYLIB:
      REQUIRE(image->library_count < (int)COUNT(libraries), "too many libraries");
      libraries[image->library_count++] = (const char *)at + words[2];
      break;
    case RPATH:
      REQUIRE(run_path_count + 1 < COUNT(run_paths), "too many run paths");
      run_paths[run_path_count++] = (const char *)at + words[2];
      break;
    default: REQUIRE(command == words[0], "the load command %#x is not supported", words[0]);
    }
    at += size;
  }
  u64 needed = 1ull << UUID | 1ull << BUILD_VERSION | 1ull << DYLD_INFO | 1ull << LOAD_DYLIB;
  needed |= file_type == EXECUTABLE ? 1ull << MAIN | 1ull << LOAD_DYLINKER : 1ull << ID_DYLIB;
#ifdef __aarch64__
  needed |= 1ull << SIGNATURE;
#endif
  REQUIRE(at == end, "the load commands have the wrong size");
  REQUIRE(!(needed & ~seen), "the load command %#x is missing", __builtin_ctzll(needed & ~seen));

  map_segments(image, file_type);
  for (int index = 0; index < image->library_count; index++)
    image->libraries[index] = load_library(libraries[index], run_paths);
  return image;
}

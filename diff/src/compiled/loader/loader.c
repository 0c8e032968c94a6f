/* Runs a Mach-O executable on Linux, for tests: `loader PROGRAM [ARGUMENT...]`.
 *
 * It stands in for the kernel, dyld and a small part of libSystem, and refuses what they would.
 * It shares nothing with esper's linker. Compile this file alone, for the program's processor. */

#define _GNU_SOURCE
#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define REQUIRE(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))

__attribute__((noreturn, format(printf, 1, 2))) static void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("loader: ", stderr);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputs("\n", stderr);
  _exit(127);
}

static u64 take(const u8 **at, size_t size) {
  u64 value = 0;
  memcpy(&value, *at, size);
  *at += size;
  return value;
}

static u64 take_leb(const u8 **at, int is_signed) {
  u64 value = 0;
  int shift = 0;
  u8 byte;
  do {
    REQUIRE(shift < 64, "a number is too long");
    byte = *(*at)++;
    value |= (u64)(byte & 0x7f) << shift;
    shift += 7;
  } while (byte & 0x80);
  return is_signed && shift < 64 && byte & 0x40 ? value | ~0ull << shift : value;
}

static u64 take_unsigned(const u8 **at) { return take_leb(at, 0); }
static u64 take_signed(const u8 **at) { return take_leb(at, 1); }

static const char *take_string(const u8 **at) {
  const char *string = (const char *)*at;
  *at += strlen(string) + 1;
  return string;
}

static u64 find_in_system(const char *name);

#include "machine.c"
#include "image.c"
#include "fixups.c"
#include "dwarf.c"
#include "unwind.c"
#include "system.c"

static void start_up(const Image *image) {
  enum { HAS_THREAD_LOCALS = 0x800000 };
  const Section *descriptors = image->thread_descriptors, *constructors = image->constructors;
  REQUIRE(!descriptors == !(((const Header *)image->file)->flags & HAS_THREAD_LOCALS) && (!descriptors || image->thread_data),
          "the header and the sections disagree on thread-locals");
  for (u64 at = 0; descriptors && at < descriptors->size; at += 24)
    ((u64 *)(descriptors->address + image->slide + at))[1] = image->thread_data->address + image->slide;
  for (u64 at = 0; constructors && at < constructors->size; at += 8)
    enter(*(u64 *)(constructors->address + image->slide + at), (u64[6]){0});
}

int main(int argc, char **argv, char **environment) {
  REQUIRE(argc > 1, "usage: loader PROGRAM [ARGUMENT...]");
  Image *program = load(argv[1], EXECUTABLE);
  for (int index = 0; index < image_count; index++) fix_up(&images[index]);
  for (int index = 0; index < image_count; index++) protect(&images[index]);
  for (int index = image_count; index--;) start_up(&images[index]);
  char *apple[] = {NULL};
  u64 main_arguments[6] = {(u64)argc - 1, (u64)(argv + 1), (u64)environment, (u64)apple};
  exit((int)enter(program->base + program->entry, main_arguments));
}

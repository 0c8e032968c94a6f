// Times pairs of loops in turn, by CPU time, and prints the best of each and their ratio.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>

using Loop = long(long count, long depth);
extern "C" Loop calls, invokes, throws, throws_with_cleanups;
extern "C" [[gnu::noipa]] void tick() {}

struct Panic { int code; long data; };
struct Cleanup { ~Cleanup() { tick(); } };

[[gnu::noipa]] static long dive(long depth) {
  if (depth == 0) throw Panic{5, 1};
  long result = dive(depth - 1);
  tick();
  return result;
}

[[gnu::noipa]] static long dive_with_cleanups(long depth) {
  if (depth == 0) throw Panic{5, 1};
  Cleanup cleanup;
  return dive_with_cleanups(depth - 1);
}

template <long (*thrower)(long)> static long cxx_throws(long count, long depth) {
  long sum = 0;
  while (count--) try { sum += thrower(depth); } catch (Panic &panic) { sum += panic.data; }
  return sum;
}

static double nanoseconds_each(Loop *loop, long count, long depth) {
  timespec start, end;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
  if (loop(count, depth) != count) std::abort();
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
  return ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / count;
}

static void compare(const char *what, Loop *ours, Loop *other, long count, long depth) {
  double best_ours = 1e18, best_other = 1e18;
  for (int round = 0; round < 200; round++) {
    best_ours = std::min(best_ours, nanoseconds_each(ours, count, depth));
    best_other = std::min(best_other, nanoseconds_each(other, count, depth));
  }
  std::printf("%-44s %10.2f ns %10.2f ns %6.3fx\n", what, best_ours, best_other, best_ours / best_other);
}

int main() {
  compare("invoke against call", invokes, calls, 500000, 0);
  compare("throw against g++, 1 frame", throws, cxx_throws<dive>, 300, 0);
  compare("throw against g++, 21 frames", throws, cxx_throws<dive>, 60, 20);
  compare("throw against g++, 21 frames, 20 cleanups", throws_with_cleanups, cxx_throws<dive_with_cleanups>, 20, 20);
}

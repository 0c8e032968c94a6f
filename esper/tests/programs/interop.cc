// Throws to and from interop.esp, and prints what happens on the way.
#include <cstdio>
#include <cstdlib>
#include <exception>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#else
#include <pthread.h>
#endif

extern "C" {
void throwing();
int catching(void (*action)());
void watching(void (*action)());
}

struct Noisy {
  const char *name;
  ~Noisy() { std::printf("~%s\n", name); }
};

struct Error {
  const char *message = "intact";
  Noisy noisy{"error"};
};

static void throw_error() {
  Noisy noisy{"thrower"};
  throw Error{};
}

static void show(void (*action)()) {
  int code = catching(action);
  std::printf("code %d, in flight %d\n", code, std::uncaught_exceptions());
}

[[noreturn]] static void on_terminate() {
  try {
    throw;
  } catch (Error &error) {
    std::printf("terminate has it: %s\n", error.message);
    std::exit(9);
  }
}

int main() {
#ifdef _WIN32
  _setmode(1, _O_BINARY);
#endif
  std::puts("a C++ exception is caught");
  show(throw_error);

  std::puts("a C++ exception is resumed");
  try {
    watching(throw_error);
  } catch (Error &error) {
    std::printf("caught %s, in flight %d\n", error.message, std::uncaught_exceptions());
  }

  std::puts("a throw runs destructors");
  show([] { Noisy noisy{"between"}; throwing(); });

  std::puts("a throw is resumed through C++");
  show([] { Noisy noisy{"between"}; watching(throwing); });

#ifndef _WIN32
  std::puts("pthread_exit runs a pad");
  pthread_t thread;
  auto leave = [](void *) -> void * { watching([] { pthread_exit(nullptr); }); std::abort(); };
  pthread_create(&thread, nullptr, leave, nullptr);
  pthread_join(thread, nullptr);
#endif

  std::puts("nothing handles a C++ exception");
  std::set_terminate(on_terminate);
  watching(throw_error);
}

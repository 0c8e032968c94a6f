/* Loads the DLL of interop.esp twice over, so that one copy has to move, and throws from one into the other. */
#include <stdio.h>
#include <windows.h>

int main(void) {
  HMODULE first = LoadLibraryA("first.dll"), second = LoadLibraryA("second.dll");
  int (*catching)(FARPROC) = (void *)GetProcAddress(first, "catching");
  printf("%d %d", catching(GetProcAddress(second, "throwing")), GetProcAddress(first, "esp_throw") != NULL);
  return !FreeLibrary(first) + !FreeLibrary(second);
}

/* Runs `program`, a Mach-O executable that imports nothing, at the address that it was linked for. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

struct command {
    uint32_t kind, size;
    uint64_t entry, rest_of_name, address, memory_size, offset, file_size;
};
enum { SEGMENT = 0x19, MAIN = 0x80000028 };

int main(void) {
    static uint32_t file[1 << 18];
    fread(file, 1, sizeof file, fopen("program", "rb"));
    char *base = (char *)0x100000000, *at = (char *)&file[8];
    int (*entry)(void) = 0;
    mmap(base, 1 << 26, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    for (uint32_t left = file[4]; left; left--) {
        struct command *command = (struct command *)at;
        if (command->kind == SEGMENT && command->file_size)
            memcpy((char *)command->address, (char *)file + command->offset, command->file_size);
        if (command->kind == MAIN) entry = (int (*)(void))(base + command->entry);
        at += command->size;
    }
    __builtin___clear_cache(base, base + sizeof file);
    printf("%d", entry());
}

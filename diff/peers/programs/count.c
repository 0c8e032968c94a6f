/* A plugin for QEMU 7.2 that counts executed instructions and prints their number on standard error.
   Debian has no header for plugins, so what it needs of the interface is declared here. */
#include <inttypes.h>
#include <stdio.h>

struct block;
size_t qemu_plugin_tb_n_insns(const struct block *);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_atexit_cb(uint64_t, void (*)(uint64_t, void *), void *);

int qemu_plugin_version = 1;
static uint64_t executed;

/* A translated block runs to its end, unless it faults. */
static void enter(unsigned processor, void *length) {
    executed += (uintptr_t)length;
}

static void translate(uint64_t plugin, struct block *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, enter, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void finish(uint64_t plugin, void *unused) {
    fprintf(stderr, "%" PRIu64, executed);
}

int qemu_plugin_install(uint64_t plugin, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, translate);
    qemu_plugin_register_atexit_cb(plugin, finish, NULL);
    return 0;
}

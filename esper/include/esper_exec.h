/* The esper VM: running a unit, and binding its externs. */

#ifndef ESPER_EXEC_H
#define ESPER_EXEC_H

// Generated from esper/capi/src. Do not edit.

#include "esper.h"

// An argument or a result. The function's signature says which member holds it.
typedef union EsperValue {
  int64_t as_i64;
  int32_t as_i32;
  int16_t as_i16;
  int8_t as_i8;
  float as_f32;
  double as_f64;
  // An address in the VM's memory, for `esper_exec_read` and its kin. It is not a host pointer.
  uint64_t as_ptr;
} EsperValue;

// The body of an extern. `rets` starts as zero. It must return: to end the run, it calls
// `esper_exec_stop`, `esper_exec_trap` or `esper_exec_throw` first.
typedef void (*EsperNativeFn)(union EsperValue *args,
                              uint32_t argc,
                              union EsperValue *rets,
                              uint32_t retc,
                              void *ctx);

typedef struct EsperBinding {
  // Without its `$`. A name that the unit does not declare is ignored.
  const char *name;
  EsperNativeFn fn;
  void *ctx;
} EsperBinding;

// Start from `esper_exec_config_default()`. Unless they are bound, `$esp_print_i64` and
// `$esp_write` print to stdout, `$esp_write_error` prints to stderr, `$esp_read` reads stdin, and
// `$esp_exit` ends the run.
typedef struct EsperExecConfig {
  const struct EsperBinding *bindings;
  uint32_t binding_count;
  // Instructions in one run; 0 for no limit.
  uint64_t step_limit;
  // Calls in progress; 0 for the default.
  uint32_t depth_limit;
  // Bytes of globals, stack and heap; 0 for the default.
  uint64_t memory_limit;
  // What `esper_exec_with` gives to an entry that takes (i32, ptr).
  const char *const *argv;
  uint32_t argc;
  // Use the fast VM. It does not look for anything undefined: such a run, or a bad address in
  // `esper_exec_read` and its kin, can corrupt this process as native code would.
  bool unchecked;
} EsperExecConfig;

// One of the `ESP_ENDING_*` values below.
typedef uint32_t EsperEnding;

// How a run ended.
typedef struct EsperOutcome {
  EsperEnding ending;
  // If it returned, how many results it stored.
  uint32_t result_count;
  // If it threw, the exception's code and data. If it exited, the code is its status.
  int32_t code;
  int64_t data;
  // If it failed, why. The unit's sink has the whole diagnostic.
  EsperDiagCode error;
} EsperOutcome;

// The run could not start, did something undefined, passed a limit or was stopped.
#define ESP_ENDING_FAILED 0

#define ESP_ENDING_RETURNED 1

#define ESP_ENDING_TRAPPED 2

// Nothing caught an exception.
#define ESP_ENDING_THREW 3

// It called `$esp_exit`, as an imported WASI command may.
#define ESP_ENDING_EXITED 4

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The checked VM, no bindings, no step limit, and the default limits on depth and memory.
struct EsperExecConfig esper_exec_config_default(void);

// `esper_exec_with` the default configuration.
int32_t esper_exec(const EsperUnit *unit, const char *entry);

// Runs `entry` as a program's main, from the initial globals; `config` may be NULL. Returns its i32
// result or what it gave to `$esp_exit`, 132 after a trap, the exit status for an uncaught code, or
// -1 if the run failed. `esper_exec_call` tells these apart.
int32_t esper_exec_with(const EsperUnit *unit, const char *entry, const struct EsperExecConfig *config);

// Calls `entry` with `args`, from the initial globals; `config` may be NULL. `results` needs room
// for all of the function's.
struct EsperOutcome esper_exec_call(const EsperUnit *unit,
                                    const char *entry,
                                    const struct EsperExecConfig *config,
                                    const union EsperValue *args,
                                    uint32_t arg_count,
                                    union EsperValue *results,
                                    uint32_t result_room);

// In a binding: copies from the program's memory. The checked VM checks each access like the
// program's own: a bad one returns false, and ends the run with its `exec.*` code when the binding
// returns.
bool esper_exec_read(uint64_t address, void *to, size_t size);

// In a binding: copies into the program's memory.
bool esper_exec_write(uint64_t address, const void *from, size_t size);

// In a binding: loads a `ptr`, so that the host can follow it; 0 on error.
uint64_t esper_exec_read_pointer(uint64_t address);

// In a binding: stores a `ptr`, so that the program can follow it.
bool esper_exec_write_pointer(uint64_t address, uint64_t pointer);

// In a binding: heap memory that the program may `free`; 0 on error.
uint64_t esper_exec_alloc(uint64_t size);

// In a binding: the type of an argument, variadic ones included; `ESP_TYPE_VOID` past the last.
EsperTypeRef esper_exec_arg_type(uint32_t index);

// In a binding: once it returns, ends the run with `exec.stopped` and this message.
void esper_exec_stop(const char *message);

// In a binding: once it returns, the program traps.
void esper_exec_trap(void);

// In a binding: once it returns, the program unwinds as if the extern had run `throw`.
void esper_exec_throw(int32_t code, int64_t data);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ESPER_EXEC_H */

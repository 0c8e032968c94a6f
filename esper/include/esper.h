/* The esper compiler back end: IR, parser, printer, builder, passes, code generation and runtime.
 *
 * Link with libesper.a and -lm. A function that fails reports why, and returns false, NULL or 0.
 * What concerns a unit goes to its sink, and the rest to the function's EsperDiagList; without
 * those, it goes to stderr. A null pointer or a number out of range is such a failure too. */

#ifndef ESPER_H
#define ESPER_H

// Generated from esper/capi/src. Do not edit.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define ESPER_VERSION_STRING "0.1.0"
#define ESPER_VERSION_NUMBER 100

// Whether this header fits the library that is linked.
#define ESPER_ABI_OK() esper_abi_compatible(ESPER_VERSION_NUMBER, sizeof(EsperConfig))

enum {
  ESP_D_NONE = 0,
  ESP_D_PARSE_SYNTAX = 100,
  ESP_D_PARSE_BAD_TYPE = 101,
  ESP_D_PARSE_BAD_LITERAL = 102,
  ESP_D_PARSE_UNKNOWN_OP = 103,
  ESP_D_PARSE_VERSION = 104,
  ESP_D_PARSE_ENCODING = 105,
  ESP_D_PARSE_LIMIT = 106,
  ESP_D_PARSE_IO = 107,
  ESP_D_BUILD_TYPE_MISMATCH = 200,
  ESP_D_BUILD_DUPLICATE = 201,
  ESP_D_BUILD_UNKNOWN_SYMBOL = 202,
  ESP_D_BUILD_UNKNOWN_CALLEE = 203,
  ESP_D_BUILD_SCOPE = 204,
  ESP_D_BUILD_UNKNOWN_LABEL = 205,
  ESP_D_BUILD_ARITY = 206,
  ESP_D_BUILD_CONTROL_FLOW = 207,
  ESP_D_BUILD_MISPLACED_SLOT = 208,
  ESP_D_BUILD_BAD_PAD = 209,
  ESP_D_BUILD_BAD_INIT = 210,
  ESP_D_BUILD_BAD_NAME = 211,
  ESP_D_BUILD_BAD_LINKAGE = 212,
  ESP_D_BUILD_EMPTY_TYPE = 213,
  ESP_D_BUILD_BAD_FIELD = 214,
  ESP_D_BUILD_BAD_PLACE = 215,
  ESP_D_BUILD_LIMIT = 216,
  ESP_D_BUILD_MISUSE = 217,
  ESP_D_BUILD_MERGE_CONFLICT = 218,
  ESP_D_EXEC_NO_ENTRY = 300,
  ESP_D_EXEC_UNBOUND_EXTERN = 301,
  ESP_D_EXEC_STEP_LIMIT = 302,
  ESP_D_EXEC_DEPTH_LIMIT = 303,
  ESP_D_EXEC_MEMORY_LIMIT = 304,
  ESP_D_EXEC_BAD_ARGUMENTS = 305,
  ESP_D_EXEC_UNREACHABLE = 306,
  ESP_D_EXEC_OUT_OF_BOUNDS = 307,
  ESP_D_EXEC_DANGLING = 308,
  ESP_D_EXEC_UNINITIALISED = 309,
  ESP_D_EXEC_CONST_STORE = 310,
  ESP_D_EXEC_BAD_FREE = 311,
  ESP_D_EXEC_BAD_CALL = 312,
  ESP_D_EXEC_LEAKED_EXCEPTION = 313,
  ESP_D_EXEC_BAD_EXCEPTION = 314,
  ESP_D_EXEC_STOPPED = 315,
  ESP_D_CODEGEN_NO_BACKEND = 400,
  ESP_D_CODEGEN_LAYOUT = 401,
  ESP_D_CODEGEN_UNSUPPORTED = 402,
  ESP_D_CODEGEN_LIMIT = 403,
  ESP_D_CODEGEN_IO = 404,
  ESP_D_CODEGEN_INTERNAL = 405,
  ESP_D_RT_OUT_OF_MEMORY = 500,
  ESP_D_RT_TRACE = 501,
  ESP_D_RT_UNCAUGHT = 502,
  ESP_D_RT_ABORT = 503,
  ESP_D_LINK_UNDEFINED = 600,
  ESP_D_LINK_DUPLICATE = 601,
  ESP_D_LINK_BAD_INPUT = 602,
  ESP_D_LINK_WRONG_TARGET = 603,
  ESP_D_LINK_UNSUPPORTED = 604,
  ESP_D_LINK_ABI_MISMATCH = 605,
  ESP_D_LINK_OUT_OF_RANGE = 606,
  ESP_D_LINK_IO = 607,
  ESP_D_LINK_NO_LIBRARY = 608,
  ESP_D_ARCHIVE_CORRUPT = 700,
  ESP_D_ARCHIVE_VERSION = 701,
  ESP_D_ARCHIVE_IO = 702,
  ESP_D_IMPORT_INVALID = 800,
  ESP_D_IMPORT_UNSUPPORTED = 801,
  ESP_D_IMPORT_UNRESOLVED = 802,
  ESP_D_IMPORT_LIMIT = 803,
};

enum {
  ESP_DIAG_ERROR = 0,
  ESP_DIAG_WARNING = 1,
};

enum {
  ESP_TARGET_UNKNOWN = 0,
  ESP_TARGET_X86_64_LINUX = 1,
  ESP_TARGET_ARM64_LINUX = 2,
  ESP_TARGET_WASM32 = 3,
  ESP_TARGET_X86_64_WINDOWS = 4,
  ESP_TARGET_ARM64_MACOS = 5,
  ESP_TARGET_X86_64_MACOS = 6,
};

enum {
  ESP_ARCH_UNKNOWN = 0,
  ESP_ARCH_X86_64 = 1,
  ESP_ARCH_ARM64 = 2,
  ESP_ARCH_WASM32 = 3,
};

enum {
  ESP_OS_UNKNOWN = 0,
  ESP_OS_LINUX = 1,
  ESP_OS_WINDOWS = 2,
  ESP_OS_MACOS = 3,
  ESP_OS_NONE = 4,
};

enum {
  ESP_FORMAT_UNKNOWN = 0,
  ESP_FORMAT_ELF = 1,
  ESP_FORMAT_COFF = 2,
  ESP_FORMAT_MACHO = 3,
  ESP_FORMAT_WASM = 4,
};

enum {
  ESP_FEATURE_POPCNT = 1,
  ESP_FEATURE_LZCNT = 2,
  ESP_FEATURE_BMI1 = 4,
  ESP_FEATURE_BMI2 = 8,
  ESP_FEATURE_SSE4_1 = 16,
};

enum {
  ESP_BACKEND_UNKNOWN = 0,
  ESP_BACKEND_EXE = 1,
  ESP_BACKEND_OBJ = 2,
  ESP_BACKEND_LIB = 3,
  ESP_BACKEND_C = 4,
  ESP_BACKEND_LLVM = 5,
  ESP_BACKEND_WASM = 6,
  ESP_BACKEND_IR = 7,
  ESP_BACKEND_GLSL = 8,
};

enum {
  ESP_RUNTIME_DEFAULT = 0,
  ESP_RUNTIME_TRACED = 1,
  ESP_RUNTIME_LIBC = 2,
  ESP_RUNTIME_FREESTANDING = 3,
  ESP_RUNTIME_WASM = 4,
  ESP_RUNTIME_NONE = 5,
};

enum {
  ESP_TYPE_VOID = 0,
  ESP_TYPE_I8 = 1,
  ESP_TYPE_I16 = 2,
  ESP_TYPE_I32 = 3,
  ESP_TYPE_I64 = 4,
  ESP_TYPE_F32 = 5,
  ESP_TYPE_F64 = 6,
  ESP_TYPE_PTR = 7,
};

enum {
  ESP_LINKAGE_EXPORT = 1,
  ESP_LINKAGE_PRIVATE = 2,
  ESP_LINKAGE_WEAK = 3,
  ESP_LINKAGE_EXTERN = 4,
};

enum {
  ESP_OP_NEG = 100,
  ESP_OP_NOT = 101,
  ESP_OP_CLZ = 102,
  ESP_OP_CTZ = 103,
  ESP_OP_POPCNT = 104,
  ESP_OP_BSWAP = 105,
  ESP_OP_BITREV = 106,
  ESP_OP_FNEG = 107,
  ESP_OP_FABS = 108,
  ESP_OP_FSQRT = 109,
  ESP_OP_FFLOOR = 110,
  ESP_OP_FCEIL = 111,
  ESP_OP_FTRUNC = 112,
  ESP_OP_FNEAREST = 113,
};

enum {
  ESP_OP_ADD = 200,
  ESP_OP_SUB = 201,
  ESP_OP_MUL = 202,
  ESP_OP_AND = 203,
  ESP_OP_OR = 204,
  ESP_OP_XOR = 205,
  ESP_OP_MULH_S = 206,
  ESP_OP_MULH_U = 207,
  ESP_OP_DIV_S = 208,
  ESP_OP_DIV_U = 209,
  ESP_OP_REM_S = 210,
  ESP_OP_REM_U = 211,
  ESP_OP_SHL = 212,
  ESP_OP_SHR_S = 213,
  ESP_OP_SHR_U = 214,
  ESP_OP_ROTL = 215,
  ESP_OP_ROTR = 216,
  ESP_OP_FADD = 217,
  ESP_OP_FSUB = 218,
  ESP_OP_FMUL = 219,
  ESP_OP_FDIV = 220,
  ESP_OP_FMIN = 221,
  ESP_OP_FMAX = 222,
  ESP_OP_FCOPYSIGN = 223,
};

enum {
  ESP_OP_EQ = 300,
  ESP_OP_NE = 301,
  ESP_OP_LT_S = 302,
  ESP_OP_LT_U = 303,
  ESP_OP_LE_S = 304,
  ESP_OP_LE_U = 305,
  ESP_OP_GT_S = 306,
  ESP_OP_GT_U = 307,
  ESP_OP_GE_S = 308,
  ESP_OP_GE_U = 309,
  ESP_OP_FEQ = 310,
  ESP_OP_FNE = 311,
  ESP_OP_FLT = 312,
  ESP_OP_FLE = 313,
  ESP_OP_FGT = 314,
  ESP_OP_FGE = 315,
};

enum {
  ESP_OP_ADD_OV_S = 400,
  ESP_OP_ADD_OV_U = 401,
  ESP_OP_SUB_OV_S = 402,
  ESP_OP_SUB_OV_U = 403,
  ESP_OP_MUL_OV_S = 404,
  ESP_OP_MUL_OV_U = 405,
};

enum {
  ESP_OP_SEXT = 500,
  ESP_OP_ZEXT = 501,
  ESP_OP_TRUNC = 502,
  ESP_OP_ITOF_S = 503,
  ESP_OP_ITOF_U = 504,
  ESP_OP_FCONV = 505,
  ESP_OP_FTOI_S = 506,
  ESP_OP_FTOI_U = 507,
  ESP_OP_BITCAST = 508,
  ESP_OP_PTOI = 509,
  ESP_OP_ITOP = 510,
};

// Builds one function. A mistake is reported at the place last given to `esper_build_set_loc`,
// either at once or by `esper_build_end`, which then fails: no other call needs checking.
typedef struct EsperBuilder EsperBuilder;

// A translation unit. Separate units work from separate threads, and several threads may read one.
typedef struct EsperUnit EsperUnit;

// An `ESP_D_*` value. Each hundred is one phase's band, and codes are only ever appended.
typedef uint32_t EsperDiagCode;

// `ESP_DIAG_ERROR` or `ESP_DIAG_WARNING`.
typedef uint32_t EsperDiagSeverity;

// The code carries the meaning; the wording of the message may change.
typedef struct EsperDiag {
  EsperDiagCode code;
  EsperDiagSeverity severity;
  // An index into the unit's source table.
  uint32_t source;
  // From 1; 0 when there is no place.
  uint32_t line;
  uint32_t column;
  char *message;
} EsperDiag;

// Diagnostics that own their messages. Only `esper_diaglist_*` may change the fields.
typedef struct EsperDiagList {
  struct EsperDiag *items;
  uint32_t count;
  uint32_t capacity;
} EsperDiagList;

// The diagnostic and its message last only as long as the call.
typedef void (*EsperDiagFn)(const struct EsperDiag *diag, void *ctx);

typedef struct EsperDiagSink {
  EsperDiagFn fn;
  void *ctx;
} EsperDiagSink;

// An `ESP_TARGET_*` value. For any other number, each query answers 0, false or "unknown".
typedef uint32_t EsperTarget;

// An `ESP_ARCH_*` value.
typedef uint32_t EsperArch;

// An `ESP_OS_*` value.
typedef uint32_t EsperOs;

// An `ESP_FORMAT_*` value.
typedef uint32_t EsperFormat;

// An `ESP_BACKEND_*` value: what to produce.
typedef uint32_t EsperBackend;

// `ESP_FEATURE_*` bits; 0 for the target's baseline.
typedef uint64_t EsperFeatures;

// An `ESP_RUNTIME_*` value: a flavour of the runtime.
typedef uint32_t EsperRuntime;

// All zero is valid: no passes, no backend, and the defaults for the rest.
typedef struct EsperConfig {
  EsperBackend backend;
  // `ESP_TARGET_UNKNOWN` skips the layout check, and takes the host or wasm32 as the layout says.
  EsperTarget target;
  EsperFeatures features;
  // 0 or 2. At 2, `esper_optimize` runs every pass, and a backend takes more trouble.
  uint32_t opt_level;
  bool opt_mem2reg;
  bool opt_const_fold;
  bool opt_peephole;
  bool opt_strength;
  bool opt_copy_prop;
  bool opt_cf_opt;
  bool opt_dce;
  bool debug_info;
  EsperRuntime runtime;
  // Replaces "esp_" in the names of the runtime's symbols, unless it is NULL.
  const char *runtime_prefix;
  // Objects, archives and shared libraries for the linker.
  const char *const *link_inputs;
  uint32_t link_input_count;
  // As after -l.
  const char *const *libraries;
  uint32_t library_count;
  // As after -L.
  const char *const *library_paths;
  uint32_t library_path_count;
} EsperConfig;

// Bytes that the library allocated. A NUL follows them, so text can be used as a string. After a
// failure, `data` is NULL.
typedef struct EsperBuffer {
  uint8_t *data;
  size_t size;
} EsperBuffer;

// An `ESP_TYPE_*` value, or a type of one unit. `ESP_TYPE_VOID` also stands for a failure.
typedef uint32_t EsperTypeRef;

// A signature of one unit; 0 after a failure.
typedef uint32_t EsperSignatureRef;

// An `ESP_LINKAGE_*` value.
typedef uint32_t EsperLinkage;

// One of the `ESP_INIT_*` values below.
typedef uint32_t EsperInitKind;

// A global's initial contents. The library copies them.
typedef struct EsperInit {
  EsperInitKind kind;
  uint64_t bits;
  const char *symbol;
  int64_t offset;
  const struct EsperInit *items;
  const void *bytes;
  size_t count;
} EsperInit;

// A block of one function; 0 after a failure.
typedef uint32_t EsperBlockRef;

// A value of one function; 0 for none, and after a failure.
typedef uint32_t EsperValueRef;

// An `ESP_OP_*` value. Each hundred is the family of one function below.
typedef uint32_t EsperOp;

// A transfer to `block`, with arguments for its last parameters.
typedef struct EsperEdge {
  EsperBlockRef block;
  const EsperValueRef *args;
  uint32_t arg_count;
} EsperEdge;

// One case of a switch. The value is cut to the width of the operand.
typedef struct EsperCase {
  int64_t value;
  struct EsperEdge edge;
} EsperCase;

// All zero, for any type.
#define ESP_INIT_ZERO 0

// A number with these `bits`, cut to the width of its type.
#define ESP_INIT_BITS 1

// The address of `symbol`, plus `offset`.
#define ESP_INIT_ADDRESS 2

// `count` `items`, one for each field or element.
#define ESP_INIT_LIST 3

// `count` `bytes`, for an array of i8.
#define ESP_INIT_BYTES 4

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "1.2.3".
const char *esper_version(void);

// The library's version as major * 10000 + minor * 100 + patch.
uint32_t esper_version_number(void);

// Whether a header of this version fits the library. Call it through `ESPER_ABI_OK()`.
bool esper_abi_compatible(uint32_t version_number, size_t config_size);

// The stable short name, such as "parse.syntax"; "?" for a number that is not a code.
const char *esper_diag_code_name(EsperDiagCode code);

// Makes `list` empty, without freeing anything.
void esper_diaglist_init(struct EsperDiagList *list);

// A sink that appends copies to `list`, which must outlive its use.
struct EsperDiagSink esper_diaglist_sink(struct EsperDiagList *list);

// Frees the messages and the array, and leaves the list empty.
void esper_diaglist_free(struct EsperDiagList *list);

// An empty unit, laid out for 8-byte pointers.
struct EsperUnit *esper_unit_new(const char *name);

// Accepts NULL.
void esper_unit_free(struct EsperUnit *unit);

// Copies `sink`, which receives all that is reported about the unit. NULL reverts to stderr.
void esper_unit_set_diags(struct EsperUnit *unit, const struct EsperDiagSink *sink);

// Adds a file to the source table, and returns its index; UINT32_MAX on error.
uint32_t esper_unit_add_source(struct EsperUnit *unit, const char *name);

// The name at this index of the source table, or NULL. It lives as long as the unit.
const char *esper_unit_source(const struct EsperUnit *unit, uint32_t source);

// Gives pointers, and so every size and offset, the width that they have on `target`.
bool esper_unit_layout_for(struct EsperUnit *unit, EsperTarget target);

// Whether code for `target` can be generated. Any layout matches `ESP_TARGET_UNKNOWN`.
bool esper_unit_layout_matches(const struct EsperUnit *unit, EsperTarget target);

// Checks the whole unit. Printing, optimising, running and generating code do so by themselves.
bool esper_verify(const struct EsperUnit *unit);

// Reads a file of text, a binary archive or a WebAssembly module. On error it prints to stderr and
// returns NULL.
struct EsperUnit *esper_parse(const char *path);

// `esper_parse`, with errors appended to `diags`.
struct EsperUnit *esper_parse_diag(const char *path, struct EsperDiagList *diags);

// Reads `length` bytes of text from the file `name`. On error it prints to stderr and returns NULL.
struct EsperUnit *esper_parse_string(const char *text, size_t length, const char *name);

// `esper_parse_string`, with errors appended to `diags`. One parse can report several.
struct EsperUnit *esper_parse_string_diag(const char *text,
                                          size_t length,
                                          const char *name,
                                          struct EsperDiagList *diags);

// Prints the text form.
bool esper_print_ir(const struct EsperUnit *unit, FILE *out);

// The machine that the library itself runs on.
EsperTarget esper_target_host(void);

// The target with a name such as "arm64-linux", or `ESP_TARGET_UNKNOWN`.
EsperTarget esper_target_from_name(const char *name);

const char *esper_target_name(EsperTarget target);

EsperArch esper_target_arch(EsperTarget target);

EsperOs esper_target_os(EsperTarget target);

EsperFormat esper_target_format(EsperTarget target);

// In bytes.
uint32_t esper_target_pointer_size(EsperTarget target);

// True of every target.
bool esper_target_is_little_endian(EsperTarget target);

const char *esper_target_llvm_triple(EsperTarget target);

// LLVM's datalayout string.
const char *esper_target_llvm_layout(EsperTarget target);

// "elf", "coff", "macho" or "wasm".
const char *esper_format_name(EsperFormat format);

// The name of the pass at this index of `-O2`, or NULL past the last. The string is static.
const char *esper_pass_name(uint32_t index);

// Runs any one pass, such as "gvn", "licm" or "inline".
bool esper_run_pass(struct EsperUnit *unit, const char *name);

// Runs every pass at level 2, or else those that `config` turns on, in the order of `-O2`.
bool esper_optimize(struct EsperUnit *unit, const struct EsperConfig *config);

// Promotes stack slots to SSA values. The other passes work on what it leaves.
bool esper_mem2reg(struct EsperUnit *unit);

// Computes what is constant, through branches and block parameters.
bool esper_const_fold(struct EsperUnit *unit);

// Applies algebraic identities.
bool esper_peephole(struct EsperUnit *unit);

// Replaces multiplication and division by constants. The result suits every target, so `config`
// may be NULL and changes nothing.
bool esper_strength(struct EsperUnit *unit, const struct EsperConfig *config);

// Replaces copies by their sources.
bool esper_copy_prop(struct EsperUnit *unit);

// Simplifies control flow, and folds a branch to a block that holds only `unreachable`.
bool esper_cf_opt(struct EsperUnit *unit);

// Removes what has no use and no effect.
bool esper_dce(struct EsperUnit *unit);

// The backend with a name that `--emit` takes, or `ESP_BACKEND_UNKNOWN`.
EsperBackend esper_backend_from_name(const char *name);

const char *esper_backend_name(EsperBackend backend);

// Whether this build of the library includes it. If not, asking for it is `codegen.no_backend`.
bool esper_backend_available(EsperBackend backend);

// Writes the output of `config->backend`. It runs no passes.
bool esper_codegen(const struct EsperUnit *unit, const struct EsperConfig *config, FILE *out);

// `esper_codegen` into a file. A failure leaves the file as it was.
bool esper_codegen_file(const struct EsperUnit *unit, const struct EsperConfig *config, const char *path);

// `esper_codegen` into memory.
struct EsperBuffer esper_codegen_buffer(const struct EsperUnit *unit,
                                        const struct EsperConfig *config);

bool esper_emit_c(const struct EsperUnit *unit, FILE *out);

// An LLVM module that names no target.
bool esper_emit_llvm(const struct EsperUnit *unit, FILE *out);

// An LLVM module with the triple and layout of `target`.
bool esper_emit_llvm_for(const struct EsperUnit *unit, FILE *out, EsperTarget target);

// A WebAssembly module that holds the runtime. Lay the unit out for wasm32 first.
bool esper_emit_wasm(const struct EsperUnit *unit, FILE *out);

// An object file in the target's format.
bool esper_emit_native_object(const struct EsperUnit *unit,
                              const char *path,
                              EsperTarget target,
                              EsperFeatures features);

// The same, with a DWARF compile unit and line table if `debug_info` is set.
bool esper_emit_native_object_debug(const struct EsperUnit *unit,
                                    const char *path,
                                    EsperTarget target,
                                    EsperFeatures features,
                                    bool debug_info);

// An executable, with as much of the runtime as it reaches.
bool esper_emit_native_exe(const struct EsperUnit *unit,
                           const char *path,
                           EsperTarget target,
                           EsperFeatures features);

// A shared library. The unit needs no entry point.
bool esper_emit_native_lib(const struct EsperUnit *unit,
                           const char *path,
                           EsperTarget target,
                           EsperFeatures features);

// Links the inputs and libraries of `config` with the runtime, as `ESP_BACKEND_EXE` or `_LIB`.
bool esper_link(const struct EsperConfig *config, const char *path, struct EsperDiagList *diags);

// As text, the chain of references that keeps `symbol` in what `esper_link` would make.
struct EsperBuffer esper_link_why_live(const struct EsperConfig *config,
                                       const char *symbol,
                                       struct EsperDiagList *diags);

// Writes libesper_rt.a for the target, runtime and prefix of `config`, for linking with cc.
bool esper_emit_runtime(const struct EsperConfig *config, const char *path, struct EsperDiagList *diags);

// Frees the bytes, and leaves the buffer empty.
void esper_buffer_free(struct EsperBuffer *buffer);

// Writes a binary archive. The stream stays open.
bool esper_write(const struct EsperUnit *unit, FILE *out);

// Loads and verifies the archive that fills the rest of the stream, which stays open.
struct EsperUnit *esper_read(FILE *stream, struct EsperDiagList *diags);

// `esper_write` into memory.
struct EsperBuffer esper_serialize(const struct EsperUnit *unit);

// `esper_read` from memory. The unit does not borrow `data`.
struct EsperUnit *esper_deserialize(const void *data, size_t size, struct EsperDiagList *diags);

// A new unit, with no sink, that combines these as a linker would. They stay as they are.
struct EsperUnit *esper_merge(struct EsperUnit *const *units,
                              size_t count,
                              struct EsperDiagList *diags);

// `{ fields }`, laid out as in C.
EsperTypeRef esper_type_struct(struct EsperUnit *unit,
                               const EsperTypeRef *fields,
                               uint32_t field_count);

// `[length x element]`
EsperTypeRef esper_type_array(struct EsperUnit *unit, EsperTypeRef element, uint64_t length);

// `type name = definition`
EsperTypeRef esper_type_define(struct EsperUnit *unit, const char *name, EsperTypeRef definition);

// The built-in or defined type with this name, or `ESP_TYPE_VOID`.
EsperTypeRef esper_type_find(const struct EsperUnit *unit, const char *name);

// In bytes, under the unit's current layout.
uint64_t esper_type_size(const struct EsperUnit *unit, EsperTypeRef type);

uint64_t esper_type_align(const struct EsperUnit *unit, EsperTypeRef type);

// The offset of a struct's field; UINT64_MAX on error.
uint64_t esper_type_offset(const struct EsperUnit *unit, EsperTypeRef type, uint32_t field);

// A signature, for a declaration or an indirect call.
EsperSignatureRef esper_signature(struct EsperUnit *unit,
                                  const EsperTypeRef *params,
                                  uint32_t param_count,
                                  const EsperTypeRef *results,
                                  uint32_t result_count,
                                  bool is_variadic);

// Declares an extern, or a function whose body `esper_build_begin` will start later.
bool esper_declare_function(struct EsperUnit *unit,
                            const char *name,
                            EsperLinkage linkage,
                            EsperSignatureRef signature);

// Declares a global that is all zero, or an extern one.
bool esper_declare_global(struct EsperUnit *unit,
                          const char *name,
                          EsperLinkage linkage,
                          EsperTypeRef type,
                          bool is_const);

// Gives a declared global other contents. They may hold the address of any declared symbol.
bool esper_set_initializer(struct EsperUnit *unit, const char *name, const struct EsperInit *init);

// Starts the body of the function `name`, in its entry block. Unless it has been declared, with
// this signature, it is declared now and exported. NULL on error.
struct EsperBuilder *esper_build_begin(struct EsperUnit *unit,
                                       const char *name,
                                       const EsperTypeRef *params,
                                       uint32_t param_count,
                                       const EsperTypeRef *results,
                                       uint32_t result_count);

// Verifies the body and gives it to the unit. After a failure the function has no body, and may
// be begun again.
bool esper_build_end(struct EsperBuilder *builder);

// Accepts NULL. A function that has not ended is abandoned.
void esper_builder_free(struct EsperBuilder *builder);

// Sets the place of what follows. `source` comes from `esper_unit_add_source`; line 0 is no place.
void esper_build_set_loc(struct EsperBuilder *builder,
                         uint32_t source,
                         uint32_t line,
                         uint32_t column);

// Adds a block after all others. One that is left without a terminator falls through to the next.
EsperBlockRef esper_build_block(struct EsperBuilder *builder,
                                const EsperTypeRef *params,
                                uint32_t param_count);

// Adds a landing pad that takes no arguments: its parameters are the exception, code and data.
EsperBlockRef esper_build_pad(struct EsperBuilder *builder);

// Makes `block` the one that receives instructions.
void esper_build_set_block(struct EsperBuilder *builder, EsperBlockRef block);

// The block that receives instructions.
EsperBlockRef esper_build_current_block(struct EsperBuilder *builder);

// Whether the current block has its terminator.
bool esper_build_is_terminated(struct EsperBuilder *builder);

// A parameter of the function, from 0.
EsperValueRef esper_build_param(struct EsperBuilder *builder, uint32_t index);

// A parameter of a block, from 0.
EsperValueRef esper_build_block_param(struct EsperBuilder *builder,
                                      EsperBlockRef block,
                                      uint32_t index);

// A result, from 0, of the instruction that returned `first`: a call's further results, or at 1
// an overflow flag.
EsperValueRef esper_build_result(struct EsperBuilder *builder, EsperValueRef first, uint32_t index);

// Names a value in printed IR and in diagnostics. Names have no meaning, and may repeat.
void esper_build_name_value(struct EsperBuilder *builder, EsperValueRef value, const char *name);

// The same for a block.
void esper_build_name_block(struct EsperBuilder *builder, EsperBlockRef block, const char *name);

// `ldi`: the low bits of `value`. With `ESP_TYPE_PTR`, only 0 is valid.
EsperValueRef esper_build_int(struct EsperBuilder *builder, EsperTypeRef type, int64_t value);

// `ldf`: `value`, rounded to the type.
EsperValueRef esper_build_float(struct EsperBuilder *builder, EsperTypeRef type, double value);

// A constant of any type from its low bits, such as a NaN with a payload.
EsperValueRef esper_build_bits(struct EsperBuilder *builder, EsperTypeRef type, uint64_t bits);

// `addr`: the address of a declared global or function.
EsperValueRef esper_build_addr(struct EsperBuilder *builder, const char *name);

// `sizeof`
EsperValueRef esper_build_sizeof(struct EsperBuilder *builder, EsperTypeRef type);

// `copy`
EsperValueRef esper_build_copy(struct EsperBuilder *builder, EsperValueRef a);

// `nop`
void esper_build_nop(struct EsperBuilder *builder);

// `neg`, `not`, `fsqrt` and the other operations from 100.
EsperValueRef esper_build_unary(struct EsperBuilder *builder, EsperOp op, EsperValueRef a);

// `add`, `shl`, `fmul` and the other operations from 200.
EsperValueRef esper_build_binary(struct EsperBuilder *builder,
                                 EsperOp op,
                                 EsperValueRef a,
                                 EsperValueRef b);

// `eq`, `lt.s`, `fge` and the other operations from 300. The result is an i8.
EsperValueRef esper_build_compare(struct EsperBuilder *builder,
                                  EsperOp op,
                                  EsperValueRef a,
                                  EsperValueRef b);

// `add.ov.s` and the other operations from 400. `esper_build_result` gives the flag.
EsperValueRef esper_build_overflow(struct EsperBuilder *builder,
                                   EsperOp op,
                                   EsperValueRef a,
                                   EsperValueRef b);

// `sext`, `bitcast`, `ptoi` and the other operations from 500.
EsperValueRef esper_build_convert(struct EsperBuilder *builder,
                                  EsperOp op,
                                  EsperTypeRef to,
                                  EsperValueRef a);

// `select`
EsperValueRef esper_build_select(struct EsperBuilder *builder,
                                 EsperValueRef condition,
                                 EsperValueRef if_true,
                                 EsperValueRef if_false);

// `slot`. It goes into the entry block, wherever the builder is.
EsperValueRef esper_build_slot(struct EsperBuilder *builder, EsperTypeRef type);

// `load`
EsperValueRef esper_build_load(struct EsperBuilder *builder,
                               EsperTypeRef type,
                               EsperValueRef address);

// `store`
void esper_build_store(struct EsperBuilder *builder, EsperValueRef address, EsperValueRef value);

// `field`: the address of a field of the struct at `base`.
EsperValueRef esper_build_field(struct EsperBuilder *builder,
                                EsperTypeRef type,
                                EsperValueRef base,
                                uint32_t field);

// `index`: `base` plus `index` elements.
EsperValueRef esper_build_index(struct EsperBuilder *builder,
                                EsperTypeRef element,
                                EsperValueRef base,
                                EsperValueRef index);

// `memmove`
void esper_build_memmove(struct EsperBuilder *builder,
                         EsperValueRef to,
                         EsperValueRef from,
                         EsperValueRef length);

// `memset`
void esper_build_memset(struct EsperBuilder *builder,
                        EsperValueRef to,
                        EsperValueRef byte,
                        EsperValueRef length);

// `halloc`
EsperValueRef esper_build_halloc(struct EsperBuilder *builder, EsperValueRef size);

// `free`. To free the builder, call `esper_builder_free`.
void esper_build_free(struct EsperBuilder *builder, EsperValueRef address);

// `call` of a declared function. It returns the first result, whose type is `result`; with
// `ESP_TYPE_VOID`, it returns 0 and drops any results.
EsperValueRef esper_build_call(struct EsperBuilder *builder,
                               EsperTypeRef result,
                               const char *name,
                               const EsperValueRef *args,
                               uint32_t arg_count);

// `call.ind`. It returns the first result, or 0 if there is none.
EsperValueRef esper_build_call_indirect(struct EsperBuilder *builder,
                                        EsperSignatureRef signature,
                                        EsperValueRef callee,
                                        const EsperValueRef *args,
                                        uint32_t arg_count);

// `catch`: ends an exception.
void esper_build_catch(struct EsperBuilder *builder, EsperValueRef exception);

// `jmp`
void esper_build_jump(struct EsperBuilder *builder,
                      EsperBlockRef block,
                      const EsperValueRef *args,
                      uint32_t arg_count);

// `jmp.if`: takes `yes` if the integer `condition` is not zero.
void esper_build_branch(struct EsperBuilder *builder,
                        EsperValueRef condition,
                        struct EsperEdge yes,
                        struct EsperEdge no);

// `switch`
void esper_build_switch(struct EsperBuilder *builder,
                        EsperValueRef value,
                        struct EsperEdge otherwise,
                        const struct EsperCase *cases,
                        uint32_t case_count);

// `ret`
void esper_build_ret(struct EsperBuilder *builder,
                     const EsperValueRef *values,
                     uint32_t value_count);

// `trap`: stops the program. No pass removes it.
void esper_build_trap(struct EsperBuilder *builder);

// `unreachable`: a promise that control never arrives.
void esper_build_unreachable(struct EsperBuilder *builder);

// `invoke`. `next` receives the results, and `pad` receives (ptr exception, i32 code, i64 data),
// each before its edge's arguments.
void esper_build_invoke(struct EsperBuilder *builder,
                        const char *name,
                        const EsperValueRef *args,
                        uint32_t arg_count,
                        struct EsperEdge next,
                        struct EsperEdge pad);

// `invoke.ind`
void esper_build_invoke_indirect(struct EsperBuilder *builder,
                                 EsperSignatureRef signature,
                                 EsperValueRef callee,
                                 const EsperValueRef *args,
                                 uint32_t arg_count,
                                 struct EsperEdge next,
                                 struct EsperEdge pad);

// `throw`: unwinds with an i32 code and i64 data.
void esper_build_throw(struct EsperBuilder *builder, EsperValueRef code, EsperValueRef data);

// `resume`: goes on unwinding the same exception.
void esper_build_resume(struct EsperBuilder *builder, EsperValueRef exception);

// What `halloc` calls: 16-aligned memory. Without any, it reports `rt.out_of_memory` and traps.
extern void *esp_halloc(uint64_t size);

// What `free` calls. Accepts NULL.
extern void esp_free(void *block);

// Turns on or off an `rt.trace` diagnostic for each allocation and each free.
extern void esp_enable_trace(bool is_on);

// The calls so far, and the bytes that they asked for. Any pointer may be NULL.
extern void esp_alloc_stats(uint64_t *allocs, uint64_t *frees, uint64_t *bytes);

// The number of live allocations. While tracing is on, it reports them too.
extern uint64_t esp_check_leaks(void);

// Copies the sink of the runtime's diagnostics; NULL reverts to stderr. It is not synchronised.
extern void esp_rt_set_diags(const struct EsperDiagSink *sink);

// Stops the program, through `esp_rt_abort`.
extern void esp_trap(void);

// Prints a signed decimal and a newline, unbuffered.
extern void esp_print_i64(int64_t value);

// Prints bytes, unbuffered.
extern void esp_write(const void *bytes, uint64_t length);

extern uint16_t esp_bswap16(uint16_t value);

extern uint32_t esp_bswap32(uint32_t value);

extern uint64_t esp_bswap64(uint64_t value);

extern uint8_t esp_bitrev8(uint8_t value);

extern uint16_t esp_bitrev16(uint16_t value);

extern uint32_t esp_bitrev32(uint32_t value);

extern uint64_t esp_bitrev64(uint64_t value);

// 16-aligned memory, or NULL. A host may define this and `esp_rt_free` itself.
extern void *esp_rt_alloc(uint64_t size);

// Accepts NULL.
extern void esp_rt_free(void *block);

// Reports `rt.abort` and traps. A host may define its own.
extern void esp_rt_abort(const char *message);

// A monotonic clock. A host may define its own.
extern int64_t esp_rt_now_ns(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* ESPER_H */

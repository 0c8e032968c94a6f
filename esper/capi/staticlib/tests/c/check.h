/* What the C tests share. They run in an empty folder of their own. */
#ifndef CHECK_H
#define CHECK_H

#define _POSIX_C_SOURCE 200809L
#include "esper.h"
#include "esper_exec.h"
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define SAME(a, b) (strcmp(a, b) == 0)
#define COUNT(array) ((uint32_t)(sizeof(array) / sizeof *(array)))

/* Checks that `heard` holds this one diagnostic, and empties it. */
#define HEARD(code) CHECK(heard_only(code))

/* What has been reported since the last HEARD. */
extern EsperDiagList heard;

void fail(const char *file, int line, const char *condition);
bool heard_only(EsperDiagCode code);

/* Makes the unit report to `heard`. */
EsperUnit *listened(EsperUnit *unit);
EsperUnit *parsed(const char *text);

/* All that was written to the stream, which it closes. The text lasts until the next call. */
const char *contents(FILE *stream);
const char *printed(const EsperUnit *unit);

/* The exit status of a shell command. */
int status_of(const char *command);

void test_units(void);
void test_builder(void);
void test_exec(void);
void test_codegen(void);
void test_misuse(void);
void test_runtime(void);
void test_threads(void);

#endif

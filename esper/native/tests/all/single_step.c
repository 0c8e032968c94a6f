/* Runs a function one instruction at a time, and at each has Windows unwind to its caller. */
static CONTEXT caller, at_entry;
static DWORD64 function;
static int steps, mistakes;

#define EACH_SAVED(f) f(Rbx) f(Rbp) f(Rsi) f(Rdi) f(R12) f(R13) f(R14) f(R15) \
    f(Xmm6) f(Xmm7) f(Xmm8) f(Xmm9) f(Xmm10) f(Xmm11) f(Xmm12) f(Xmm13) f(Xmm14) f(Xmm15)
#define MARK(reg) memset(&now->reg, ++mark, sizeof now->reg);
#define COMPARE(reg) mistakes += !!memcmp(&unwound.reg, &at_entry.reg, sizeof unwound.reg);
#define RESTORE(reg) now->reg = caller.reg;

static LONG on_step(EXCEPTION_POINTERS *exception) {
    CONTEXT *now = exception->ContextRecord;
    if (exception->ExceptionRecord->ExceptionCode != EXCEPTION_SINGLE_STEP) ExitProcess(9);
    now->EFlags |= 0x100;
    if (now->Rip == function) {
        int mark = 0;
        caller = *now;
        EACH_SAVED(MARK)
        at_entry = *now;
        at_entry.Rip = *(DWORD64 *)now->Rsp;
        at_entry.Rsp += 8;
    }
    if (!at_entry.Rip) return EXCEPTION_CONTINUE_EXECUTION;

    CONTEXT unwound = *now;
    while (unwound.Rsp < at_entry.Rsp) {
        DWORD64 base, frame;
        void *data;
        RUNTIME_FUNCTION *entry = RtlLookupFunctionEntry(unwound.Rip, &base, 0);
        if (entry) RtlVirtualUnwind(0, base, unwound.Rip, entry, &unwound, &data, &frame, 0);
        else unwound.Rip = *(DWORD64 *)unwound.Rsp, unwound.Rsp += 8;
    }
    steps++;
    EACH_SAVED(COMPARE) COMPARE(Rip) COMPARE(Rsp)
    if (now->Rip == at_entry.Rip) {
        EACH_SAVED(RESTORE)
        now->EFlags &= ~0x100;
        at_entry.Rip = 0;
    }
    return EXCEPTION_CONTINUE_EXECUTION;
}

/* The result, or -1 if the caller's registers were ever lost. */
static long long step_through(long long (*callee)(long long), long long argument) {
    void *handler = AddVectoredExceptionHandler(1, on_step);
    function = (DWORD64)callee;
    steps = mistakes = 0;
    __asm__ volatile("pushfq; orq $0x100, (%rsp); popfq");
    long long result = callee(argument);
    RemoveVectoredExceptionHandler(handler);
    return steps > 3 && !mistakes ? result : -1;
}

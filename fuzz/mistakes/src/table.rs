//! The kinds of error, each with the code that it must get.
//!
//! In a piece of text, `{T}` becomes an integer type, `{F}` a float type, and `{N}` a number that
//! differs between the mistakes of one unit.

use crate::edits::{self, Site};
use crate::embedder::{self, HOST};
use esper::ir::{
    Code, Diagnostics, Global, Init, Linkage, Loc, Signature, Type, TypeDef, Unit, verify,
};

pub struct Mistake {
    pub name: &'static str,
    pub code: Code,
    pub(crate) form: Form,
}

/// The same error as a front end makes it, on a valid unit.
pub(crate) type ApiCall = fn(&mut Unit) -> Result<(), Diagnostics>;

#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// Lines inside a function. The parser may give up on the rest of that body.
    Line(&'static str, Option<ApiCall>),
    /// Lines between declarations.
    Declaration(&'static str, Option<ApiCall>),
    /// A line that makes the parser refuse the whole file.
    Preamble(&'static [u8]),
    /// A change to a body that text, the builder and the verifier can all express.
    Edit(fn(&mut Site)),
    /// Other declarations, and the body of a function that some run will call.
    Run(&'static str, &'static str),
    /// Something that an embedder does wrong with a valid unit.
    Misuse(ApiCall),
    /// A unit laid out for pointers of another size than the target's.
    Layout,
}

macro_rules! mistakes {
    ($($name:literal $code:ident $form:expr;)*) => {
        pub static MISTAKES: &[Mistake] = &[$(Mistake { name: $name, code: Code::$code, form: $form },)*];
    };
}

use Form::*;

mistakes! {
    "missing operand" ParseSyntax Line("%planted{N} = neg {T}", None);
    "missing comma" ParseSyntax Line("%planted{N} = ldi {T} 1\n%planted.n{N} = add {T} %planted{N} %planted{N}", None);
    "stray character" ParseSyntax Line("%planted{N} = ldi {T} 1 @", None);
    "unclosed list" ParseSyntax Line("%planted{N} = sizeof { {T}, {F}", None);
    "unclosed string" ParseSyntax Declaration("source 999{N} \"unclosed", None);
    "unclosed function" ParseSyntax Declaration("func $planted{N}() {\n  ret", None);
    "global without a type" ParseSyntax Declaration("global $planted{N} = 1", None);
    "unknown value type" ParseBadType Line("%planted{N} = ldi i33 0", None);
    "float constant of integer type" ParseBadType Line("%planted{N} = ldf {T} 1", None);
    "unknown memory type" ParseBadType Line("%planted{N} = sizeof [2 x PlantedMissing]", None);
    "unknown parameter type" ParseBadType Declaration("func extern $planted{N}({T}, bool)", None);
    "recursive type" ParseBadType Declaration("type Planted{N} = { {T}, [2 x Planted{N}] }", None);
    "constant too large" ParseBadLiteral Line("%planted{N} = ldi {T} 0x10000000000000000", None);
    "malformed float" ParseBadLiteral Line("%planted{N} = ldf {F} 1.2.3", None);
    "odd hex digits" ParseBadLiteral Declaration("global $planted{N}: [2 x i8] = x\"abc\"", None);
    "unknown operation" ParseUnknownOp Line("%planted{N} = frobnicate {T} 1", None);
    "later version" ParseVersion Preamble(b"esper 2");
    "not UTF-8" ParseEncoding Preamble(b"; caf\xe9");

    "operands of two types" BuildTypeMismatch Edit(edits::mixed_operands);
    "operation of the wrong class" BuildTypeMismatch Edit(edits::wrong_class);
    "impossible conversion" BuildTypeMismatch Edit(edits::impossible_conversion);
    "integer as an address" BuildTypeMismatch Edit(edits::integer_address);
    "argument of the wrong type" BuildTypeMismatch Edit(edits::wrong_argument);
    "float as a condition" BuildTypeMismatch Edit(edits::float_condition);
    "block argument of the wrong type" BuildTypeMismatch Edit(edits::wrong_block_argument);
    "throw of the wrong types" BuildTypeMismatch Edit(edits::wrong_throw);
    "value defined twice" BuildDuplicate Line("%planted{N} = ldi {T} 1\n%planted{N} = ldi {T} 2", None);
    "label defined twice" BuildDuplicate Line("planted{N}:\nplanted{N}:", None);
    "case listed twice" BuildDuplicate Edit(edits::repeated_case);
    "symbol declared twice" BuildDuplicate
        Declaration("global $planted{N}: i8 = 0\nfunc extern $planted{N}()", Some(|unit| {
            global(unit, "planted", Init::Zero)?;
            function(unit, "planted", Linkage::Extern)
        }));
    "address of nothing" BuildUnknownSymbol
        Line("%planted{N} = addr $planted.missing", Some(|unit| done(unit.decls.find_addressed("planted.missing", Loc::NONE))));
    "call of nothing" BuildUnknownCallee
        Line("call $planted.missing", Some(|unit| done(unit.decls.find_callee("planted.missing", Loc::NONE))));
    "call of a global" BuildUnknownCallee Edit(edits::call_of_global);
    "undefined value" BuildScope Line("free %planted.missing", None);
    "use before definition" BuildScope Edit(edits::use_before_definition);
    "definition on one path only" BuildScope Edit(edits::definition_on_one_path);
    "undefined label" BuildUnknownLabel Line("jmp planted.missing\nplanted{N}:", None);
    "wrong number of arguments" BuildArity Edit(edits::wrong_argument_count);
    "wrong number of block arguments" BuildArity Edit(edits::wrong_block_argument_count);
    "wrong number of results" BuildArity Edit(edits::extra_result);
    "jump to the first block" BuildControlFlow Edit(edits::jump_to_entry);
    "no terminator" BuildControlFlow Declaration("func $planted{N}() {\n  nop\n}", Some(|unit| {
        let symbol = unit.decls.declare_function("planted", Linkage::Export, Signature::default())?;
        esper::ir::Builder::new(&unit.decls, symbol).finish(unit)
    }));
    "slot in a later block" BuildMisplacedSlot Edit(edits::late_slot);
    "pad with the wrong parameters" BuildBadPad Edit(edits::misshapen_pad);
    "pad reached by a jump" BuildBadPad Edit(edits::jump_to_pad);
    "misshapen initialiser" BuildBadInit
        Declaration("global $planted{N}: i8 = [1, 2]", Some(|unit| global(unit, "planted", Init::List(Vec::new()))));
    "reserved name" BuildBadName
        Declaration("func extern $llvm.planted{N}()", Some(|unit| function(unit, "llvm.m", Linkage::Extern)));
    "function without a body" BuildBadLinkage
        Declaration("func private $planted{N}()", Some(|unit| function(unit, "planted", Linkage::Private)));
    "empty array" BuildEmptyType Declaration("type Planted{N} = [0 x {T}]", Some(|unit| array(unit, 0)));
    "field past the last" BuildBadField Edit(edits::missing_field);
    "place in no source" BuildBadPlace Line("nop !7777:1:1", None);
    "huge type" BuildLimit
        Declaration("type Planted{N} = [4000000000 x {T}]", Some(|unit| array(unit, 4_000_000_000)));

    "unbound function" ExecUnboundExtern Run("func extern $planted.unbound()", "call $planted.unbound");
    "unbound global" ExecUnboundExtern
        Run("global extern $planted.unbound: {T}", "%p = addr $planted.unbound\n%v = load {T} %p\nstore {T} %p, %v");
    "endless loop" ExecStepLimit Run("", "jmp again\nagain:\njmp again\nafter:");
    "endless recursion" ExecDepthLimit Run("", "call $planted.mistake");
    "frame past the memory limit" ExecMemoryLimit Run("", "%p = slot [100000000 x {T}]");
    "unreachable reached" ExecUnreachable Run("", "unreachable\nafter:");
    "load past a slot" ExecOutOfBounds
        Run("", "%p = slot [3 x {T}]\n%i = ldi i8 3\n%q = index {T} %p, %i\n%v = load {T} %q");
    "store before a global" ExecOutOfBounds
        Run("global $planted.cell: {T} = 0", "%p = addr $planted.cell\n%i = ldi {T} -1\n%q = index i8 %p, %i\nstore {T} %q, %i");
    "fill past an allocation" ExecOutOfBounds
        Run("", "%n = sizeof {T}\n%p = halloc %n\n%m = add i64 %n, %n\n%b = ldi i8 0\nmemset %p, %b, %m");
    "load through null" ExecOutOfBounds Run("", "%p = ldi ptr null\n%v = load {F} %p");
    "use after free" ExecDangling Run("", "%n = ldi i64 8\n%p = halloc %n\nfree %p\n%v = load {T} %p");
    "use after return" ExecDangling
        Run("func $planted.leak() -> ptr {\n%p = slot {T}\nret %p\n}", "%p = call $planted.leak\n%v = load {T} %p");
    "arithmetic on uninitialised bytes" ExecUninitialised
        Run("", "%p = slot {F}\n%v = load {F} %p\n%w = fadd {F} %v, %v");
    "branch on uninitialised bytes" ExecUninitialised
        Run("", "%n = ldi i64 8\n%p = halloc %n\n%v = load {T} %p\njmp.if %v after after\nafter:");
    "store to a const" ExecConstStore
        Run("global const $planted.fixed: {T} = 1", "%p = addr $planted.fixed\n%v = ldi {T} 1\nstore {T} %p, %v");
    "second free" ExecBadFree Run("", "%n = ldi i64 8\n%p = halloc %n\nfree %p\nfree %p");
    "free of a slot" ExecBadFree Run("", "%p = slot {T}\nfree %p");
    "free of an inner address" ExecBadFree
        Run("", "%n = ldi i64 8\n%p = halloc %n\n%i = ldi {T} 1\n%q = index i8 %p, %i\nfree %q");
    "call with the wrong signature" ExecBadCall
        Run("", "%f = addr $planted.mistake\n%v = ldi {T} 1\ncall.ind ({T}) %f, %v");
    "call of data" ExecBadCall Run("global $planted.cell: {T} = 0", "%f = addr $planted.cell\ncall.ind () %f");
    "exception never ended" ExecLeakedException
        Run(THROWER, "invoke $planted.thrower to after unwind pad\npad(%e: ptr, %c: i32, %d: i64):\nafter:");
    "exception caught twice" ExecBadException
        Run(THROWER, "invoke $planted.thrower to after unwind pad\npad(%e: ptr, %c: i32, %d: i64):\ncatch %e\ncatch %e\nafter:");
    "exception caught and resumed" ExecBadException
        Run(THROWER, "invoke $planted.thrower to after unwind pad\npad(%e: ptr, %c: i32, %d: i64):\ncatch %e\nresume %e\nafter:");

    "load through a number" ExecOutOfBounds Run("", "%n = ldi i64 4096\n%p = itop ptr %n\n%v = load {T} %p");

    "host reads uninitialised bytes" ExecUninitialised
        Run(HOST, "%list = slot ptr\n%p = slot i32\nstore ptr %list, %p\ncall $planted.clone, %list");
    "load past the host's allocation" ExecOutOfBounds
        Run(HOST, "%list = slot ptr\n%p = slot [16 x {T}]\ncall $planted.fill, %p\nstore ptr %list, %p\n%q = call $planted.clone, %list\n%v = load i64 %q");
    "host writes past a slot" ExecOutOfBounds Run(HOST, "%p = slot {T}\ncall $planted.fill, %p");
    "host stops the run" ExecStopped Run(HOST, "call $planted.stop");
    "entry that does not exist" ExecNoEntry Misuse(embedder::missing_entry);
    "global as the entry" ExecNoEntry Misuse(embedder::global_as_entry);
    "one argument too many" ExecBadArguments Misuse(embedder::extra_argument);
    "globals past the memory limit" ExecMemoryLimit Misuse(embedder::huge_global);
    "load past a command-line argument" ExecOutOfBounds Misuse(embedder::read_past_argument);

    "wrong layout" CodegenLayout Layout;
}

const THROWER: &str = "func $planted.thrower() {\n%c = ldi i32 1\n%d = ldi i64 2\nthrow %c, %d\n}";

fn done<T>(result: Result<T, impl Into<Diagnostics>>) -> Result<(), Diagnostics> {
    result.map(drop).map_err(Into::into)
}

fn global(unit: &mut Unit, name: &str, init: Init) -> Result<(), Diagnostics> {
    let global = Global { ty: Type::I8.into(), is_const: false, init };
    unit.decls.declare_global(name, Linkage::Export, global)?;
    verify(unit)
}

fn function(unit: &mut Unit, name: &str, linkage: Linkage) -> Result<(), Diagnostics> {
    unit.decls.declare_function(name, linkage, Signature::default())?;
    verify(unit)
}

fn array(unit: &mut Unit, length: u64) -> Result<(), Diagnostics> {
    done(unit.decls.types.intern(TypeDef::Array(Type::I8.into(), length)))
}

//! Diagnostics: stable codes, places, and the sink that receives them.

use std::fmt;

macro_rules! codes {
    ($($variant:ident = $number:literal $name:literal,)*) => {
        /// What went wrong. Each hundred is one phase's band; codes are only ever appended.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = concat!("`", $name, "`")] $variant = $number,)*
        }

        impl Code {
            /// Every code, in numeric order.
            pub const ALL: &[Code] = &[$(Code::$variant,)*];

            /// The stable short name, such as `parse.syntax`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Code::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    ParseSyntax = 100 "parse.syntax",
    ParseBadType = 101 "parse.bad_type",
    ParseBadLiteral = 102 "parse.bad_literal",
    ParseUnknownOp = 103 "parse.unknown_op",
    ParseVersion = 104 "parse.version",
    ParseEncoding = 105 "parse.encoding",
    ParseLimit = 106 "parse.limit",
    ParseIo = 107 "parse.io",

    BuildTypeMismatch = 200 "build.type_mismatch",
    BuildDuplicate = 201 "build.duplicate",
    BuildUnknownSymbol = 202 "build.unknown_symbol",
    BuildUnknownCallee = 203 "build.unknown_callee",
    BuildScope = 204 "build.scope",
    BuildUnknownLabel = 205 "build.unknown_label",
    BuildArity = 206 "build.arity",
    BuildControlFlow = 207 "build.control_flow",
    BuildMisplacedSlot = 208 "build.misplaced_slot",
    BuildBadPad = 209 "build.bad_pad",
    BuildBadInit = 210 "build.bad_init",
    BuildBadName = 211 "build.bad_name",
    BuildBadLinkage = 212 "build.bad_linkage",
    BuildEmptyType = 213 "build.empty_type",
    BuildBadField = 214 "build.bad_field",
    BuildBadPlace = 215 "build.bad_place",
    BuildLimit = 216 "build.limit",
    BuildMisuse = 217 "build.misuse",
    BuildMergeConflict = 218 "build.merge_conflict",

    ExecNoEntry = 300 "exec.no_entry",
    ExecUnboundExtern = 301 "exec.unbound_extern",
    ExecStepLimit = 302 "exec.step_limit",
    ExecDepthLimit = 303 "exec.depth_limit",
    ExecMemoryLimit = 304 "exec.memory_limit",
    ExecBadArguments = 305 "exec.bad_arguments",
    ExecUnreachable = 306 "exec.unreachable",
    ExecOutOfBounds = 307 "exec.out_of_bounds",
    ExecDangling = 308 "exec.dangling",
    ExecUninitialised = 309 "exec.uninitialised",
    ExecConstStore = 310 "exec.const_store",
    ExecBadFree = 311 "exec.bad_free",
    ExecBadCall = 312 "exec.bad_call",
    ExecLeakedException = 313 "exec.leaked_exception",
    ExecBadException = 314 "exec.bad_exception",
    ExecStopped = 315 "exec.stopped",

    CodegenNoBackend = 400 "codegen.no_backend",
    CodegenLayout = 401 "codegen.layout",
    CodegenUnsupported = 402 "codegen.unsupported",
    CodegenLimit = 403 "codegen.limit",
    CodegenIo = 404 "codegen.io",
    CodegenInternal = 405 "codegen.internal",

    RtOutOfMemory = 500 "rt.out_of_memory",
    RtTrace = 501 "rt.trace",
    RtUncaught = 502 "rt.uncaught",
    RtAbort = 503 "rt.abort",

    LinkUndefined = 600 "link.undefined",
    LinkDuplicate = 601 "link.duplicate",
    LinkBadInput = 602 "link.bad_input",
    LinkWrongTarget = 603 "link.wrong_target",
    LinkUnsupported = 604 "link.unsupported",
    LinkAbiMismatch = 605 "link.abi_mismatch",
    LinkOutOfRange = 606 "link.out_of_range",
    LinkIo = 607 "link.io",
    LinkNoLibrary = 608 "link.no_library",

    ArchiveCorrupt = 700 "archive.corrupt",
    ArchiveVersion = 701 "archive.version",
    ArchiveIo = 702 "archive.io",

    ImportInvalid = 800 "import.invalid",
    ImportUnsupported = 801 "import.unsupported",
    ImportUnresolved = 802 "import.unresolved",
    ImportLimit = 803 "import.limit",
}

impl Code {
    /// The stable number.
    pub const fn number(self) -> u32 {
        self as u32
    }

    pub fn from_number(number: u32) -> Option<Code> {
        Code::ALL.iter().copied().find(|code| code.number() == number)
    }

    pub fn from_name(name: &str) -> Option<Code> {
        Code::ALL.iter().copied().find(|code| code.name() == name)
    }

    pub fn severity(self) -> Severity {
        if self == Code::RtTrace { Severity::Warning } else { Severity::Error }
    }

    /// A diagnostic with this code and no place.
    pub fn says(self, message: impl Into<String>) -> Diagnostic {
        self.at(Loc::NONE, message)
    }

    /// A diagnostic with this code at `loc`.
    pub fn at(self, loc: Loc, message: impl Into<String>) -> Diagnostic {
        Diagnostic { code: self, loc, message: message.into() }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// A place in a source. Lines and columns count from 1; line 0 means that there is no place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Loc {
    /// An index into [`Decls::sources`](crate::Decls::sources).
    pub source: u32,
    pub line: u32,
    pub column: u32,
}

impl Loc {
    pub const NONE: Loc = Loc { source: 0, line: 0, column: 0 };

    pub fn is_known(self) -> bool {
        self.line != 0
    }
}

/// One thing that esper has to say. The code carries the meaning; the wording may change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub code: Code,
    pub loc: Loc,
    pub message: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.loc.is_known() {
            write!(f, "{}:{}: ", self.loc.line, self.loc.column)?;
        }
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Diagnostic {}

/// The error of an operation that can find several faults at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    pub fn codes(&self) -> Vec<Code> {
        self.0.iter().map(|diagnostic| diagnostic.code).collect()
    }

    /// `Ok(value)` if nothing was recorded.
    pub fn or<T>(self, value: T) -> Result<T, Diagnostics> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl std::ops::Deref for Diagnostics {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Diagnostics(vec![diagnostic])
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, diagnostic) in self.0.iter().enumerate() {
            write!(f, "{}{diagnostic}", if index == 0 { "" } else { "\n" })?;
        }
        Ok(())
    }
}

impl std::error::Error for Diagnostics {}

/// Receives every diagnostic about the unit that it is installed on.
pub trait Sink: Send + Sync {
    fn report(&self, diagnostic: &Diagnostic);
}

impl<F: Fn(&Diagnostic) + Send + Sync> Sink for F {
    fn report(&self, diagnostic: &Diagnostic) {
        self(diagnostic);
    }
}

/// "unknown `kind` 'name'", and the nearest of the `known` names if one is near.
pub fn unknown_name<'a>(
    kind: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    format!("unknown {kind} '{name}'{}", suggestion("", name, known).unwrap_or_default())
}

/// "; did you mean '…'?" with `sigil` and the nearest of the `known` names, if one is near.
pub fn suggestion<'a>(
    sigil: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    // A distance takes time in the square of the length.
    const LONGEST_TYPED: usize = 64;
    let reach = (name.len() <= LONGEST_TYPED).then(|| name.len().div_ceil(3).min(8))?;
    let distance = |candidate: &str| match name.eq_ignore_ascii_case(candidate) {
        true => 0,
        false => strsim::osa_distance(name, candidate),
    };
    let (distance, nearest) = known
        .into_iter()
        .filter(|&candidate| candidate != name && name.len().abs_diff(candidate.len()) <= reach)
        .map(|candidate| (distance(candidate), candidate))
        .min_by_key(|&(distance, _)| distance)?;
    (distance <= reach && distance < name.len())
        .then(|| format!("; did you mean '{sigil}{nearest}'?"))
}

//! Why a command ends early, and with which status.

use esper::render::{self, Sources, Style};
use esper::{Code, Diagnostic, Diagnostics, ir::limits};
use std::io::Write;

const REJECTED: u8 = 1;
const COULD_NOT_RUN: u8 = 2;

pub enum Failure {
    Diagnostics(Diagnostics),
    /// A command that makes no sense, or output that cannot be written.
    CouldNotRun(String),
    /// Whoever read our output has gone, which needs no comment.
    ClosedPipe,
}

impl Failure {
    /// Explains it on standard error, and returns the exit status.
    pub fn report(self, sources: &mut Sources) -> u8 {
        match self {
            Failure::Diagnostics(errors) => {
                // The parser's last error says that it left some out.
                let (shown, rest) = errors.split_at(errors.len().min(limits::ERRORS + 1));
                shown
                    .iter()
                    .for_each(|error| print(render::diagnostic(error, sources, Style::Coloured)));
                if !rest.is_empty() {
                    print(render::message(
                        &format!("there are {} more errors", rest.len()),
                        Style::Coloured,
                    ));
                }
                errors.iter().map(|error| status(error.code)).max().unwrap_or(REJECTED)
            }
            Failure::CouldNotRun(message) => {
                print(render::message(&message, Style::Coloured));
                COULD_NOT_RUN
            }
            Failure::ClosedPipe => 0,
        }
    }
}

fn print(text: String) {
    // The stream drops the colours unless it is a terminal. If it is closed, nobody is left to tell.
    let _ = writeln!(anstream::stderr(), "{text}");
}

fn status(code: Code) -> u8 {
    use Code::*;
    match code {
        ParseIo | CodegenIo | LinkIo | ArchiveIo | LinkNoLibrary => COULD_NOT_RUN,
        CodegenNoBackend | CodegenInternal | ExecBadArguments => COULD_NOT_RUN,
        _ => REJECTED,
    }
}

impl From<Diagnostics> for Failure {
    fn from(errors: Diagnostics) -> Failure {
        Failure::Diagnostics(errors)
    }
}

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Failure {
        Failure::Diagnostics(error.into())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Failure {
        match error.kind() {
            std::io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
            _ => Failure::CouldNotRun(error.to_string()),
        }
    }
}

//! WASI preview 1 for a program that has arguments, three streams and nothing else.

use crate::library;
use crate::state::define;
use esper_ir::{Block, CompareOp, Diagnostic, Signature, Symbol, Type, Unit};

const MODULE: &str = "wasi_snapshot_preview1";

const SUCCESS: i64 = 0;
const BADF: i64 = 8;
const NOSYS: i64 = 52;
const NOTSOCK: i64 = 57;
const SPIPE: i64 = 70;

#[derive(Clone, Copy)]
enum Answer {
    /// `wasi.esp` defines it.
    Written,
    Always(i64),
    /// This for a first argument that is a standard stream, and `BADF` for any other.
    OnStream(i64),
}

pub struct Function {
    name: &'static str,
    /// `i` for an `i32`, and `I` for an `i64`.
    params: &'static str,
    answer: Answer,
}

macro_rules! functions {
    ($($name:ident $params:literal $answer:expr,)*) => {{
        use Answer::*;
        &[$(Function { name: stringify!($name), params: $params, answer: $answer },)*]
    }};
}

const FUNCTIONS: &[Function] = functions! {
    args_get "ii" Written,
    args_sizes_get "ii" Written,
    environ_get "ii" Always(SUCCESS),
    environ_sizes_get "ii" Written,
    clock_res_get "ii" Always(NOSYS),
    clock_time_get "iIi" Always(NOSYS),
    fd_advise "iIIi" OnStream(SPIPE),
    fd_allocate "iII" OnStream(SPIPE),
    fd_close "i" OnStream(SUCCESS),
    fd_datasync "i" OnStream(NOSYS),
    fd_fdstat_get "ii" Written,
    fd_fdstat_set_flags "ii" OnStream(NOSYS),
    fd_fdstat_set_rights "iII" OnStream(NOSYS),
    fd_filestat_get "ii" OnStream(NOSYS),
    fd_filestat_set_size "iI" OnStream(NOSYS),
    fd_filestat_set_times "iIIi" OnStream(NOSYS),
    fd_pread "iiiIi" OnStream(SPIPE),
    fd_prestat_dir_name "iii" Always(BADF),
    fd_prestat_get "ii" Always(BADF),
    fd_pwrite "iiiIi" OnStream(SPIPE),
    fd_read "iiii" Written,
    fd_readdir "iiiIi" Always(BADF),
    fd_renumber "ii" OnStream(NOSYS),
    fd_seek "iIii" OnStream(SPIPE),
    fd_sync "i" OnStream(NOSYS),
    fd_tell "ii" OnStream(SPIPE),
    fd_write "iiii" Written,
    path_create_directory "iii" Always(BADF),
    path_filestat_get "iiiii" Always(BADF),
    path_filestat_set_times "iiiiIIi" Always(BADF),
    path_link "iiiiiii" Always(BADF),
    path_open "iiiiiIIii" Always(BADF),
    path_readlink "iiiiii" Always(BADF),
    path_remove_directory "iii" Always(BADF),
    path_rename "iiiiii" Always(BADF),
    path_symlink "iiiii" Always(BADF),
    path_unlink_file "iii" Always(BADF),
    poll_oneoff "iiii" Always(NOSYS),
    proc_exit "i" Written,
    proc_raise "i" Always(NOSYS),
    random_get "ii" Always(NOSYS),
    sched_yield "" Always(SUCCESS),
    sock_accept "iii" OnStream(NOTSOCK),
    sock_recv "iiiiii" OnStream(NOTSOCK),
    sock_send "iiiii" OnStream(NOTSOCK),
    sock_shutdown "ii" OnStream(NOTSOCK),
};

pub fn find(module: &str, name: &str) -> Option<&'static Function> {
    FUNCTIONS.iter().find(|function| module == MODULE && function.name == name)
}

/// The error number that the WASI function `name` gives for this first argument, unless it is one
/// of those that do something.
pub fn fixed_wasi_answer(name: &str, first: u32) -> Option<i32> {
    Some(match find(MODULE, name)?.answer {
        Answer::Written => return None,
        Answer::OnStream(_) if first > 2 => BADF,
        Answer::Always(errno) | Answer::OnStream(errno) => errno,
    } as i32)
}

impl Function {
    pub fn signature(&self) -> Signature {
        let params = self.params.chars().map(|c| if c == 'I' { Type::I64 } else { Type::I32 });
        let results = (self.name != "proc_exit").then_some(Type::I32).into_iter();
        Signature { params: params.collect(), results: results.collect(), is_variadic: false }
    }

    pub fn provide(&self, unit: &mut Unit) -> Result<Symbol, Diagnostic> {
        let name = format!("wasi.{}", self.name);
        let errno = match (self.answer, unit.decls.find(&name)) {
            (Answer::Always(errno) | Answer::OnStream(errno), None) => errno,
            _ => return library::function(&mut unit.decls, &name, self.signature()),
        };
        define(unit, &name, self.signature(), |b, _| {
            let mut result = b.int(Type::I32, errno);
            if let Answer::OnStream(_) = self.answer {
                let (fd, last) = (b.params(Block::ENTRY)[0], b.int(Type::I32, 2));
                let (is_stream, bad) =
                    (b.compare(CompareOp::LeU, fd, last), b.int(Type::I32, BADF));
                result = b.select(is_stream, result, bad);
            }
            b.ret(&[result]);
        })
    }
}

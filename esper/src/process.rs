//! What a program in the VM has of a process: standard input, standard error and `$esp_exit`.

use crate::run::misdeclared;
use crate::{Runner, Scalar};
use esper_ir::abi;
use esper_vm::Interrupt;
use std::cell::Cell;
use std::io::{ErrorKind, Read, Write};
use std::rc::Rc;

/// A read may be short, so the buffer need not be as large as the program's.
const LONGEST_READ: usize = 64 << 10;

/// Tells a run that `$esp_exit` stopped from one that went wrong.
#[derive(Clone, Default)]
pub struct Process {
    status: Rc<Cell<Option<i32>>>,
}

impl Process {
    /// Binds `$esp_read` to `input`, and `$esp_write_error` to `errors`. `$esp_exit` ends a run
    /// with `exec.stopped`, and leaves its argument for [`take_status`](Self::take_status).
    pub fn attach<'a>(
        runner: &mut Runner<'a>,
        mut input: impl Read + 'a,
        mut errors: impl Write + 'a,
    ) -> Process {
        let mut buffer = Vec::new();
        runner.bind(abi::READ, move |host, args, results| {
            let (&[Scalar::Ptr(address), Scalar::I64(capacity)], [result]) = (args, results) else {
                return Err(misdeclared(abi::READ).into());
            };
            buffer.resize((capacity as usize).min(LONGEST_READ), 0);
            let mut attempts = std::iter::repeat_with(|| input.read(&mut buffer));
            let read =
                attempts.find(|read| !matches!(read, Err(e) if e.kind() == ErrorKind::Interrupted));
            let count = read.and_then(Result::ok);
            *result = Scalar::I64(count.map_or(-1, |count| count as i64));
            host.write(address, &buffer[..count.unwrap_or(0)])
        });
        runner.bind(abi::WRITE_ERROR, move |host, args, _| {
            let &[Scalar::Ptr(address), Scalar::I64(length)] = args else {
                return Err(misdeclared(abi::WRITE_ERROR).into());
            };
            // A compiled program goes on too when it cannot write there.
            let _ = errors.write_all(host.read(address, length as u64)?);
            Ok(())
        });
        let process = Process::default();
        let status = process.status.clone();
        runner.bind(abi::EXIT, move |_, args, _| {
            let &[Scalar::I32(code)] = args else { return Err(misdeclared(abi::EXIT).into()) };
            status.set(Some(code));
            Err(Interrupt::stop(format!("the program exited with status {code}")))
        });
        process
    }

    /// What the program gave to `$esp_exit`, if it has called that since this was last asked.
    pub fn take_status(&self) -> Option<i32> {
        self.status.take()
    }
}

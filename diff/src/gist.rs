//! What a failing compiler said, without the details that vary from unit to unit.

/// A line with one of these names the cause. The earlier ones are the more exact.
const SIGNS: [&str; 6] = [
    "panic: ",
    "Assertion ",
    "LLVM ERROR: ",
    "UNREACHABLE executed",
    "internal compiler error: ",
    "error: ",
];

/// What a driver says when the compiler behind it has died, whatever the cause.
const BYSTANDERS: [&str; 3] = ["command failed", "unable to execute command", "ld returned"];

/// The cause that `message` names, if it names one.
pub fn cause(message: &str) -> Option<String> {
    let lines = message.lines().filter(|line| !BYSTANDERS.iter().any(|sign| line.contains(sign)));
    let signed = SIGNS.iter().find_map(|sign| lines.clone().find_map(|line| line.split_once(sign)));
    let cause = match signed {
        // The quoted condition is the same every time.
        Some((before, rest)) if message.contains("Assertion ") => {
            format!("{} {rest}", before.split(' ').find_map(source_file).unwrap_or_default())
        }
        // gcc names its pass on a line of its own.
        Some((_, rest)) => match lines.clone().find(|line| line.starts_with("during ")) {
            Some(pass) => format!("{} {pass}", without_details(rest)),
            None => without_details(rest),
        },
        None => {
            let (_, pass) = lines.rev().find_map(|line| line.split_once("Running pass "))?;
            format!("in pass {}", pass.split(['\'', '"']).nth(1)?)
        }
    };
    Some(cause.trim().to_owned()).filter(|cause| !cause.is_empty())
}

/// `line` without quoted names, paths and numbers. Of `file.cc:12` the file stays.
pub fn without_details(line: &str) -> String {
    let unquoted = line.split(['\'', '`', '"', '‘', '’']).step_by(2).collect::<String>();
    let stable = |word| match source_file(word) {
        None => Some(word).filter(|word: &&str| {
            !word.contains(|c: char| c.is_ascii_digit() || "/$%@".contains(c))
        }),
        file => file,
    };
    unquoted.split_whitespace().filter_map(stable).take(12).collect::<Vec<_>>().join(" ")
}

/// The name in `folder/name.cc:12`.
fn source_file(word: &str) -> Option<&str> {
    let (path, line) = word.split_once(':')?;
    let name = path.rsplit('/').next()?;
    (name.contains('.') && line.starts_with(|c: char| c.is_ascii_digit())).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::cause;

    #[test]
    fn a_cause_tells_bugs_apart_but_not_units() {
        let died = "clang: error: clang frontend command failed with exit code 139";
        let expected = [
            ("cc: exit status: 1\nunit.c:3:9: error: 'v12' undeclared", Some("undeclared")),
            (
                "unit.c:9:1: internal compiler error: in extract_insn, at recog.cc:2791",
                Some("in extract_insn, at recog.cc"),
            ),
            (
                "clang: /src/APInt.h:12: void f(): Assertion `N < 64' failed.",
                Some("APInt.h `N < 64' failed."),
            ),
            (
                "panic: index 7 is out of range at esper/opt/src/dce.rs:4:2",
                Some("index is out of range at dce.rs"),
            ),
            (
                "1. Running pass 'Manager' on module 'a'\n2. Running pass 'SROA' on function '@f'",
                Some("in pass SROA"),
            ),
            ("1. unit.c:4:2: current parser token 'x'", None),
            (
                "during RTL pass: combine\nu.c:1:1: internal compiler error: Aborted",
                Some("Aborted during RTL pass: combine"),
            ),
            ("cc: killed by SIGSEGV", None),
        ];
        for (message, expected) in expected {
            assert_eq!(cause(&format!("{message}\n{died}")).as_deref(), expected, "{message}");
        }
    }
}

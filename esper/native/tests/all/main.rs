mod convention;
mod disassembly;
mod frames;
mod generated;
mod linking;
mod machine;
mod sizes;

mod generated;
mod machine;

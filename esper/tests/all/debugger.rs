use crate::shop::Shop;

#[test]
fn gdb_breaks_on_a_front_ends_line_and_shows_the_backtrace() {
    for shop in Shop::each_target(&[]) {
        let (gdb, start) = match shop.is_host() {
            true => ("gdb", "-ex run"),
            false => ("gdb-multiarch", "-ex 'target remote gdb.socket' -ex continue"),
        };
        if !shop.has(gdb) {
            continue;
        }
        let emulator = match shop.is_host() {
            true => "",
            false => {
                "rm -f gdb.socket; timeout 60 $RUN -g gdb.socket ./p &
                      while [ ! -S gdb.socket ] && kill -0 $!; do sleep 0.02; done"
            }
        };
        for level in ["-O0", "-O2"] {
            shop.make(&format!("esper compile --target $T {level} -g shout.esp -o p"));
            let commands = format!("-ex 'break shout.src:2' {start} -ex backtrace -ex kill");
            let script = format!("{emulator}\n{gdb} -batch -nx {commands} ./p");
            let frames = ["#0  shout () at ./shout.src:2", "in main () at ./shout.src:6"];
            shop.expect_parts(&script, &["2\t  print n;", frames[0], frames[1]]);
        }
    }
}

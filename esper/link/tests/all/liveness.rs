//! Only what is reachable is linked, and only that must resolve.

use crate::shop::{Shop, assert_refused, defines};
use esper_ir::Code;
use esper_link::Options;

#[test]
fn only_live_references_must_resolve() {
    let shop = Shop::host();
    let source = "int gone(void); int dead() { return gone(); }
        __attribute__((section(\"custom\"))) int (*unused)(void) = gone;";
    let (library, idle) = (shop.c(source), shop.c("int main() { return 5; }"));
    let linked = shop.link(&[&library, &idle], &[]).unwrap();
    assert!(defines(&linked, "main") && !defines(&linked, "dead") && !defines(&linked, "unused"));

    let caller = shop.c("int dead(void); int main() { return dead(); }");
    let result = shop.link(&[&library, &caller], &[]);
    assert_refused(
        result,
        Code::LinkUndefined,
        &["'gone' is not defined; wanted by 'dead' in 1.o"],
    );
}

#[test]
fn start_and_stop_symbols_keep_their_sections() {
    for shop in Shop::targets() {
        let entry = "__attribute__((used, section(\"list\"))) static";
        let main = shop.c(&format!(
            "{entry} int a = 1; {entry} int b = 2;
            extern int __start_list[], __stop_list[];
            int main() {{ int sum = 0;
                for (int *p = __start_list; p < __stop_list; p++) sum += 10 + *p;
                return sum; }}"
        ));
        let constant = shop.c(&format!("{entry} const int c = 4;"));
        assert_eq!(shop.status(&[&constant, &main], &[]), 37);
    }
}

#[test]
fn why_live_gives_the_chain_to_a_root() {
    let shop = Shop::host();
    let first = shop
        .c("int leaf(void); int (*table[])(void) = {leaf}; int dead() { return leaf(); }
        int main() { return table[0](); }");
    let second = shop.c("int leaf() { return 0; } __attribute__((retain, used)) int pinned;");
    let explain = |names: &[&str]| {
        let why_live = names.iter().map(|&name| name.to_owned()).collect();
        shop.link_with(&[&first, &second], &Options { why_live, ..shop.options(&[]) })
    };
    let expected = [
        "'leaf' in 2.o is live\n  kept by 'table' in 1.o\n  kept by 'main' in 1.o\n  \
         kept by '_start' in start.o\n  which is the entry point",
        "'dead' in 1.o is not linked: nothing live refers to it",
        "'pinned' in 2.o is live\n  which is always kept",
    ];
    assert_eq!(explain(&["leaf", "dead", "pinned"]).unwrap().why_live, expected);
    let nearest = "unknown symbol 'laef'; did you mean 'leaf'?";
    assert_refused(explain(&["laef"]), Code::LinkUndefined, &[nearest]);
}

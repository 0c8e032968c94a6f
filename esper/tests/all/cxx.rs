use crate::shop::Shop;

const EXPECTED: &str = "\
a C++ exception is caught
~thrower
~error
code -1, in flight 0
a C++ exception is resumed
~thrower
-1
0
caught intact, in flight 0
~error
a throw runs destructors
~between
code 5, in flight 0
a throw is resumed through C++
5
50
~between
code 5, in flight 0
pthread_exit runs a pad
-1
0
nothing handles a C++ exception
~thrower
-1
0
terminate has it: intact
[9]";

fn check(shop: &Shop) {
    shop.make(
        "$CXX -O1 -std=c++17 -c interop.cc -o cxx.o; esper runtime --target $T -o rt.a
         $CXX cxx.o unit.o rt.a -o theirs
         esper link cxx.o unit.o -l stdc++ -o ours",
    );
    shop.expect("$RUN ./theirs", EXPECTED);
    shop.expect("$RUN ./ours", EXPECTED);
}

#[test]
fn native_code_and_cxx_unwind_through_each_other() {
    for shop in Shop::each_target(&["$CXX"]) {
        shop.make("esper compile --target $T -O2 --emit=obj interop.esp -o unit.o");
        check(&shop);
    }
}

#[test]
fn llvm_code_and_cxx_unwind_through_each_other() {
    for shop in Shop::each_target(&["$CXX", "$LLC"]) {
        shop.make(
            "esper compile --target $T --emit=llvm interop.esp -o unit.ll
             $LLC -O2 -relocation-model=pic -filetype=obj unit.ll -o unit.o",
        );
        check(&shop);
    }
}

#[test]
fn mingw_s_cxx_and_our_code_unwind_through_each_other() {
    let Some(shop) = Shop::for_windows().filter(|shop| shop.has("$CXX") && shop.has("$LLC")) else {
        return;
    };
    shop.make(
        "$CXX -O1 -std=c++17 -c interop.cc -o cxx.o; esper runtime --target $T -o rt.a
         esper compile --target $T -O2 --emit=obj interop.esp -o native.o
         esper compile --target $T --emit=llvm interop.esp | $LLC -O2 -filetype=obj -o llvm.o
         for dll in libstdc++-6 libgcc_s_seh-1; do ln -s $($CXX -print-file-name=$dll.dll) .; done",
    );
    let expected = EXPECTED.replace("pthread_exit runs a pad\n-1\n0\n", "");
    for inputs in ["native.o", "llvm.o", "native.o -static"] {
        shop.expect(&format!("$CXX -s cxx.o {inputs} rt.a -o p.exe && $RUN p.exe"), &expected);
    }
}

#[test]
fn a_program_of_our_own_that_throws_needs_no_cxx_library() {
    let shop = Shop::new();
    shop.make("esper compile \"$PACKAGE/../corpus/unwinding/uncaught.esp\" -o p");
    shop.expect("readelf -d p | grep -o 'lib[a-z_+]*\\.so' | sort", "libc.so\nlibgcc_s.so\n[0]");
}

//! What only PE has.

use super::draft::{Draft, ENTRY, Place, Scope, Shelf, flags::*};
use super::image::{Image, outside};
use super::write::{Member, archive, put, store};
use super::{Bench, File, build, file, objects, refuses, same};
use anyhow::{Context, Result, ensure};
use esper::ir::Code;
use esper::link::Kind;
use object::read::pe::PeFile64;
use object::{LittleEndian as LE, SymbolKind, pe};

/// An export of a DLL.
#[derive(Clone, Copy, Debug)]
struct Offer {
    name: &'static str,
    is_code: bool,
    ordinal: Option<u16>,
}

impl Offer {
    /// A variable is listed only by its pointer.
    fn member(self, bytes: Vec<u8>) -> Member {
        let names = [Some(format!("__imp_{}", self.name)), self.is_code.then(|| self.name.into())];
        ("import.o".into(), bytes, names.into_iter().flatten().collect())
    }

    fn short(self, dll: &str) -> Member {
        let (names, mut out) = (format!("{}\0{dll}\0", self.name), Vec::new());
        let kind = u64::from(!self.is_code) | self.ordinal.map_or(4, |_| 0);
        put(&mut out, &[(6, 0xffff_0000), (6, 0x8664), (4, names.len() as u64)]);
        put(&mut out, &[(2, self.ordinal.unwrap_or(0).into()), (2, kind)]);
        self.member([&out, names.as_bytes()].concat())
    }

    fn long(self, mut draft: Draft, head: &str) -> Member {
        let slot = self.ordinal.map_or(0, |it| 1 << 63 | u64::from(it));
        draft.section((".text", 0, PE_CODE), 4, &[0x90; 8][..8 * usize::from(self.is_code)]);
        draft.section((".idata$7", 0, PE_WRITE), 4, &[0; 4]);
        draft.add_in(
            (".idata$5", 0, PE_WRITE),
            &format!("__imp_{}", self.name),
            &slot.to_le_bytes(),
        );
        draft.section((".idata$6", 0, PE_WRITE), 2, format!("\x07\x01{}\0", self.name).as_bytes());
        draft.named(head);
        self.member(draft.bytes())
    }
}

impl Bench<'_> {
    /// The DLL itself, or an import library in either form.
    fn offering(&mut self, dll: &str, offers: &mut [Offer]) -> Result<File> {
        let (empty, head) = (Draft::new(self.target), format!("head_{}", offers[0].name));
        let members: Vec<Member> = match self.rng.u8(..3) {
            0 => offers.iter().map(|it| it.short(dll)).collect(),
            1 => {
                let [mut first, mut last] = [empty.clone(), empty.clone()];
                first.add_in((".idata$2", 0, PE_WRITE), &head, &[0; 20]);
                first.named(&format!("{head}_name"));
                last.add_in(
                    (".idata$7", 0, PE_WRITE),
                    &format!("{head}_name"),
                    format!("{dll}\0\0").as_bytes(),
                );
                let members = offers.iter().map(|it| it.long(empty.clone(), &head));
                members.chain([first.member("head.o"), last.member("tail.o")]).collect()
            }
            _ => {
                let mut draft = empty;
                for it in offers {
                    draft.add(
                        if it.is_code { Shelf::Code } else { Shelf::Data },
                        it.name,
                        &[0x90; 16],
                    );
                    it.ordinal = None;
                }
                return self.library(&format!("folder/{dll}"), &draft);
            }
        };
        Ok(file("lib.a", archive(&members)))
    }
}

/// Each is used by name, through `__imp_`, through `.refptr`, or in several ways.
pub fn imports(bench: &mut Bench) -> Result<()> {
    let mut offers =
        [("f", 1), ("even", 2), ("odd", 300), ("g", 4), ("h", 5)].map(|(name, number)| Offer {
            name,
            is_code: bench.rng.bool(),
            ordinal: bench.one_in(3).then_some(number),
        });
    let dlls = ["one.dll", bench.pick(&["other.dll", "ONE.DLL"])];
    let (first, second) = offers.split_at_mut(3);
    let libraries = [bench.offering(dlls[0], first)?, bench.offering(dlls[1], second)?];
    let (mut draft, mut uses) = (Draft::program(bench.target), Vec::new());
    draft.add(Shelf::Data, "own", &[1; 8]);
    let own = Offer { name: "own", is_code: false, ordinal: None };
    for (offer, prefix) in
        offers.iter().chain([&own]).flat_map(|it| ["", "__imp_", ".refptr."].map(|way| (it, way)))
    {
        if !bench.one_in(3) || prefix.is_empty() && !offer.is_code {
            continue;
        }
        let name = format!("{prefix}{}", offer.name);
        if prefix == ".refptr." {
            let pointer =
                draft.add_in((".rdata$p", 0, PE_READ), &name, &[0; 16][..bench.pick(&[8, 16])]);
            let symbol = draft.named(offer.name);
            draft.refer(pointer, 0, 1, symbol, 0);
        }
        uses.push((name, prefix, offer));
    }
    draft.use_all(&uses.iter().map(|it| &*it.0).collect::<Vec<_>>());
    let image = build(&[&objects(&[&draft])[..], &libraries].concat(), &bench.executable())?;
    for (index, (name, prefix, offer)) in uses.iter().enumerate() {
        let import = offer.ordinal.map_or(offer.name.to_owned(), |number| format!("#{number}"));
        let pointer = if prefix.is_empty() {
            image.root(index)?
        } else {
            image.read(image.root(index)?, 8)?
        };
        if *prefix == "__imp_" {
            same("the kind of a pointer's symbol", image.symbol(name)?.kind, SymbolKind::Data)?;
        }
        if offer.name == "own" {
            same("a pointer to a definition", pointer, image.address("own")?)?;
            continue;
        }
        let is_thunk = offer.is_code && *prefix != "__imp_";
        let found = if is_thunk { image.behind_stub(pointer) } else { Some(pointer) };
        same("an import's address", (name, found), (name, Some(outside(&import))))?;
        let dll = dlls[usize::from(["g", "h"].contains(&offer.name))].to_lowercase();
        same(
            "an import's DLL",
            image.imports.get(&import).map(|it| it.0.to_lowercase()),
            Some(dll),
        )?;
    }
    let mut named: Vec<_> = image.libraries.iter().map(|it| it.to_lowercase()).collect();
    named.dedup();
    same("the number of DLLs", image.libraries.len(), named.len())?;

    // Only a section with one plain pointer can give way to the loader's slot.
    let mut draft = bench.user_of(&[".refptr.data"]);
    let (size, at, addend) = bench.pick(&[(24, 0, 0), (16, 8, 0), (8, 0, 4)]);
    let name = bench.pick(&[".refptr.data", ".refptr.data", "other"]);
    draft.symbols[2].name = name.into();
    let (size, at, addend) = if name == "other" { (8, 0, 0) } else { (size, at, addend) };
    let (pointer, data) =
        (draft.add_in((".rdata$p", 0, PE_READ), name, &[0; 24][..size]), draft.named("data"));
    draft.refer(pointer, at, 1, data, addend);
    let library = bench.offering("data.dll", &mut [Offer { name: "data", ..own }])?;
    let words = ["IMAGE_REL_AMD64_ADDR64 against 'data'", "cannot reach data in a DLL"];
    refuses(
        &[file("0.o", draft.bytes()), library],
        &bench.executable(),
        Code::LinkUnsupported,
        &words,
    )?;
    odd_libraries(bench)
}

/// A DLL that passes a function on to another, and some for other machines.
fn odd_libraries(bench: &mut Bench) -> Result<()> {
    let (user, options) = (file("0.o", bench.user_of(&["f"]).bytes()), bench.executable());
    let (name, bytes) = bench.library("other.f", &bench.functions(&["f"]))?;
    let patched = |at: usize, width, value| {
        let mut bytes = bytes.clone();
        store(&mut bytes, at as u64, width, value);
        [user.clone(), (name.clone(), bytes)]
    };
    let dll = PeFile64::parse(&*bytes)?;
    let (header, table) = (dll.dos_header().nt_headers_offset() as usize, dll.export_table()?);
    let table = table.context("a DLL has no exports")?;
    let slot = table.addresses().as_ptr().addr() - bytes.as_ptr().addr();
    let image = build(&patched(slot, 4, table.directory().name.get(LE).into()), &options)?;
    same("a function that is passed on", image.behind_stub(image.root(0)?), Some(outside("f")))?;
    refuses(&patched(header + 4, 2, 0xaa64), &options, Code::LinkWrongTarget, &["machine 0xaa64"])?;
    refuses(&patched(header + 24, 2, 0x10b), &options, Code::LinkWrongTarget, &["machine 0x14c"])
        .map(drop)
}

pub fn exports(bench: &mut Bench) -> Result<()> {
    let names = [
        "f",
        "with space",
        "hidden",
        "weak",
        ".dotted",
        "__imp_own",
        "__real@1",
        "__xmm@1",
        "DllMainly",
    ];
    let (mut draft, mut options) = (bench.functions(&names), bench.any_kind());
    draft.symbols[3].scope = Scope::Weak;
    draft.symbol("number", Scope::Global, Place::Absolute(7));
    let private = draft.add(Shelf::Code, "private", &[0x90; 16]);
    draft.symbols[private].scope = Scope::Local;
    draft.keep(private);
    draft.keep(4);
    let (text, listed): (_, &[_]) = bench.pick(&[
        ("\u{feff} -exclude-symbols:hidden,weak /DEFAULTLIB:\"a b\"\0-junk", &[][..]),
        (
            "/EXPORT:f\t-export:\"with space\",data -export:taken,DATA -aligncomm:x,16",
            &["f", "taken", "with space"],
        ),
    ]);
    draft.section((".drectve", 0, PE_READ), 1, text.as_bytes());
    options.soname = bench.rng.bool().then(|| "own.dll".into());
    let mut files = objects(&[&draft, &Draft::program(bench.target)]);
    files.push(file("lib.a", archive(&[bench.functions(&["taken"]).member("m.o")])));
    let (image, is_library) = (build(&files, &options)?, options.kind == Kind::SharedLibrary);

    let mut expected =
        if listed.is_empty() && is_library { vec!["f", "with space"] } else { listed.to_vec() };
    expected.splice(..0, is_library.then_some(ENTRY));
    same(
        "the list of exports",
        image.exports.keys().map(String::as_str).collect(),
        expected.clone(),
    )?;
    for (name, address) in &image.exports {
        let symbol = image.symbol(name)?;
        same(
            "an export",
            (address + image.slide, symbol.kind, symbol.is_local),
            (symbol.address, SymbolKind::Text, false),
        )?;
    }
    if !expected.is_empty() {
        let table = PeFile64::parse(&*image.file)?.export_table()?.context("it has no exports")?;
        let name = super::image::text(table.name_from_pointer(table.directory().name.get(LE))?);
        let usual = if is_library { "a.dll" } else { "a.exe" };
        same("its own name", &*name, options.soname.as_deref().unwrap_or(usual))?;
    }
    ensure!(!image.symbols.contains_key(".dotted"), "a label has a symbol");
    same(
        "whether a private symbol is one",
        image.symbols.get("private").map(|it| it.is_local),
        expected.contains(&"f").then_some(true),
    )
}

/// Two objects have a COMDAT, and a section that goes with it. Then aliases.
pub fn comdats(bench: &mut Bench) -> Result<()> {
    let (selection, options) = (bench.rng.usize(1..5), bench.executable());
    let markers = [(); 2].map(|()| [(); 2].map(|()| bench.marker(16)));
    let mut drafts = [bench.user_of(&["shared"]), Draft::new(bench.target)];
    for (draft, [own, follower]) in drafts.iter_mut().zip(&markers) {
        let shared = draft.add_in((".data$s", 0, PE_WRITE | PE_COMDAT), "shared", own);
        let (leader, follower) = (
            draft.place(shared).0,
            draft.section((".rdata$s", 0, PE_READ | PE_COMDAT), 8, follower),
        );
        draft.sections[leader].info = selection;
        (draft.sections[follower].info, draft.sections[follower].leader) = (5, Some(leader));
    }
    let files = objects(&[&drafts[0], &drafts[1]]);
    if selection == 1 {
        refuses(&files, &options, Code::LinkDuplicate, &["'shared'"])?;
    } else {
        let image = build(&files, &options)?;
        let found = markers.map(|markers| markers.map(|marker| image.contains(&marker)));
        same("what stays of two COMDATs", found, [[true; 2], [false; 2]])?;
    }

    let mut draft = Draft::program(bench.target);
    let default = draft.named("default");
    draft.symbol("alias", Scope::Weak, Place::Alias(default));
    draft.symbol("zero", Scope::Global, Place::Absolute(0));
    draft.symbol("seven", Scope::Weak, Place::Absolute(7));
    draft.use_all(&["alias", "zero", "seven"]);
    let names = &["default", "alias"][..bench.rng.usize(1..3)];
    let image = build(&objects(&[&draft, &bench.functions(names)]), &options)?;
    same(
        "an alias",
        [image.root(0)?, image.root(1)?, image.root(2)?],
        [image.address(names[names.len() - 1])?, 0, 7],
    )
}

/// The entry point, the lists that start-up code walks, and what the headers say.
pub fn start_up(bench: &mut Bench) -> Result<()> {
    let mut options = bench.any_kind();
    let stack = bench.rng.u64(..1 << 40);
    options.stack_size = bench.pick(&[None, Some(100), Some(stack)]);
    let provided =
        ["__ImageBase", "__RUNTIME_PSEUDO_RELOC_LIST__", "__chkstk", "_fltused", "__main"];
    let lists = ["__CTOR_LIST__", "__DTOR_LIST__", "__xc_a"];
    let has_lists = bench.rng.bool();
    let mut draft = bench.user_of(&[&provided[..], if has_lists { &lists } else { &[] }].concat());
    let mut parts =
        vec![(".ctors", 1), (".ctors.10", 2), (".ctors.20", 3), (".dtors", 4), (".dtors.10", 5)];
    parts.extend([(".CRT$XCU", 7), (".CRT$XCZ", 8)]);
    bench.rng.shuffle(&mut parts);
    for (name, value) in parts.into_iter().filter(|_| has_lists) {
        draft.section((name, 0, PE_WRITE), 8, &u64::to_le_bytes(value));
    }
    let first = draft.add_in((".CRT$XCA", 0, PE_WRITE), "__xc_a", &u64::to_le_bytes(6));
    draft.section_of(first).align = 8;
    let own: Vec<_> = ["DllMainCRTStartup", "DllMain", "_tls_used"]
        .into_iter()
        .filter(|_| bench.rng.bool())
        .collect();
    own.iter().for_each(|name| _ = draft.add(Shelf::Code, name, &[0x90; 48]));
    draft
        .symbols
        .iter_mut()
        .filter(|it| it.name == "_tls_used")
        .for_each(|it| it.visibility = super::draft::HIDDEN);
    let image = build(&objects(&[&draft]), &options)?;

    same("the start of the image", [image.root(0)?, image.root(1)?], [image.base; 2])?;
    let expected: [&[u64]; 3] = [&[u64::MAX, 1, 2, 3, 0], &[u64::MAX, 4, 5, 0], &[6, 7, 8]];
    for (index, expected) in (provided.len()..).zip(expected).filter(|_| has_lists) {
        let words =
            (image.root(index)?..).step_by(8).take(expected.len()).map(|at| image.read(at, 8));
        same("a list of functions", &*words.collect::<Result<Vec<_>>>()?, expected)?;
    }
    let entry = match options.kind {
        Kind::Executable => Some(&ENTRY),
        Kind::SharedLibrary => own.iter().find(|name| name.starts_with("Dll")),
    };
    same(
        "the entry point",
        image.entry,
        entry.map_or(Ok(image.base), |name| image.address(name))?,
    )?;
    headers(&image, &options, own.contains(&"_tls_used"))
}

fn headers(image: &Image, options: &esper::link::Options, has_threads: bool) -> Result<()> {
    let file = PeFile64::parse(&*image.file)?;
    let (header, optional) = (&file.nt_headers().file_header, &file.nt_headers().optional_header);
    let stack = options.stack_size.unwrap_or(8 << 20).max(4096);
    let sizes =
        [optional.size_of_stack_reserve, optional.size_of_heap_reserve].map(|it| it.get(LE));
    same("the size of the stack or the heap", sizes, [stack, 1 << 20])?;
    let is_library = options.kind == Kind::SharedLibrary;
    let is_aware = optional
        .dll_characteristics
        .get(LE)
        .contains(pe::IMAGE_DLLCHARACTERISTICS_TERMINAL_SERVER_AWARE);
    ensure!(
        header.characteristics.get(LE).contains(pe::IMAGE_FILE_DLL) == is_library
            && is_aware != is_library,
        "it is marked both as a program and as a library"
    );
    same(
        "its base",
        optional.image_base.get(LE),
        if is_library { 0x1_8000_0000 } else { 0x1_4000_0000 },
    )?;
    let threads = file.data_directory(pe::IMAGE_DIRECTORY_ENTRY_TLS).map(|it| it.address_range());
    let expected = has_threads.then(|| image.address("_tls_used")).transpose()?;
    same(
        "the directory of thread-locals",
        threads,
        expected.map(|it| ((it - image.base) as u32, 40)),
    )
}

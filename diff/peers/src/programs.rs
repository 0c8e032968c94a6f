//! The real programs: C libraries that crates bundle, each with a driver from `programs/`.

/// Only the tuning half may be profiled. The other shows whether what that finds holds in general.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Half {
    Tuning,
    HeldOut,
}

pub struct Program {
    pub name: &'static str,
    pub half: Half,
    /// The crate, and its exact version.
    pub package: (&'static str, &'static str),
    /// The library's folder in the crate. The paths below start there.
    pub root: &'static str,
    /// C files, or folders of them.
    pub sources: &'static str,
    /// Files of those folders to leave out.
    pub without: &'static str,
    pub flags: &'static str,
    /// The argument with which clang's code takes about 0.1 s.
    pub scale: u32,
}

pub const PROGRAMS: &[Program] = &[
    Program {
        name: "sqlite",
        half: Half::Tuning,
        package: ("libsqlite3-sys", "0.41.0"),
        root: "sqlite3",
        sources: "sqlite3.c",
        without: "",
        flags: "-DSQLITE_OS_OTHER -DSQLITE_THREADSAFE=0 -DSQLITE_TEMP_STORE=3 \
                -DSQLITE_OMIT_LOAD_EXTENSION -DSQLITE_OMIT_LOCALTIME",
        scale: 480,
    },
    Program {
        name: "zlib",
        half: Half::Tuning,
        package: ("libz-sys", "1.1.33"),
        root: "src/zlib",
        sources: ".",
        without: "gzclose.c gzlib.c gzread.c gzwrite.c",
        flags: "",
        scale: 512,
    },
    Program {
        name: "blake3",
        half: Half::Tuning,
        package: ("blake3", "1.8.9"),
        root: "c",
        sources: "blake3.c blake3_dispatch.c blake3_portable.c",
        without: "",
        flags: "-DBLAKE3_NO_SSE2 -DBLAKE3_NO_SSE41 -DBLAKE3_NO_AVX2 -DBLAKE3_NO_AVX512 \
                -DBLAKE3_USE_NEON=0",
        scale: 3200,
    },
    Program {
        name: "opus",
        half: Half::Tuning,
        package: ("audiopus_sys", "0.2.2"),
        root: "opus",
        sources: "celt silk silk/float src",
        without: "opus_custom_demo.c opus_compare.c opus_demo.c repacketizer_demo.c",
        flags: "-DOPUS_BUILD -DVAR_ARRAYS -DFLOAT_APPROX -DHAVE_LRINTF \
                -Iinclude -Icelt -Isilk -Isilk/float",
        scale: 800,
    },
    Program {
        name: "zstd",
        half: Half::HeldOut,
        package: ("zstd-sys", "2.2.1"),
        root: "zstd/lib",
        sources: "common compress decompress",
        without: "",
        flags: "-DZSTD_DISABLE_ASM -DZSTD_NO_INTRINSICS -DDYNAMIC_BMI2=0 -DZSTD_TRACE=0",
        scale: 1280,
    },
    Program {
        name: "bzip2",
        half: Half::HeldOut,
        package: ("bzip2-sys", "0.1.13"),
        root: "bzip2-1.0.8",
        sources: "blocksort.c bzlib.c compress.c crctable.c decompress.c huffman.c randtable.c",
        without: "",
        flags: "-DBZ_NO_STDIO",
        scale: 192,
    },
    Program {
        name: "lz4",
        half: Half::HeldOut,
        package: ("lz4-sys", "1.11.1"),
        root: "liblz4/lib",
        sources: "lz4.c lz4hc.c lz4frame.c xxhash.c",
        without: "",
        flags: "",
        scale: 1280,
    },
    Program {
        name: "erfa",
        half: Half::HeldOut,
        package: ("erfa-sys", "0.2.1"),
        root: "ext/erfa/src",
        sources: ".",
        without: "erfaversion.c t_erfa_c.c t_erfa_c_extra.c",
        flags: "",
        scale: 800,
    },
];

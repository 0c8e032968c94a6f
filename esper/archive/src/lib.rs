//! The binary archive format of esper units, which `docs/archive.md` defines.

mod body;
mod decls;
mod stream;

use esper_ir::{Code, Diagnostics, Unit, limits, verify};
use stream::{Corrupt, Read, Reader, Writer};

/// Its first byte cannot start UTF-8 text.
const MAGIC: &[u8; 4] = b"\x89esp";

/// The format that [`serialize`] writes, and the newest that [`deserialize`] reads.
pub const VERSION: u32 = 1;

/// The magic, the version, the checksum of what follows the header, and its length.
const HEADER_SIZE: usize = 20;

/// Whether `bytes` is meant as an archive, however damaged, and not as text.
pub fn is_archive(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().zip(MAGIC).all(|(byte, magic)| byte == magic)
}

/// All of a verified unit but its sink. Values are numbered afresh, so those that passes have
/// removed leave no trace.
pub fn serialize(unit: &Unit) -> Vec<u8> {
    let mut writer = Writer::default();
    decls::write(&mut writer, unit);
    let payload = writer.finish();
    let checksum = crc32fast::hash(&payload).to_le_bytes();
    let length = (payload.len() as u64).to_le_bytes();
    [&MAGIC[..], &VERSION.to_le_bytes(), &checksum, &length, &payload].concat()
}

/// Loads and verifies a unit. Time and memory are in proportion to the length of `bytes`.
pub fn deserialize(bytes: &[u8]) -> Result<Unit, Diagnostics> {
    if !is_archive(bytes) {
        return Err(Code::ArchiveCorrupt.says("this is not an esper archive").into());
    }
    limits::check_file_size(bytes.len(), "this archive")?;
    if let Some(version) = field(bytes, 4).map(u32::from_le_bytes).filter(|&it| it > VERSION) {
        let message = format!("this archive has version {version}, but this esper reads {VERSION}");
        return Err(Code::ArchiveVersion.says(message).into());
    }
    let corrupt = |why: &dyn std::fmt::Display| {
        Code::ArchiveCorrupt.says(format!("this archive is corrupt: {why}"))
    };
    let unit = read(bytes).map_err(|Corrupt(why)| corrupt(&why))?;
    verify(&unit).map_err(|errors| match &errors[0] {
        error if error.code == Code::BuildLimit => error.code.says(&error.message),
        error => corrupt(&format!("{}: {}", error.code, error.message)),
    })?;
    Ok(unit)
}

fn field<const SIZE: usize>(bytes: &[u8], at: usize) -> Option<[u8; SIZE]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn read(bytes: &[u8]) -> Read<Unit> {
    let (Some(checksum), Some(length)) = (field(bytes, 8), field(bytes, 12)) else {
        return Err(stream::TRUNCATED);
    };
    let payload = &bytes[HEADER_SIZE..];
    match (payload.len() as u64).cmp(&u64::from_le_bytes(length)) {
        std::cmp::Ordering::Less => return Err(stream::TRUNCATED),
        std::cmp::Ordering::Greater => return Err(stream::TOO_LONG),
        std::cmp::Ordering::Equal => {}
    }
    if field(bytes, 4) != Some(VERSION.to_le_bytes()) {
        return Err(Corrupt(&"it has no version"));
    }
    if crc32fast::hash(payload) != u32::from_le_bytes(checksum) {
        return Err(Corrupt(&"its checksum does not match"));
    }
    let mut reader = Reader::new(payload)?;
    let unit = decls::read(&mut reader)?;
    reader.finish().map(|()| unit)
}

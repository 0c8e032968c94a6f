//! The ad hoc code signature, without which arm64 runs nothing: a hash of each page of the file.

use super::output::Linker;
use object::macho;
use object::write::macho::{CodeDirectory, CodeSignatureEncoder as Encoder};
use sha2::{Digest, Sha256};

const PAGE: usize = 4096;
const HASH_SIZE: usize = 32;
pub const ALIGN: usize = 16;
const VERSION: macho::CsVersion = macho::CS_SUPPORTSEXECSEG;
/// After the list that has it as its one entry.
const DIRECTORY: u32 = 24;

impl Linker<'_, '_> {
    fn identifier(&self) -> &str {
        let name = self.options.soname.as_deref().and_then(|name| name.rsplit('/').next());
        name.filter(|name| !name.is_empty()).unwrap_or("a.out")
    }

    fn hashes_at(&self) -> usize {
        let name = DIRECTORY + Encoder.code_directory_size(VERSION);
        (name as usize + self.identifier().len() + 1).next_multiple_of(ALIGN)
    }

    pub fn signature_size(&self, signed: usize) -> usize {
        self.hashes_at() + signed.div_ceil(PAGE) * HASH_SIZE
    }

    /// Appends the signature. The UUID comes from the same hashes, so the file is read only once.
    pub fn sign(&self, file: &mut Vec<u8>, uuid_at: usize) {
        let mut hashes: Vec<[u8; HASH_SIZE]> =
            file.chunks(PAGE).map(|page| Sha256::digest(page).into()).collect();
        let uuid = &mut file[uuid_at..][..16];
        uuid.copy_from_slice(&Sha256::digest(hashes.as_flattened())[..16]);
        // The version and the variant of a UUID that comes from a hash.
        (uuid[6], uuid[8]) = (uuid[6] & 0x0f | 0x30, uuid[8] & 0x3f | 0x80);
        for page in [uuid_at / PAGE, (uuid_at + 15) / PAGE] {
            hashes[page] = Sha256::digest(&file[page * PAGE..][..PAGE]).into();
        }

        let (signed, size) = (file.len(), self.signature_size(file.len()) as u32);
        Encoder.signature_super_blob(file, size, 1);
        Encoder.blob_index(file, macho::CSSLOT_CODEDIRECTORY, DIRECTORY);
        file.resize(signed + DIRECTORY as usize, 0);
        let directory = CodeDirectory {
            length: size - DIRECTORY,
            version: VERSION,
            flags: macho::CS_ADHOC | macho::CS_LINKER_SIGNED,
            hash_offset: self.hashes_at() as u32 - DIRECTORY,
            ident_offset: Encoder.code_directory_size(VERSION),
            n_code_slots: hashes.len() as u32,
            code_limit: signed as u64,
            hash_size: HASH_SIZE as u8,
            hash_type: macho::CS_HASHTYPE_SHA256,
            page_size: PAGE.ilog2() as u8,
            exec_seg_limit: self.layout.segments[0].file_size,
            exec_seg_flags: if self.plan.is_executable {
                macho::CS_EXECSEG_MAIN_BINARY
            } else {
                Default::default()
            },
            ..CodeDirectory::default()
        };
        Encoder.code_directory(file, &directory);
        file.extend(self.identifier().as_bytes());
        file.resize(signed + self.hashes_at(), 0);
        file.extend(hashes.as_flattened());
    }
}

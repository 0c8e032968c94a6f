//! Machine code as text, from disassemblers that share nothing with esper's encoders.

use esper::ir::Arch;
use iced_x86::{Decoder, DecoderOptions};
use object::{Object, ObjectSection, SectionKind};
use yaxpeax_arch::{Decoder as _, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

/// The code sections of an object file.
pub fn disassemble(object: &[u8], arch: Arch) -> Option<String> {
    let file = object::File::parse(object).ok()?;
    let mut lines = Vec::new();
    for section in
        file.sections().filter(|section| section.kind() == SectionKind::Text && section.size() > 0)
    {
        lines.push(format!("{}:", section.name().ok()?));
        let code = section.data().ok()?;
        if arch == Arch::X86_64 {
            let decoder = Decoder::new(64, code, DecoderOptions::NONE);
            lines.extend(decoder.into_iter().map(|inst| format!("{:6x}  {inst}", inst.ip())));
        } else {
            lines.extend(code.chunks(4).enumerate().map(|(index, word)| {
                let inst = InstDecoder::default().decode(&mut U8Reader::new(word));
                format!(
                    "{:6x}  {}",
                    4 * index,
                    inst.map_or(format!("{word:02x?}"), |inst| inst.to_string())
                )
            }));
        }
    }
    Some(lines.join("\n") + "\n")
}

//! Diagnostics as the programs show them, with their source lines.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use esper_ir::{Diagnostic, text};
use std::path::Path;

/// A diagnostic in a longer line shows only its place.
const LONGEST_LINE: usize = 1 << 16;

/// The files that places refer to, in the order of the unit's source table.
#[derive(Default)]
pub struct Sources(Vec<Source>);

struct Source {
    name: String,
    /// Not yet read, for a front end's file.
    bytes: Option<Vec<u8>>,
}

impl Sources {
    /// Without `bytes`, the file is read if a diagnostic points into it.
    pub fn add(&mut self, name: &str, bytes: Option<Vec<u8>>) {
        self.0.push(Source { name: name.to_owned(), bytes });
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Source {
    fn line(&mut self, number: usize) -> Option<String> {
        let path = Path::new(&self.name);
        // A unit can name anything, such as a pipe that would never end.
        let read = || path.is_file().then(|| text::read_path(path).ok()).flatten();
        let bytes = self.bytes.get_or_insert_with(|| read().unwrap_or_default());
        let line =
            text::line_ranges(bytes).nth(number - 1).filter(|it| it.len() <= LONGEST_LINE)?;
        Some(String::from_utf8_lossy(&bytes[line]).trim_end().to_owned())
    }
}

#[derive(Clone, Copy)]
pub enum Style {
    Plain,
    /// With a terminal's escape codes.
    Coloured,
}

impl Style {
    fn render(self, group: Group) -> String {
        let renderer = match self {
            Style::Plain => Renderer::plain(),
            Style::Coloured => Renderer::styled(),
        };
        renderer.render(&[group])
    }
}

pub fn diagnostic(diagnostic: &Diagnostic, sources: &mut Sources, style: Style) -> String {
    let title = Level::ERROR.primary_title(&diagnostic.message).id(diagnostic.code.name());
    let (group, loc) = (Group::with_title(title), diagnostic.loc);
    let Some(source) = sources.0.get_mut(loc.source as usize).filter(|_| loc.is_known()) else {
        return style.render(group);
    };
    let (number, column) = (loc.line as usize, loc.column.max(1) as usize);
    let Some(line) = source.line(number) else {
        return style
            .render(group.element(Origin::path(&source.name).line(number).char_column(column)));
    };
    let start = line.floor_char_boundary(column - 1);
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "_.$%-#".contains(c);
    let length = line[start..].find(|c| !is_in_word(c)).unwrap_or(line.len() - start);
    let word = AnnotationKind::Primary.span(start..start + length);
    let snippet = Snippet::source(&line).path(&source.name).line_start(number).annotation(word);
    style.render(group.element(snippet))
}

/// An error that has no code.
pub fn message(message: &str, style: Style) -> String {
    style.render(Group::with_title(Level::ERROR.primary_title(message)))
}

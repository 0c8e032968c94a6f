//! Prints a verified unit so that parsing it gives the same program.

use super::print_body::BodyPrinter;
use super::{Literal, hex};
use crate::{Decls, Init, Linkage, Signature, Type, TypeDef, TypeRef, Types, Unit};
use std::fmt::{Display, Formatter, Result, Write, from_fn};

impl Display for Unit {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let decls = &self.decls;
        f.write_str("esper 1\n")?;
        let sources = decls.sources.iter().filter(|source| !source.is_ir_text);
        paragraph(f, sources.enumerate(), |f, (number, source)| {
            write!(f, "source {number} {}", quoted(&source.name))
        })?;
        let named = decls.types.iter().filter_map(|(ty, def)| Some((decls.types.name(ty)?, def)));
        paragraph(f, named, |f, (name, def)| {
            write!(f, "type {name} = ")?;
            write_type_def(f, &decls.types, def)
        })?;
        paragraph(f, decls.globals(), |f, (symbol, global)| {
            let decl = &decls[symbol];
            let constness = if global.is_const { "const " } else { "" };
            let ty = TypeText(&decls.types, global.ty);
            write!(f, "global {}{constness}${}: {ty}", keyword(decl.linkage), decl.name())?;
            if decl.linkage != Linkage::Extern {
                f.write_str(" = ")?;
                write_init(f, decls, global.ty, &global.init)?;
            }
            Ok(())
        })?;
        let functions = decls.symbols().iter().filter(|(_, decl)| decl.is_function());
        let bodiless = functions.filter(|&(symbol, _)| self.body(symbol).is_none());
        paragraph(f, bodiless, |f, (symbol, decl)| {
            write!(f, "func {}${}{}", keyword(decl.linkage), decl.name(), decls.signature(symbol))
        })?;
        let mut printer = BodyPrinter::new(decls);
        self.functions().try_for_each(|(symbol, function)| printer.print(f, symbol, function))
    }
}

/// One item a line, after a blank line if there are any.
fn paragraph<T>(
    f: &mut Formatter,
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Formatter, T) -> Result,
) -> Result {
    for (index, item) in items.enumerate() {
        f.write_str(if index == 0 { "\n" } else { "" })?;
        write(f, item)?;
        f.write_char('\n')?;
    }
    Ok(())
}

fn separated<T: Display>(items: impl IntoIterator<Item = T> + Clone) -> impl Display {
    from_fn(move |f| {
        let mut items = items.clone().into_iter().enumerate();
        items
            .try_for_each(|(index, item)| write!(f, "{}{item}", if index == 0 { "" } else { ", " }))
    })
}

pub(super) fn keyword(linkage: Linkage) -> &'static str {
    match linkage {
        Linkage::Export => "",
        Linkage::Private => "private ",
        Linkage::Weak => "weak ",
        Linkage::Extern => "extern ",
    }
}

fn quoted(text: &str) -> impl Display {
    from_fn(move |f| {
        f.write_char('"')?;
        for c in text.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                _ if c.is_control() => write!(f, "{}", c.escape_unicode())?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    })
}

impl Display for Signature {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let params = self.params.iter().map(|ty| ty.name());
        let params = separated(params.chain(self.is_variadic.then_some("...")));
        write!(f, "({params}){}", arrow_to(&self.results))
    }
}

pub(super) fn arrow_to(results: &[Type]) -> impl Display {
    from_fn(move |f| match results {
        [] => Ok(()),
        [result] => write!(f, " -> {result}"),
        _ => write!(f, " -> ({})", separated(results)),
    })
}

/// A memory type as text: its name if it has one.
pub(super) struct TypeText<'a>(pub &'a Types, pub TypeRef);

impl Display for TypeText<'_> {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self.0.name(self.1) {
            Some(name) => f.write_str(name),
            None => write_type_def(f, self.0, &self.0[self.1]),
        }
    }
}

fn write_type_def(f: &mut Formatter, types: &Types, def: &TypeDef) -> Result {
    match def {
        TypeDef::Scalar(ty) => ty.fmt(f),
        TypeDef::Struct(fields) => {
            write!(f, "{{ {} }}", separated(fields.iter().map(|&field| TypeText(types, field))))
        }
        TypeDef::Array(element, length) => write!(f, "[{length} x {}]", TypeText(types, *element)),
    }
}

fn write_init(f: &mut Formatter, decls: &Decls, ty: TypeRef, init: &Init) -> Result {
    let def = &decls.types[ty];
    match (init, def) {
        (&Init::Scalar(bits), &TypeDef::Scalar(ty)) => Literal(ty, bits).fmt(f),
        (Init::Zero | Init::Scalar(_), _) => f.write_str("zero"),
        (&Init::Address(symbol, 0), _) => write!(f, "${}", decls[symbol].name()),
        (&Init::Address(symbol, offset), _) => write!(f, "${} + {offset}", decls[symbol].name()),
        (Init::Bytes(bytes), _) => write!(f, "x\"{}\"", hex(bytes)),
        (Init::List(items), _) => {
            let parts = def.parts().iter().cycle().zip(items);
            let items = parts.map(|(&ty, item)| from_fn(move |f| write_init(f, decls, ty, item)));
            match def {
                TypeDef::Array(..) => write!(f, "[{}]", separated(items)),
                _ => write!(f, "{{ {} }}", separated(items)),
            }
        }
    }
}

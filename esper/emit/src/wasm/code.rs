//! A function's bytes and locals, and WebAssembly's instructions by the IR's names for them.
//!
//! An `i8` or `i16` is an `i32` that is always sign-extended, as the C convention wants it.

use esper_ir::{BinaryOp, CompareOp, Type};
use wasm_encoder::Instruction::{self, *};
use wasm_encoder::{BlockType, Encode, Function, Ieee32, Ieee64, MemArg, MemArgTarget, ValType};

/// A WebAssembly value type.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    I32,
    I64,
    F32,
    F64,
}

impl Kind {
    pub fn of(ty: Type) -> Kind {
        match ty {
            Type::I64 => Kind::I64,
            Type::F32 => Kind::F32,
            Type::F64 => Kind::F64,
            _ => Kind::I32,
        }
    }

    pub fn value_type(self) -> ValType {
        [ValType::I32, ValType::I64, ValType::F32, ValType::F64][self as usize]
    }
}

pub fn is_narrow(ty: Type) -> bool {
    matches!(ty, Type::I8 | Type::I16)
}

/// The 32-bit or the 64-bit form, as `ty` needs.
pub fn sized<T>(ty: Type, [short, long]: [T; 2]) -> T {
    if matches!(ty, Type::I64 | Type::F64) { long } else { short }
}

pub struct Code {
    bytes: Vec<u8>,
    params: u32,
    locals: Vec<Kind>,
    scratch: [[Option<u32>; 3]; 2],
    /// How many scopes are open.
    pub depth: u32,
}

impl Code {
    pub fn new(params: usize) -> Code {
        let scratch = Default::default();
        Code { bytes: Vec::new(), params: params as u32, locals: Vec::new(), scratch, depth: 0 }
    }

    pub fn finish(&self) -> Function {
        let locals = self.locals.iter().map(|kind| kind.value_type());
        let mut function = Function::new_with_locals_types(locals);
        function.raw(self.bytes.iter().copied()).instruction(&End);
        function
    }

    /// The locals, with the parameters.
    pub fn local_count(&self) -> u32 {
        self.params + self.locals.len() as u32
    }

    pub fn add_local(&mut self, kind: Kind) -> u32 {
        self.locals.push(kind);
        self.local_count() - 1
    }

    /// An integer local that is free between the moment when all operands of an operation are on
    /// the stack and the moment when its result is.
    pub fn scratch(&mut self, ty: Type, number: usize) -> u32 {
        let kind = Kind::of(ty);
        let local = self.scratch[kind as usize][number].unwrap_or_else(|| self.add_local(kind));
        *self.scratch[kind as usize][number].insert(local)
    }

    pub fn put(&mut self, instruction: Instruction) -> &mut Code {
        match instruction {
            Block(_) | Loop(_) | If(_) | TryTable(..) => self.depth += 1,
            End => self.depth -= 1,
            _ => {}
        }
        instruction.encode(&mut self.bytes);
        self
    }

    pub fn get(&mut self, local: u32) -> &mut Code {
        self.put(LocalGet(local))
    }

    pub fn set(&mut self, local: u32) -> &mut Code {
        self.put(LocalSet(local))
    }

    pub fn trap_if(&mut self) -> &mut Code {
        self.put(If(BlockType::Empty)).put(Unreachable).put(End)
    }

    /// A value of type `ty`.
    pub fn constant(&mut self, ty: Type, bits: u64) -> &mut Code {
        match ty {
            Type::F32 => self.put(F32Const(Ieee32::new(bits as u32))),
            Type::F64 => self.put(F64Const(Ieee64::new(bits))),
            _ => self.raw(ty, ty.signed(bits) as u64),
        }
    }

    /// An integer as wide as the local that holds a `ty`.
    pub fn raw(&mut self, ty: Type, bits: u64) -> &mut Code {
        self.put(sized(ty, [I32Const(bits as i32), I64Const(bits as i64)]))
    }

    /// Restores the upper bits of a narrow integer.
    pub fn sign_extend(&mut self, ty: Type) -> &mut Code {
        match ty {
            Type::I8 => self.put(I32Extend8S),
            Type::I16 => self.put(I32Extend16S),
            _ => self,
        }
    }

    pub fn zero_extend(&mut self, ty: Type) -> &mut Code {
        if is_narrow(ty) { self.with(ty, BinaryOp::And, ty.mask()) } else { self }
    }

    /// [`binary`](Self::binary) with a constant on the right.
    pub fn with(&mut self, ty: Type, op: BinaryOp, bits: u64) -> &mut Code {
        self.raw(ty, bits).binary(ty, op)
    }

    /// The bare instruction, at the width of the local that holds a `ty`.
    pub fn binary(&mut self, ty: Type, op: BinaryOp) -> &mut Code {
        use BinaryOp::*;
        let forms = match op {
            Add => [I32Add, I64Add],
            Sub => [I32Sub, I64Sub],
            Mul => [I32Mul, I64Mul],
            And => [I32And, I64And],
            Or => [I32Or, I64Or],
            Xor => [I32Xor, I64Xor],
            DivS => [I32DivS, I64DivS],
            DivU => [I32DivU, I64DivU],
            RemS => [I32RemS, I64RemS],
            RemU => [I32RemU, I64RemU],
            Shl => [I32Shl, I64Shl],
            ShrS => [I32ShrS, I64ShrS],
            ShrU => [I32ShrU, I64ShrU],
            Rotl => [I32Rotl, I64Rotl],
            Rotr => [I32Rotr, I64Rotr],
            Fadd => [F32Add, F64Add],
            Fsub => [F32Sub, F64Sub],
            Fmul => [F32Mul, F64Mul],
            Fdiv => [F32Div, F64Div],
            Fmin => [F32Min, F64Min],
            Fmax => [F32Max, F64Max],
            Fcopysign => [F32Copysign, F64Copysign],
            MulhS | MulhU => unreachable!("WebAssembly has no such instruction"),
        };
        self.put(sized(ty, forms))
    }

    /// Sign extension keeps the unsigned order too, so this is right for narrow integers.
    pub fn compare(&mut self, ty: Type, op: CompareOp) -> &mut Code {
        use CompareOp::*;
        let forms = match op {
            Eq => [I32Eq, I64Eq],
            Ne => [I32Ne, I64Ne],
            LtS => [I32LtS, I64LtS],
            LtU => [I32LtU, I64LtU],
            LeS => [I32LeS, I64LeS],
            LeU => [I32LeU, I64LeU],
            GtS => [I32GtS, I64GtS],
            GtU => [I32GtU, I64GtU],
            GeS => [I32GeS, I64GeS],
            GeU => [I32GeU, I64GeU],
            Feq => [F32Eq, F64Eq],
            Fne => [F32Ne, F64Ne],
            Flt => [F32Lt, F64Lt],
            Fle => [F32Le, F64Le],
            Fgt => [F32Gt, F64Gt],
            Fge => [F32Ge, F64Ge],
        };
        self.put(sized(ty, forms))
    }

    pub fn is_zero(&mut self, ty: Type) -> &mut Code {
        self.put(sized(ty, [I32Eqz, I64Eqz]))
    }

    pub fn load(&mut self, ty: Type, offset: u64) -> &mut Code {
        let load =
            [I32Load8S, I32Load16S, I32Load, I64Load, F32Load, F64Load, I32Load][ty as usize];
        self.put(load(unaligned(offset)))
    }

    pub fn store(&mut self, ty: Type, offset: u64) -> &mut Code {
        let store =
            [I32Store8, I32Store16, I32Store, I64Store, F32Store, F64Store, I32Store][ty as usize];
        self.put(store(unaligned(offset)))
    }
}

fn unaligned(offset: u64) -> MemArg {
    MemArg { offset, align: 0, target: MemArgTarget::Memory(0), ordering: None }
}

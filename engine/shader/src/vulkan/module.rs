//! The sections of a SPIR-V module, and the types and constants declared in them.

use fieldnote_ir::{Const, Ty};
use rustc_hash::FxHashMap;
use spirv::{
    AddressingModel, Capability, ExecutionMode, ExecutionModel, GlslStd450Op as Std, MemoryModel, Op as Code,
    StorageClass,
};

pub(super) type Id = u32;

/// What the device takes, beyond what the lowering knows.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    /// Arguments that take more lie in a buffer, whose address is the only push constant.
    pub push_bytes: usize,
    /// Whether the device can be told to respect NaN, infinity and the sign of zero, in `f32` and in `f64`.
    pub keeps_specials: [bool; 2],
}

pub(super) fn push(section: &mut Vec<u32>, code: Code, operands: &[u32]) {
    section.push((operands.len() as u32 + 1) << 16 | code as u32);
    section.extend(operands);
}

fn text(name: &str) -> Vec<u32> {
    let mut bytes = name.as_bytes().to_vec();
    bytes.resize(name.len() / 4 * 4 + 4, 0);
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// The id of the imported `GLSL.std.450` instructions.
const STANDARD: Id = 1;

#[derive(Default)]
pub(super) struct Module {
    ids: u32,
    capabilities: Vec<Capability>,
    interface: Vec<Id>,
    pub decorations: Vec<u32>,
    declarations: Vec<u32>,
    pub code: Vec<u32>,
    declared: FxHashMap<(Code, Vec<u32>), Id>,
}

impl Module {
    pub fn id(&mut self) -> Id {
        self.ids += 1;
        STANDARD + self.ids
    }

    pub fn require(&mut self, capability: Capability) {
        if !self.capabilities.contains(&capability) {
            self.capabilities.push(capability);
        }
    }

    /// A type or a constant, declared once. The id of a constant follows its type.
    pub fn declare(&mut self, code: Code, operands: &[u32]) -> Id {
        if let Some(&id) = self.declared.get(&(code, operands.to_vec())) {
            return id;
        }
        let (id, mut words) = (self.id(), operands.to_vec());
        words.insert(matches!(code, Code::Constant | Code::ConstantTrue | Code::ConstantFalse).into(), id);
        push(&mut self.declarations, code, &words);
        self.declared.insert((code, operands.to_vec()), id);
        id
    }

    pub fn ty(&mut self, ty: Ty) -> Id {
        let needs: &[Capability] = match ty {
            Ty::I8 | Ty::U8 => &[Capability::Int8, Capability::StorageBuffer8BitAccess],
            Ty::I16 | Ty::U16 => &[Capability::Int16, Capability::StorageBuffer16BitAccess],
            Ty::F64 => &[Capability::Float64],
            _ => &[],
        };
        needs.iter().for_each(|&capability| self.require(capability));
        match ty {
            Ty::U1 => self.declare(Code::TypeBool, &[]),
            Ty::F32 | Ty::F64 => self.declare(Code::TypeFloat, &[ty.bits()]),
            _ => self.declare(Code::TypeInt, &[ty.bits(), 0]),
        }
    }

    pub fn pointer(&mut self, class: StorageClass, to: Id) -> Id {
        self.declare(Code::TypePointer, &[class as u32, to])
    }

    pub fn constant(&mut self, constant: Const) -> Id {
        let (ty, bits) = (self.ty(constant.ty()), constant.bits());
        match constant.ty().bits() {
            1 => self.declare(if bits == 1 { Code::ConstantTrue } else { Code::ConstantFalse }, &[ty]),
            64 => self.declare(Code::Constant, &[ty, bits as u32, (bits >> 32) as u32]),
            _ => self.declare(Code::Constant, &[ty, bits as u32]),
        }
    }

    pub fn word(&mut self, word: u32) -> Id {
        self.constant(Const::from_bits(Ty::U32, word.into()))
    }

    pub fn variable(&mut self, class: StorageClass, ty: Id) -> Id {
        let (pointer, id) = (self.pointer(class, ty), self.id());
        let is_global = class != StorageClass::Function;
        self.interface.extend(is_global.then_some(id));
        push(
            if is_global { &mut self.declarations } else { &mut self.code },
            Code::Variable,
            &[pointer, id, class as u32],
        );
        id
    }

    pub fn statement(&mut self, code: Code, operands: &[u32]) {
        push(&mut self.code, code, operands);
    }

    pub fn typed(&mut self, code: Code, ty: Id, operands: &[u32]) -> Id {
        let id = self.id();
        self.statement(code, &[&[ty, id], operands].concat());
        id
    }

    pub fn op(&mut self, code: Code, ty: Ty, operands: &[u32]) -> Id {
        let ty = self.ty(ty);
        self.typed(code, ty, operands)
    }

    pub fn standard(&mut self, function: Std, ty: Ty, operands: &[Id]) -> Id {
        self.op(Code::ExtInst, ty, &[&[STANDARD, function as u32], operands].concat())
    }

    pub fn assemble(mut self, main: Id, group_size: u32, dialect: Dialect) -> Vec<u32> {
        let mut modes = Vec::new();
        push(&mut modes, Code::ExecutionMode, &[main, ExecutionMode::LocalSize as u32, group_size, 1, 1]);
        for (bits, keeps) in [32, 64].into_iter().zip(dialect.keeps_specials) {
            if keeps && self.declared.contains_key(&(Code::TypeFloat, vec![bits])) {
                self.require(Capability::SignedZeroInfNanPreserve);
                push(&mut modes, Code::ExecutionMode, &[main, ExecutionMode::SignedZeroInfNanPreserve as u32, bits]);
            }
        }
        let mut words = vec![spirv::MAGIC_NUMBER, 0x1_05_00, 0, self.id(), 0];
        for capability in [Capability::Shader, Capability::Int64, Capability::PhysicalStorageBufferAddresses]
            .iter()
            .chain(&self.capabilities)
        {
            push(&mut words, Code::Capability, &[*capability as u32]);
        }
        if [Capability::AtomicFloat32AddEXT, Capability::AtomicFloat64AddEXT]
            .iter()
            .any(|it| self.capabilities.contains(it))
        {
            push(&mut words, Code::Extension, &text("SPV_EXT_shader_atomic_float_add"));
        }
        push(&mut words, Code::ExtInstImport, &[vec![STANDARD], text("GLSL.std.450")].concat());
        push(
            &mut words,
            Code::MemoryModel,
            &[AddressingModel::PhysicalStorageBuffer64 as u32, MemoryModel::GLSL450 as u32],
        );
        push(
            &mut words,
            Code::EntryPoint,
            &[vec![ExecutionModel::GLCompute as u32, main], text("main"), self.interface].concat(),
        );
        [words, modes, self.decorations, self.declarations, self.code].concat()
    }
}

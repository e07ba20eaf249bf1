//! How a tree of nodes lies in arrays.
//!
//! Each pointer node has a pool of equal blocks, one for each of its active cells, and a table from its cells to their
//! slots in the pool. All else, down to the next pointer node, is dense within the block. A pool is stored as parts:
//! one array of `[slot, component, cell]` for each field, mask and table in its blocks. Slot 0 is never written, so an
//! inactive cell leads to a block of zeros. What lies above every pointer node is pool 0, which has that one slot.

use fieldnote_ir::Ty;
use fieldnote_runtime::Layout;
use pyo3::PyResult;

pub const AXES: usize = 12;
/// The most cells along one axis, and the most scalars of one field in one block.
pub const MAX_EXTENT: u64 = (1 << 31) - (1 << 24);

/// A number of cells along each axis. An axis that is not in use has one.
pub type Extents = [u64; AXES];

/// The part that holds each pool's counters, and their positions.
pub const STATE: usize = 0;
/// The slots from 1 to this are taken.
pub const COUNT: usize = 0;
pub const CAPACITY: usize = 1;
/// How many slots were taken by threads that would not wait for another.
pub const SPARES: usize = 2;
/// The greatest count since memory was last given back.
pub const PEAK: usize = 3;
pub const COUNTERS: usize = 4;

/// The components of a pool's ledger: three for the collector, then the block's cell in its pointer node.
pub const ALIVE: usize = 0;
pub const HOLE: usize = 1;
pub const MOVER: usize = 2;
pub const ORIGIN: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Dense,
    Pointer {
        table: usize,
    },
    Bitmasked {
        mask: usize,
    },
    /// The items of lists. The parent is a pointer level of chunks, and its parent has one cell for each list.
    Dynamic {
        lengths: usize,
        axis: usize,
        limit: u64,
    },
}

#[derive(Clone)]
pub struct Level {
    pub parent: usize,
    pub kind: Kind,
    /// Counted from the root.
    pub extents: Extents,
    /// Where the contents of the cells lie.
    pub pool: usize,
}

#[derive(Clone)]
pub struct Pool {
    /// The pointer level, with its extents.
    pub level: usize,
    pub extents: Extents,
    pub ledger: usize,
}

#[derive(Clone)]
pub struct Part {
    pub pool: usize,
    /// The level that has one cell for each of this part's.
    pub level: usize,
    pub ty: Ty,
    pub components: u64,
    /// For a packed part, how many bits of a word each cell takes.
    pub cell_bits: Option<u32>,
}

#[derive(Clone)]
pub struct Shape {
    pub levels: Vec<Level>,
    pub pools: Vec<Pool>,
    pub parts: Vec<Part>,
}

pub fn ratio(fine: &Extents, coarse: &Extents) -> Extents {
    std::array::from_fn(|axis| fine[axis] / coarse[axis])
}

pub fn volume(extents: &Extents) -> u64 {
    extents.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent))
}

impl Pool {
    /// The axes on which blocks differ, each with its component in the ledger.
    pub fn axes(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..AXES).filter(|&axis| self.extents[axis] > 1).zip(ORIGIN..)
    }
}

impl Shape {
    /// Level 0 stands for all dense nodes above the first sparse one.
    pub fn new(extents: Extents) -> Shape {
        Shape {
            levels: vec![Level { parent: 0, kind: Kind::Dense, extents, pool: 0 }],
            pools: vec![Pool { level: 0, extents: [1; AXES], ledger: STATE }],
            parts: vec![Part { pool: 0, level: 0, ty: Ty::I32, components: 1, cell_bits: None }],
        }
    }

    pub fn add_dense(&mut self, parent: usize, extents: Extents) -> usize {
        self.levels.push(Level { parent, kind: Kind::Dense, extents, pool: self.levels[parent].pool });
        self.levels.len() - 1
    }

    pub fn add_part(&mut self, level: usize, ty: Ty, components: u64, cell_bits: Option<u32>) -> PyResult<usize> {
        let part = Part { pool: self.levels[level].pool, level, ty, components, cell_bits };
        let cells = volume(&self.cells(&part));
        if cells.saturating_mul(components) > MAX_EXTENT {
            fail!(
                TaichiRuntimeError,
                "a block of {cells} cells is too large: with no pointer node between them, nodes may hold \
                 {MAX_EXTENT} scalars of a field at most"
            );
        }
        self.parts.push(part);
        Ok(self.parts.len() - 1)
    }

    pub fn add_bitmasked(&mut self, parent: usize, extents: Extents) -> PyResult<usize> {
        let level = self.add_dense(parent, extents);
        // A byte for each cell is set without an atomic, and read as a vector.
        self.levels[level].kind = Kind::Bitmasked { mask: self.add_part(level, Ty::U8, 1, None)? };
        Ok(level)
    }

    pub fn add_pointer(&mut self, parent: usize, extents: Extents) -> PyResult<usize> {
        let level = self.add_dense(parent, extents);
        self.levels[level].kind = Kind::Pointer { table: self.add_part(level, Ty::U32, 1, None)? };
        let pool = Pool { level, extents, ledger: self.parts.len() };
        let components = (ORIGIN + pool.axes().count()) as u64;
        self.levels[level].pool = self.pools.len();
        self.pools.push(pool);
        self.add_part(level, Ty::I32, components, None)?;
        Ok(level)
    }

    pub fn add_dynamic(&mut self, lists: usize, axis: usize, limit: u64, chunk: u64) -> PyResult<usize> {
        let (lengths, mut extents) = (self.add_part(lists, Ty::I32, 1, None)?, self.levels[lists].extents);
        extents[axis] = limit.div_ceil(chunk);
        let chunks = self.add_pointer(lists, extents)?;
        extents[axis] *= chunk;
        let level = self.add_dense(chunks, extents);
        self.levels[level].kind = Kind::Dynamic { lengths, axis, limit };
        Ok(level)
    }

    /// A level, then those above it.
    pub fn path(&self, level: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(level), |&level| (level > 0).then(|| self.levels[level].parent))
    }

    pub fn descends(&self, level: usize, from: usize) -> bool {
        self.path(level).any(|above| above == from)
    }

    /// The level that decides whether this one's cells are active: the nearest sparse one, or else level 0.
    pub fn guard(&self, level: usize) -> usize {
        self.path(level).find(|&above| self.levels[above].kind != Kind::Dense).unwrap_or(0)
    }

    /// For a dynamic level, the one with a cell for each list.
    pub fn lists(&self, level: usize) -> usize {
        self.levels[self.levels[level].parent].parent
    }

    /// The cells of a level that lie in one block of its pool.
    pub fn block(&self, level: usize) -> Extents {
        ratio(&self.levels[level].extents, &self.pools[self.levels[level].pool].extents)
    }

    pub fn cells(&self, part: &Part) -> Extents {
        ratio(&self.levels[part.level].extents, &self.pools[part.pool].extents)
    }

    /// The extent of a part's last axis.
    pub fn words(&self, part: &Part) -> u64 {
        volume(&self.cells(part)).div_ceil(part.cell_bits.map_or(1, |bits| (part.ty.bits() / bits).into()))
    }

    pub fn layout(&self, part: usize, capacity: u64) -> Layout {
        let (words, Part { ty, components, .. }) = match part {
            STATE => return Layout::contiguous(Ty::I32, &[1, self.pools.len() as u64, COUNTERS as u64]),
            _ => (self.words(&self.parts[part]), &self.parts[part]),
        };
        Layout::contiguous(*ty, &[capacity + 1, *components, words])
    }

    /// What one slot of a part takes.
    pub fn bytes(&self, part: usize) -> u64 {
        self.layout(part, 0).span().end as u64
    }

    pub fn parts_of(&self, pool: usize) -> impl Iterator<Item = usize> {
        (0..self.parts.len()).filter(move |&part| self.parts[part].pool == pool)
    }

    /// The parts that hold what is in a pool's cells.
    pub fn contents(&self, pool: usize) -> impl Iterator<Item = usize> {
        self.parts_of(pool).filter(move |&part| part != self.pools[pool].ledger)
    }

    pub fn block_bytes(&self, pool: usize) -> u64 {
        self.parts_of(pool).map(|part| self.bytes(part)).sum()
    }

    /// How many slots may go to waste in races. See [`super::walk`].
    pub fn spares(&self, pool: usize) -> u64 {
        ((1 << 20) / self.block_bytes(pool)).clamp(8, 256)
    }
}

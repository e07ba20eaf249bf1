//! Debug mode's warnings about integer overflow.

use fieldnote_ir::{BinOp, Value};

use super::Emitter;
use crate::sites::Note;

impl Emitter {
    /// Prints a warning at run time if `result`, which is `x op y`, has wrapped.
    pub(super) fn warn_of_overflow(&mut self, op: BinOp, x: Value, y: Value, result: Value) {
        // The package's own routines wrap on purpose.
        if self.sites.calls[self.sites.sites[self.builder.site].call].source.is_library {
            return;
        }
        let b = &mut self.builder;
        let ty = b.ty(x);
        let zero = b.int(ty, 0);
        let (name, wrapped) = match op {
            BinOp::Add | BinOp::Sub => {
                let moved_back = if op == BinOp::Add { b.lt(result, x) } else { b.lt(x, result) };
                let negative = b.lt(y, zero);
                (if op == BinOp::Add { "Addition" } else { "Subtraction" }, b.ne(moved_back, negative))
            }
            BinOp::Mul => {
                let (nonzero, one) = (b.ne(y, zero), b.int(ty, 1));
                let divisor = b.select(nonzero, y, one);
                let quotient = b.div(result, divisor);
                let differs = b.ne(quotient, x);
                ("Multiplication", b.and(nonzero, differs))
            }
            BinOp::Shl => {
                let back = b.shr(result, y);
                ("Shift left", b.ne(back, x))
            }
            _ => return,
        };
        let site = self.noted(Note::Overflow(name));
        self.at(site, |b| {
            b.when(wrapped, &[], |b| {
                b.print([]);
                Vec::new()
            })
        });
    }
}

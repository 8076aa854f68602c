//! Packs changes into the parts that tasks read.

use super::step::Planned;
use crate::base::settings::Settings;
use crate::proto::step::Piece;
use crate::proto::{ScanPart, Slice};
use crate::scan::{OPEN_BYTES, part_bytes};

pub fn pack(steps: Vec<Planned>, settings: &Settings) -> Vec<ScanPart> {
    let total: u64 = steps.iter().flat_map(|step| &step.pieces).map(|piece| piece.bytes + OPEN_BYTES).sum();
    let target = part_bytes(total, settings);
    let (mut parts, mut part, mut filled) = (Vec::new(), ScanPart::default(), 0);
    for planned in steps {
        let mut step = planned.step.clone();
        for piece in &planned.pieces {
            let count = piece.bytes.div_ceil(target).clamp(1, piece.rows().max(1));
            let edge = |share: u64| piece.slice.start + (piece.rows() * share / count) as u32;
            for share in 0..count {
                step.pieces.push(Piece {
                    slice: Some(Slice { start: edge(share), end: edge(share + 1), ..piece.slice }),
                    compared: piece.compared.clone(),
                });
                filled += piece.bytes / count + OPEN_BYTES;
                if filled >= target || count > 1 {
                    part.steps.push(std::mem::replace(&mut step, planned.step.clone()));
                    parts.push(std::mem::take(&mut part));
                    filled = 0;
                }
            }
        }
        part.steps.extend((!step.pieces.is_empty()).then_some(step));
    }
    parts.extend((!part.steps.is_empty()).then_some(part));
    parts
}

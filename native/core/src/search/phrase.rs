//! The rule for phrases, on positions.

/// Whether the terms occur in order, with at most `slop` extra positions in each gap.
///
/// Each item is a term's position in the query and its ascending positions in the document.
/// `reached` is scratch space.
pub fn occurs<'a>(
    mut terms: impl Iterator<Item = (u32, &'a [u32])>,
    slop: u32,
    reached: &mut Vec<u32>,
) -> bool {
    let Some((mut previous, first)) = terms.next() else { return false };
    reached.clear();
    reached.extend_from_slice(first);
    for (position, found) in terms {
        let gap = position.saturating_sub(previous);
        previous = position;
        let ends = reached.len();
        let mut end = 0;
        for &at in found {
            let Some(latest) = at.checked_sub(gap) else { continue };
            while end < ends && reached[end] < latest.saturating_sub(slop) {
                end += 1;
            }
            if end < ends && reached[end] <= latest {
                reached.push(at);
            }
        }
        reached.drain(..ends);
        if reached.is_empty() {
            return false;
        }
    }
    !reached.is_empty()
}

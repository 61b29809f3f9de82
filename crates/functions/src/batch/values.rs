//! Sorted records as a [`Values`](crate::python::FrameKind::Values) frame, so that Python need not take each apart.

use slatemill_sdk::batch::{Lines, split_fields};

/// `open` is the last key of the frame before.
pub(super) fn values_frame(pairs: Lines<'_>, fields: usize, open: &mut Option<Vec<u8>>) -> Vec<u8> {
    let (mut lines, mut counts) = (Vec::with_capacity(pairs.as_bytes().len()), Vec::new());
    let mut write = |line: &[u8]| {
        lines.push(b'\n');
        lines.extend_from_slice(line);
    };
    let (mut last_key, mut last_pair, mut last_value, mut count) = (open.as_deref(), None, &[][..], 0_i64);
    for pair in pairs {
        // Counting gives the same pair over and over.
        if last_pair.replace(pair) == Some(pair) && count > 0 {
            count += 1;
            continue;
        }
        let (key, value) = split_fields(pair, fields);
        if last_key.replace(key) != Some(key) {
            counts.push(std::mem::take(&mut count));
            write(key);
        }
        (1..count).for_each(|_| write(last_value));
        write(value);
        (last_value, count) = (value, if count == 0 { 1 } else { -count.abs() - 1 });
    }
    counts.push(count);
    *open = last_key.map(Vec::from);
    [serde_json::json!(counts).to_string().into_bytes(), lines].concat()
}

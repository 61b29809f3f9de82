//! Whatever a peer sends, decoding it ends in frames or in an error.

#![cfg_attr(feature = "link", no_main)]

use slatemill_stream::decode_frames;

#[cfg(not(feature = "link"))]
fn main() -> Result<(), &'static str> {
    Err("this build lacks libFuzzer; use fuzz/run")
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    decode_frames(bytes);
    decode_frames(&framed(bytes));
});

/// One frame whose parts are the lines of `bytes`, since few changes would otherwise leave its lengths right.
fn framed(bytes: &[u8]) -> Vec<u8> {
    let parts = Vec::from_iter(bytes.split(|byte| *byte == b'\n'));
    let lengths = [parts.len()].into_iter().chain(parts.iter().map(|part| part.len()));
    lengths.flat_map(|length| (length as u32).to_be_bytes()).chain(parts.concat()).collect()
}

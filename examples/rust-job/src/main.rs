//! A worker with functions written in Rust. job.yaml and stream.yaml name them with `rust:`.

mod stream;

use std::process::ExitCode;

use slatemill_sdk::batch::{Fold, Lines, Mapper, Output, Reducer, Values, tokens};
use slatemill_sdk::{Registry, Result};

fn main() -> ExitCode {
    let registry = Registry::new().mapper("split", |_| Ok(Split)).reducer("total", |_| Ok(Total));
    slatemill_worker::main(stream::register(registry))
}

/// Emits each run of letters with the value 1.
struct Split;

impl Mapper for Split {
    fn map(&mut self, text: &[u8], out: &mut Output) -> Result {
        if text.is_ascii() {
            return tokens(text, |byte| byte.is_ascii_alphabetic()).try_for_each(|word| out.emit(word, 1));
        }
        let text = String::from_utf8_lossy(text);
        let words = text.split(|c: char| !c.is_alphabetic());
        words.filter(|word| !word.is_empty()).try_for_each(|word| out.emit(word, 1))
    }

    /// Optional. No word spans a line end, so a block of lines can be mapped as one text.
    fn map_lines(&mut self, lines: Lines, out: &mut Output) -> Result {
        self.map(lines.as_bytes(), out)
    }
}

/// Adds up each word's counts.
struct Total;

impl Reducer for Total {
    fn reduce(&mut self, word: &[u8], counts: &mut Values, out: &mut Output) -> Result {
        out.emit(word, counts.parse::<i64>().sum::<Result<i64>>()?)
    }

    /// Optional. As a combiner, this adds counts in a hash table, so far fewer records are sorted.
    fn fold(&self) -> Option<Fold> {
        Some(i64::checked_add)
    }
}

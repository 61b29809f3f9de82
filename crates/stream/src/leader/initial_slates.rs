//! Reads a step's `initialSlates`.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use slatemill_connectors::split_lines;
use slatemill_formats::{Pattern, Piece, ReadOptions, Split, SplitReader};
use slatemill_protocol::{Failure, FailureKind};
use slatemill_sdk::stream::engine::MAX_SLATE_BYTES;
use slatemill_sdk::stream::{Json, read_key, replace_lone_surrogates};
use slatemill_state::{Layout, SeedWriter};
use slatemill_store::{Error, Location, Stores};

use crate::error::{EpochError, Result};
use crate::exchange::EpochControl;
use crate::plan::{NOT_TEXT, Plan, within_limit};

pub struct InitialSlates {
    pub plan: Arc<Plan>,
    pub stores: Stores,
    pub control: Arc<EpochControl>,
    /// Its place among the stateful steps.
    pub step: usize,
    pub folder: Location,
}

impl InitialSlates {
    /// Writes the slates as the run `name`. Blocks.
    pub fn store(&self, name: String, scratch: &Path, now: i64) -> Result<Layout> {
        let Self { plan, stores, folder, .. } = self;
        let (step, shown) = (plan.tables[self.step].clone(), folder.display_from(&plan.root));
        let subject = format!("the initialSlates of step {:?}", step.name);
        let invalid = |cause: &dyn std::fmt::Display| EpochError::job(format!("{subject}: {cause}"));
        let unfit = |error| match error {
            Error::Invalid { .. } => invalid(&error),
            other => other.into(),
        };
        match stores.block_on(stores.head(&folder.join("_SUCCESS")?)) {
            Err(Error::NotFound { .. }) => {
                let fix = "give a MapReduceJob's output path, and name that job in `after`";
                return Err(invalid(&format_args!("{shown} has no _SUCCESS, so it may not be whole; {fix}")));
            }
            found => drop(found?),
        }
        let files = stores.block_on(Pattern::new(folder, "")?.list(stores))?.files;
        let split = Split { pieces: files.into_iter().map(Piece::whole).collect() };
        let mut files = SplitReader::new(stores, &split, ReadOptions::default());
        let mut seed = SeedWriter::new(step, plan.spec.shards, now, scratch);
        while let Some(mut file) = files.next_file().map_err(unfit)? {
            let origin = file.object().location.display_from(&plan.root);
            while let Some(block) = file.next_block().map_err(unfit)? {
                if self.control.has_ended() {
                    return Err(EpochError::OVER);
                }
                for (number, line) in
                    (block.first_line..).zip(split_lines(block.bytes)).filter(|(_, line)| !line.is_empty())
                {
                    let (key, value) = slate(line)
                        .map_err(|cause| invalid(&format_args!("{origin} line {number}: {cause}")))?;
                    seed.push(key.as_bytes(), replace_lone_surrogates(value.as_bytes(), &mut Vec::new()))?;
                }
            }
        }
        seed.store(stores, &plan.state.own, name).map_err(|error| match &error {
            // The thing that it names is a repeated key.
            Error::Invalid { cause, .. } => {
                let failure = Failure::summarized(FailureKind::Job, format_args!("a key: {cause}"), &error);
                failure.at(&subject).into()
            }
            _ => error.into(),
        })
    }
}

fn slate(line: &[u8]) -> Result<(Cow<'_, str>, Json<'_>), String> {
    let line = str::from_utf8(line).map_err(|_| NOT_TEXT)?;
    let (key, value) = line.split_once('\t').ok_or("it has no tab; each line must be key<TAB>JSON")?;
    if value.len() > MAX_SLATE_BYTES {
        return Err(format!("its slate is over the limit of {} MiB", MAX_SLATE_BYTES >> 20));
    }
    match Json::new(value.trim_ascii()) {
        Err(error) => Err(format!("what follows its first tab is not JSON: {error}")),
        Ok(value) if value.is_null() => Err("a slate cannot be null; leave the line out".into()),
        Ok(value) => Ok((within_limit(read_key(key))?, value)),
    }
}

#[test]
fn a_line_is_a_key_and_a_slate_or_says_why_not() {
    let read = |line: &str| {
        slate(line.as_bytes()).map_or_else(|cause| cause, |(key, value)| format!("{key}={value}"))
    };
    assert_eq!(read("a b\t {\"n\": 1} "), r#"a b={"n": 1}"#);
    assert_eq!(read("\"a\\tb\"\t1"), "a\tb=1");
    for (line, cause) in [
        ("a 1".into(), "it has no tab"),
        ("a\tb\t1".into(), "is not JSON"),
        ("a\tnull".into(), "cannot be null"),
        (format!("{}\t1", "k".repeat(8193)), "limit of 8192 bytes"),
        (format!("a\t{}", "1".repeat(MAX_SLATE_BYTES + 1)), "limit of 16 MiB"),
        (format!("a\t{}{}", "[".repeat(101), "]".repeat(101)), "100 levels"),
    ] {
        assert!(read(&line).contains(cause), "{cause}");
    }
}

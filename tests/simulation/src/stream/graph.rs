//! A seed's stream, and what sequential code makes of its events.
//!
//! ```text
//! log (files) -> ledger -> a sink        a checksum of each user's events, which shows any change of order
//!                  `-> relay <-.         with timers; in half of the seeds, a cycle
//!                        `-----'
//! posts (http) -> inbox                  the ids that came for each user
//! ```

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slatemill_sdk::stream::{Context, Event, Slate};
use slatemill_sdk::{Error, Registry, Result};

use crate::world::{one_in, pick, within};

pub const STATE: &str = "state/";
pub const SINK: &str = "out/";
/// The counter of the events that `inbox` has taken.
pub const POSTED: &str = "posted";
/// The counter of the events in `relay` whose timer has fired.
pub const RUNG: &str = "rung";
const TIMER_MILLIS: i64 = 400;
/// Long enough for the other workers to go on without its own.
const SLOW_CALL: Duration = Duration::from_millis(800);

/// A line of the log, or of a post.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LogEntry {
    pub user: String,
    pub id: u64,
    pub ts: u64,
    /// Whether `ledger` fails on it.
    pub is_bad: bool,
    /// Whether it deletes its user's slate.
    pub closes: bool,
    /// How many times it passes through `relay`.
    pub hops: u64,
    /// Whether `ledger` takes long over it. `relay` does over a few ids.
    pub is_slow: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Relay {
    pub seen: u64,
    rung: u64,
    /// Of the events that came straight from `ledger`.
    pub checksum: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Exactly once, in the order read.
    Plain,
    /// Exactly once, in the order of `ts`.
    EventTime,
    AtMostOnce,
}

pub struct StreamCase {
    pub mode: Mode,
    /// `state.keep`.
    pub keep: usize,
    pub files: Vec<Vec<LogEntry>>,
    /// Whether the job waits for more, and takes posts.
    pub follows: bool,
    /// Whether each file comes once the last is committed. Otherwise all are there, and are read slowly.
    pub uploads_one_by_one: bool,
    pub spec: Value,
}

/// The state after some of the log.
#[derive(Default)]
pub struct Expected {
    pub ledger: BTreeMap<String, u64>,
    /// Each station's number of events, and its checksum.
    pub relay: BTreeMap<String, (u64, u64)>,
    /// For each user, the ids and checksums in the sink.
    pub sink: BTreeMap<String, Vec<(u64, u64)>>,
    pub dead_letters: Vec<u64>,
}

impl StreamCase {
    pub fn draw() -> Self {
        let mode = pick(&[Mode::Plain, Mode::Plain, Mode::Plain, Mode::EventTime, Mode::AtMostOnce]);
        // In event time, which events are late would depend on when a followed source falls idle.
        let follows = mode != Mode::EventTime && !one_in(if mode == Mode::Plain { 4 } else { 2 });
        let (uploads_one_by_one, keep, mut ids) =
            (mode == Mode::Plain && follows && one_in(3), pick(&[1, 3]), 1..);
        // Compaction takes a long life, and leaves out the oldest run only if that is large.
        let sizes = match (uploads_one_by_one, one_in(4)) {
            (true, true) => [vec![300], vec![3; 8]].concat(),
            (true, false) => vec![20, 3, 3],
            (false, is_long) => (0..within(1..4)).map(|_| within(2..if is_long { 14 } else { 6 })).collect(),
        };
        let users = if uploads_one_by_one { sizes[0] } else { 5 };
        let has_cycle = one_in(2);
        let entry = |id| LogEntry {
            user: format!("u{}", within(0..users)),
            id,
            ts: 1_700_000_000_000 + 100 * (id + within(0..5)),
            is_bad: one_in(20),
            closes: one_in(4),
            hops: if has_cycle { pick(&[0, 0, 0, 1, 3]) } else { pick(&[0, 1]) },
            is_slow: one_in(users.max(10)),
        };
        let mut files: Vec<Vec<_>> =
            sizes.into_iter().map(|size| ids.by_ref().take(size as usize).map(entry).collect()).collect();
        // Equal times have a fixed order only within one file.
        for (index, file) in (0..).zip(&mut files) {
            file.iter_mut().for_each(|entry| entry.ts += index);
        }
        let mut spec = json!({
            "workers": pick(&[1, 2, 2, 3]),
            "shards": 6,
            "checkpointInterval": pick(&["50ms", "50ms", "200ms"]),
            "slateCache": pick(&["1Ki", "1Mi"]),
            "onError": "deadLetter",
            "state": {"path": STATE, "keep": keep},
            "sources": [{"name": "log", "files": {"path": "in/", "follow": follows}, "key": "user"}],
            "steps": [
                {"name": "ledger", "from": ["log"], "update": {"rust": "ledger"}, "outputs": ["on"]},
                {"name": "relay", "from": ["ledger.on"], "update": {"rust": "relay"}},
            ],
            "sinks": [{"from": "ledger", "files": {"path": SINK}}],
        });
        if has_cycle {
            push(&mut spec["steps"][1]["from"], json!("relay"));
        }
        match mode {
            Mode::Plain => {}
            Mode::EventTime => {
                (spec["eventTime"], spec["sources"][0]["time"]) = (json!({"maxDelay": "500ms"}), json!("ts"))
            }
            Mode::AtMostOnce => spec["delivery"] = json!("atMostOnce"),
        }
        if !uploads_one_by_one {
            spec["sources"][0]["maxRate"] = json!(20);
        }
        if follows {
            push(&mut spec["sources"], json!({"name": "posts", "http": {}, "key": "user"}));
            let inbox = json!({"name": "inbox", "from": ["posts"], "update": {"rust": "inbox"}});
            push(&mut spec["steps"], inbox);
        }
        Self { mode, keep, files, follows, uploads_one_by_one, spec }
    }

    pub fn events(&self) -> usize {
        self.files.iter().map(Vec::len).sum()
    }

    /// The log, in the order in which it is to be applied.
    pub fn log(&self) -> Vec<LogEntry> {
        let mut log = self.files.concat();
        if self.mode == Mode::EventTime {
            log.sort_by_key(|entry| entry.ts);
        }
        log
    }
}

impl Expected {
    pub fn to(log: &[LogEntry]) -> Self {
        let mut answer = Self::default();
        for LogEntry { user, id, is_bad, closes, hops, .. } in log.iter().cloned() {
            if is_bad {
                answer.dead_letters.push(id);
                continue;
            }
            let checksum = mix(answer.ledger.remove(&user), id);
            answer.ledger.extend((!closes).then(|| (user.clone(), checksum)));
            answer.sink.entry(user).or_default().push((id, checksum));
            for left in 1..=hops {
                let (seen, checksum) = answer.relay.entry(station(id, left)).or_default();
                (*seen, *checksum) =
                    (*seen + 1, if left == hops { mix(Some(*checksum), id) } else { *checksum });
            }
        }
        answer
    }
}

pub fn lines(entries: &[LogEntry]) -> String {
    entries.iter().map(|entry| format!("{}\n", json!(entry))).collect()
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().expect("it is a list").push(item);
}

fn mix(checksum: Option<u64>, id: u64) -> u64 {
    (checksum.unwrap_or_default() * 1009 + id) % 1_000_000_007
}

fn station(id: u64, hops_left: u64) -> String {
    format!("s{}", (id + hops_left) % 4)
}

pub fn functions() -> Registry {
    Registry::new().update("ledger", ledger).update("relay", relay).update("inbox", inbox)
}

fn ledger(event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result {
    let LogEntry { id, is_bad, closes, hops, is_slow, .. } = event.value().parse()?;
    if is_slow {
        std::thread::sleep(SLOW_CALL);
    }
    let checksum = mix(slate.get()?, id);
    ctx.emit(event.key(), (id, checksum))?;
    if hops > 0 {
        ctx.to("on").emit(&station(id, hops), (id, hops))?;
    }
    slate.set((!closes).then_some(checksum))?;
    // Last, so that all of the above has to be undone.
    if is_bad { Err(Error::new(format!("bad entry #{id}#"))) } else { Ok(()) }
}

fn relay(event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result {
    let Relay { seen, rung, mut checksum } = slate.get()?.unwrap_or_default();
    if event.is_timer() {
        ctx.count(RUNG, (seen - rung) as i64);
        return slate.set(Relay { seen, rung: seen, checksum });
    }
    let (id, hops): (u64, u64) = event.value().parse()?;
    if event.stream() == "ledger.on" {
        checksum = mix(Some(checksum), id);
    }
    if id % 8 == 0 && id < 32 {
        std::thread::sleep(SLOW_CALL);
    }
    if hops > 1 {
        ctx.emit(&station(id, hops - 1), (id, hops - 1))?;
    }
    slate.set_timer(Some(event.time() + TIMER_MILLIS));
    slate.set(Relay { seen: seen + 1, rung, checksum })
}

fn inbox(event: &Event, slate: &mut Slate, ctx: &mut Context) -> Result {
    let mut ids: Vec<u64> = slate.get()?.unwrap_or_default();
    ids.push(event.value().parse::<LogEntry>()?.id);
    ctx.count(POSTED, 1);
    slate.set(ids)
}

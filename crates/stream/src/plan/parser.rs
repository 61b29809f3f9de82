//! From a source's line to an event.

use std::borrow::Cow;

use slatemill_connectors::{BlockTimes, KeyedRecord, RecordValue, push_string, split_lines};
use slatemill_crds::Duration;
use slatemill_crds::stream::SourceSpec;
use slatemill_formats::JsonLines;
use slatemill_sdk::stream::{Field, Json, replace_lone_surrogates};

use super::event::{NO_KEY, ParsedEvent};
use super::line_index::LineIndex;
use super::time::TimeReader;

/// The longest key that an updater takes.
pub const MAX_KEY_BYTES: usize = 8 << 10;

pub struct EventParser {
    is_text: bool,
    /// Whether its lines are [`JsonLines`].
    is_decoded: bool,
    key: Option<Field>,
    time: Option<Field>,
    time_reader: TimeReader,
    /// Present under `eventTime`.
    max_ahead: Option<Duration>,
    /// Whether its lines are [`KeyedRecord`]s.
    records: bool,
    feeds_updater: bool,
}

/// Or else the text that gave no event, and the cause.
pub type ParsedLine<'a> = Result<ParsedEvent<'a>, (&'a [u8], String)>;

impl EventParser {
    pub fn new(
        source: &SourceSpec,
        records: bool,
        feeds_updater: bool,
        max_ahead: Option<Duration>,
    ) -> Result<Self, String> {
        let field = |path: &Option<String>| {
            path.as_deref().map(Field::new).transpose().map_err(|error| error.to_string())
        };
        let (key, time) = (field(&source.key)?, field(&source.time)?);
        let (format, zone) = source.time_syntax().map_err(|problem| problem.to_string())?;
        let time_reader = TimeReader { format, zone };
        let (is_text, is_decoded) = (source.format.is_text(), source.file_input().is_some());
        Ok(Self { is_text, is_decoded, key, time, time_reader, max_ahead, records, feeds_updater })
    }

    /// Whether its events have times of their own, as opposed to that of their arrival.
    pub fn has_time(&self) -> bool {
        self.time.is_some() || self.records
    }

    /// The time of a file's line, which has no LF, unless it has none that the job would take.
    pub fn time_of(&self, line: &[u8]) -> Option<i64> {
        let (_, [time]) = Json::scan(line, [self.time.as_ref()]).ok()?;
        let latest = self.latest_allowed(jiff::Timestamp::now().as_millisecond());
        self.time_reader.read(time?).ok().filter(|time| *time <= latest)
    }

    /// Calls `each` with the index and the result of every line that is not skipped. Each line ends in an LF.
    /// `copy` holds the values that cannot be borrowed from `text`.
    #[inline]
    pub fn parse<'a>(
        &self,
        clock: i64,
        text: &'a [u8],
        copy: &'a mut Vec<u8>,
        mut each: impl FnMut(u32, ParsedLine<'a>),
    ) {
        if self.is_text && !self.records {
            quote(text, copy);
            for (index, (line, value)) in (0..).zip(split_lines(text).zip(split_lines(copy))) {
                let parsed = ParsedEvent { key: NO_KEY.into(), value: Json::trusted(value), time: None };
                each(index, if value.is_empty() { Err((line, NOT_TEXT.into())) } else { Ok(parsed) });
            }
            return;
        }
        let (text, latest) = (replace_lone_surrogates(text, copy), self.latest_allowed(clock));
        if self.records {
            return self.parse_records(text, latest, each);
        }
        for (index, line) in (0..).zip(split_lines(text)) {
            if let Some(unparsed) = self.is_decoded.then(|| JsonLines::unparsed(line)).flatten() {
                each(index, Err(unparsed));
            } else if !line.trim_ascii_start().is_empty() {
                each(index, self.json(line, latest).map_err(|cause| (line, cause)));
            }
        }
    }

    /// Also gives an index of the lines, if they are all plain events.
    pub fn times(&self, clock: i64, text: &[u8]) -> (BlockTimes, Option<LineIndex>) {
        let (mut times, mut index) = (BlockTimes::default(), Some(LineIndex::new()));
        self.parse(clock, text, &mut Vec::new(), |line, parsed| {
            index.take_if(|index| !parsed.as_ref().is_ok_and(|event| index.push(text, line, event)));
            if let Ok(ParsedEvent { time, .. }) = parsed {
                times = BlockTimes {
                    latest: times.latest.max(time),
                    has_untimed: times.has_untimed || time.is_none(),
                };
            }
        });
        (times, index)
    }

    pub fn latest_allowed(&self, clock: i64) -> i64 {
        self.max_ahead.map_or(i64::MAX, |ahead| clock.saturating_add(millis(ahead)))
    }

    #[inline]
    fn json<'a>(&self, line: &'a [u8], latest: i64) -> Result<ParsedEvent<'a>, String> {
        let (value, [key, time]) =
            Json::scan(line, [self.key.as_ref(), self.time.as_ref()]).map_err(|error| {
                format!(
                    "it is not JSON: {error}; a source takes one whole value a line{}",
                    self.array_hint(line)
                )
            })?;
        let key = match &self.key {
            Some(field) => {
                key.and_then(Json::as_key).ok_or_else(|| unfit_key(field, key) + self.array_hint(line))?
            }
            None => NO_KEY.into(),
        };
        let key = within_limit(key)?;
        let Some(field) = &self.time else { return Ok(ParsedEvent { key, value, time: None }) };
        let time = time.ok_or_else(|| format!("it lacks its time field `{field}`"))?;
        let time =
            self.time_reader.read(time).map_err(|cause| format!("its time field `{field}` {cause}"))?;
        if time > latest {
            Err(TOO_FAR_AHEAD.into())
        } else {
            Ok(ParsedEvent { key, value, time: Some(time) })
        }
    }

    #[cold]
    fn array_hint(&self, line: &[u8]) -> &'static str {
        let is_array = !self.records && !self.is_decoded && line.trim_ascii_start().starts_with(b"[");
        if is_array { "; for a file that is one JSON array, set format: jsonl" } else { "" }
    }

    /// A record's own key and timestamp stand in for fields that the source does not name.
    fn parse_records<'a>(&self, text: &'a [u8], latest: i64, mut each: impl FnMut(u32, ParsedLine<'a>)) {
        for (index, line) in (0..).zip(split_lines(text)) {
            let Some(record) = KeyedRecord::decode(line) else { continue };
            let parsed = match record.value {
                RecordValue::Json(json) => self.json(json, latest),
                RecordValue::NotText(_) => Err(NOT_TEXT.into()),
                RecordValue::NotAvro(_) => Err(NOT_AVRO.into()),
                // A tombstone speaks of its record's key, which such a source does not go by.
                RecordValue::Null if self.key.is_some() => continue,
                RecordValue::Null => Ok(ParsedEvent { key: NO_KEY.into(), value: Json::NULL, time: None }),
            };
            let parsed = parsed.and_then(|parsed| self.complete(parsed, record, latest));
            each(index, parsed.map_err(|cause| (line, cause)));
        }
    }

    #[inline]
    fn complete<'a>(
        &self,
        mut parsed: ParsedEvent<'a>,
        record: KeyedRecord<'a>,
        latest: i64,
    ) -> Result<ParsedEvent<'a>, String> {
        if self.key.is_none() {
            parsed.key = within_limit(Json::trusted(record.key).as_str().unwrap_or_default())?;
            if parsed.key.is_empty() && self.feeds_updater {
                return Err("the record has no key, and an updater needs one; set the source's `key`".into());
            }
        }
        let time = parsed.time.or(record.time);
        if time > Some(latest) { Err(TOO_FAR_AHEAD.into()) } else { Ok(ParsedEvent { time, ..parsed }) }
    }
}

pub fn millis(span: Duration) -> i64 {
    span.0.as_millis().try_into().unwrap_or(i64::MAX)
}

#[inline]
pub fn within_limit(key: Cow<str>) -> Result<Cow<str>, String> {
    if key.len() > MAX_KEY_BYTES {
        return Err(format!("its key is longer than the limit of {MAX_KEY_BYTES} bytes"));
    }
    Ok(key)
}

pub const NOT_TEXT: &str = "it is not UTF-8 text";
const NOT_AVRO: &str =
    "it is not Avro with the id of a schema that the registry has, or it holds a number that JSON lacks";
pub const TOO_FAR_AHEAD: &str = "its time is further past the clock than eventTime.maxAhead allows";

#[cold]
pub fn unfit_key(field: &Field, found: Option<Json>) -> String {
    let kind = match found.and_then(|found| found.as_bytes().first()) {
        None => return format!("it lacks its key field `{field}`"),
        Some(b'{') => "an object",
        Some(b'[') => "an array",
        Some(_) => "null",
    };
    format!("its key field `{field}` is {kind}, and must be a string, number or boolean")
}

/// Writes each line as a JSON string, or as an empty line if it is not text.
fn quote(text: &[u8], quoted: &mut Vec<u8>) {
    quoted.clear();
    for line in split_lines(text) {
        if let Ok(line) = str::from_utf8(line) {
            push_string(quoted, line);
        }
        quoted.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn results(source: serde_json::Value, text: &[u8]) -> Vec<String> {
        let mut results = Vec::new();
        let parser = EventParser::new(&serde_json::from_value(source).unwrap(), false, true, None).unwrap();
        parser.parse(0, text, &mut Vec::new(), |line, result| {
            results.push(match result {
                Ok(event) => format!("{line} {} {} {:?}", event.key, event.value, event.time),
                Err((_, cause)) => format!("{line} {cause}"),
            });
        });
        results
    }

    #[test]
    fn a_json_line_gives_its_key_and_time_or_says_what_it_lacks() {
        let text = b"{\"u\":{\"id\":42},\"t\":5.9}\n \n{\"u\":{\"id\":\"\\u00e9\"},\"t\":\"1970-01-01T01:00:01+01:00\"}\n\
            {\"t\":1}\n{\"u\":{\"id\":null}}\n{\"u\":{\"id\":1},\"t\":\"noon\"}\n{\n";
        let results = results(json!({"name": "in", "key": "u.id", "time": "t"}), text);
        assert_eq!(results[0], r#"0 42 {"u":{"id":42},"t":5.9} Some(5)"#);
        assert!(results[1].starts_with("2 é ") && results[1].ends_with("Some(1000)"));
        assert_eq!(results[2], r#"3 it lacks its key field `u.id`"#);
        assert!(results[3].starts_with(r#"4 its key field `u.id` is null"#));
        assert!(results[4].starts_with("5 its time field `t` is not epoch milliseconds"));
        assert!(results[5].starts_with("6 it is not JSON"));
        let arrays = self::results(json!({"name": "in", "key": "id"}), b"[\n[{\"id\": 1}]\n");
        assert!(arrays.len() == 2 && arrays.iter().all(|cause| cause.ends_with("set format: jsonl")));
    }

    #[test]
    fn an_index_gives_what_parsing_would_or_there_is_none() {
        let source = serde_json::from_value(json!({"name": "in", "key": "k", "time": "t"})).unwrap();
        let parser = EventParser::new(&source, false, true, None).unwrap();
        let long = |key: &str| format!(" {{\"k\":{key},\"t\":7,\"pad\":\"{}\"}} \n", "x".repeat(200));
        let indexed = |text: String| {
            let events = Vec::from_iter(parser.times(9, text.as_bytes()).1?.events(text.as_bytes()));
            let shown =
                |(line, it): (usize, &ParsedEvent)| format!("{line} {} {} {:?}", it.key, it.value, it.time);
            let expected = results(json!({"name": "in", "key": "k", "time": "t"}), text.as_bytes());
            assert_eq!(Vec::from_iter(events.iter().enumerate().map(shown)), expected);
            Some(events.len())
        };
        assert_eq!(indexed(["1", r#""é""#, r#""""#].map(long).concat()), Some(3));
        for odd in [long(r#""\n""#), long("null"), long(r#"1,"s":"\ud83d""#), "\n".into(), "{\n".into()] {
            assert_eq!(indexed([long("1"), odd, long("2")].concat()), None);
        }
        assert_eq!(indexed("{\"k\":1,\"t\":7}\n".repeat(9)), None);
    }

    #[test]
    fn every_text_line_is_a_string_even_a_blank_one() {
        let results = results(json!({"name": "in", "format": "text"}), b"say \"hi\"\n\n\xff\n");
        assert_eq!(results, [r#"0  "say \"hi\"" None"#, r#"1  "" None"#, "2 it is not UTF-8 text"]);
    }

    #[test]
    fn a_record_is_read_by_the_same_rules_as_a_line() {
        let results = |time: Option<&str>, text: &[u8]| {
            let kafka = json!({"brokers": ["localhost:9092"], "topic": "t"});
            let format = time.map(|_| "epochSeconds");
            let source = json!({"name": "in", "kafka": kafka, "time": time, "timeFormat": format});
            let max_ahead = Some(slatemill_crds::Duration::from_secs(1));
            let parser =
                EventParser::new(&serde_json::from_value(source).unwrap(), true, true, max_ahead).unwrap();
            let mut results = Vec::new();
            parser.parse(5000, text, &mut Vec::new(), |_, result| {
                let shown = result.map(|event| format!("{} {:?}", event.value, event.time));
                results.push(shown.unwrap_or_else(|(_, cause)| cause));
            });
            results
        };
        let text = b"6000\t\"k\"\tj{\"t\":7}\n6001\t\"k\"\tj{\"t\":2,\"s\":\"\\ud83d\"}\n";
        assert_eq!(results(None, text), [r#"{"t":7} Some(6000)"#, TOO_FAR_AHEAD]);
        assert_eq!(results(Some("t"), text), [TOO_FAR_AHEAD, r#"{"t":2,"s":"\ufffd"} Some(2000)"#]);
    }
}

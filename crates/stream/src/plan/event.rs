//! What a source's line gives.

use std::borrow::Cow;

use slatemill_sdk::stream::Json;

/// The empty key, with an address that can be read. That of `""` cannot, and with AVX-512 each comparison of it then takes
/// about 200 ns.
pub const NO_KEY: &str = " ".split_at(0).0;

/// A line's event. It has no time if the source gives arrival time.
pub struct ParsedEvent<'a> {
    pub key: Cow<'a, str>,
    pub value: Json<'a>,
    pub time: Option<i64>,
}

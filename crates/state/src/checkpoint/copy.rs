//! Copies of stored objects.

use std::io;

use futures::{StreamExt, TryStreamExt, stream};
use slatemill_store::{Error, Location, Object, Result, Stores};

const COPIES_AT_ONCE: usize = 4;

/// Copies each object to its location. A job that is running soon deletes its small runs, so those come first.
pub async fn copy_objects(stores: &Stores, mut objects: Vec<(Object, Location)>) -> Result<()> {
    objects.sort_by_key(|(from, _)| from.size);
    let copies = Vec::from_iter(objects.into_iter().map(|(from, to)| copy_object(stores.clone(), from, to)));
    stream::iter(copies).buffer_unordered(COPIES_AT_ONCE).try_collect().await
}

pub(super) async fn copy_object(stores: Stores, from: Object, to: Location) -> Result<()> {
    tokio::task::spawn_blocking(move || {
        let mut writer = stores.writer(&to)?;
        let mut reader =
            io::BufReader::with_capacity(1 << 20, stores.open(&from)?.stream(0..from.size, 8 << 20));
        io::copy(&mut reader, &mut writer).map_err(|error| Error::from_io(&from.location, error))?;
        writer.finish().map(drop)
    })
    .await?
}

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;

use crate::backend::Backend;
use crate::folder::{self, FolderBackend};
use crate::retry::RetryTimeouts;
use crate::s3::requests::Requests;
use crate::s3::usage::{Counted, Usage};
use crate::s3::{IDLE_TIMEOUT, S3, SdkRequests};
use crate::upload_record::OwnUploads;
use crate::{
    Durability, Endpoint, Error, ErrorKind, Location, Object, ObjectReader, ObjectWriter, Result, S3Config,
    Upload, if_found,
};

/// Opens any [`Location`]. Cheap to clone. The S3 client is made at its first use, from the standard AWS
/// environment, so a purely local run never touches it.
#[derive(Clone)]
pub struct Stores {
    runtime: Handle,
    folder: FolderBackend,
    pub(crate) s3: Arc<S3>,
    usage: Arc<Usage>,
    records_uploads: bool,
}

impl Stores {
    /// Transfers run on `runtime`, which must have threads of its own.
    pub fn new(runtime: Handle, durability: Durability) -> Self {
        let (requests, usage) =
            (Arc::new(SdkRequests::new(S3Config::default(), IDLE_TIMEOUT)), Arc::<Usage>::default());
        let s3 =
            Arc::new(S3::new(Arc::new(Counted { requests, usage: usage.clone() }), RetryTimeouts::default()));
        Self { runtime, folder: FolderBackend(durability), s3, usage, records_uploads: false }
    }

    /// Reaches S3 at `endpoint`, whatever the environment says.
    #[must_use]
    pub fn with_endpoint(self, endpoint: Endpoint) -> Self {
        self.with_access(endpoint.into())
    }

    /// Reaches S3 as `access` says. Given both a region and keys, it reads nothing from the environment.
    #[must_use]
    pub fn with_access(self, access: S3Config) -> Self {
        self.with_requests(Arc::new(SdkRequests::new(access, IDLE_TIMEOUT)))
    }

    #[must_use]
    pub fn with_requests(self, requests: Arc<dyn Requests>) -> Self {
        let requests = Arc::new(Counted { requests, usage: self.usage.clone() });
        Self { s3: Arc::new(S3::new(requests, self.s3.retries.timeouts)), ..self }
    }

    /// Repeats a failing S3 request for `total`, in place of two minutes.
    #[must_use]
    pub fn with_retry_timeout(self, total: Duration) -> Self {
        let timeouts = RetryTimeouts { total, ..self.s3.retries.timeouts };
        Self { s3: Arc::new(S3::new(self.s3.requests.clone(), timeouts)), ..self }
    }

    /// Has each [`writer`](Self::writer) keep a record of its multipart upload beside its object for as long as that
    /// is open, so that [`abort_recorded`](Self::abort_recorded) can free it if the process is killed.
    #[must_use]
    pub fn with_upload_records(self) -> Self {
        Self { records_uploads: true, ..self }
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// Waits for a request from a plain thread. Panics on one of the runtime's own.
    pub fn block_on<T>(&self, request: impl Future<Output = T>) -> T {
        self.runtime.block_on(request)
    }

    /// Describes a request that has been failing for some seconds and is still being retried.
    pub fn failing_request(&self) -> Option<String> {
        self.s3.retries.failing_request()
    }

    /// The S3 requests that this and its clones have made since the last time, by kind, and their bytes.
    pub fn take_usage(&self) -> std::collections::BTreeMap<String, i64> {
        self.usage.take().collect()
    }

    fn backend(&self, location: &Location) -> &dyn Backend {
        if location.as_path().is_some() { &self.folder } else { &*self.s3 }
    }

    /// Every object inside `folder`, at any depth, in name order. An absent folder is empty.
    pub async fn list(&self, folder: &Location) -> Result<Vec<Object>> {
        self.list_where(folder, "", |_| true).await
    }

    /// Like [`list`](Self::list), for paths from `folder` that start with `prefix` and pass `wanted`.
    /// `wanted` may also be asked about a subfolder, and must pass any that could hold a wanted object.
    pub async fn list_where(
        &self,
        folder: &Location,
        prefix: &str,
        wanted: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<Vec<Object>> {
        let start = prefix.to_owned();
        let on_the_way =
            move |path: &str| (path.starts_with(&start) || start.starts_with(path)) && wanted(path);
        let mut objects = self.backend(folder).list(folder, prefix, Arc::new(on_the_way)).await?;
        objects.retain(|object| {
            object.location.relative_to(folder).is_some_and(|path| path.starts_with(prefix))
        });
        objects.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        Ok(objects)
    }

    /// The object's present size and ETag. A folder is `NotFound`.
    pub async fn head(&self, location: &Location) -> Result<Object> {
        self.backend(location).head(location).await
    }

    /// All of a small object.
    pub async fn get(&self, location: &Location) -> Result<Bytes> {
        self.backend(location).get(location).await
    }

    /// Writes a small object. It appears whole or not at all.
    pub async fn put(&self, location: &Location, body: Bytes) -> Result<()> {
        self.backend(location).put(location, body).await
    }

    /// A small object and the version that those bytes are, or `None` if there is no such object.
    pub async fn get_version(&self, location: &Location) -> Result<Option<(Object, Bytes)>> {
        let read = async |object: &Object| self.open(object)?.fetch(0..object.size).await;
        loop {
            let Some(object) = if_found(self.head(location).await)? else { return Ok(None) };
            match read(&object).await {
                Err(Error::NotFound { .. } | Error::Changed { .. }) => {}
                bytes => return Ok(Some((object, bytes?))),
            }
        }
    }

    /// Writes a small object only in place of the version `expected`, or with `None` only if there is none.
    ///
    /// `false` is also what a write gets that was repeated after it had taken effect, so read the object again. A
    /// store that lacks conditional writes takes every write.
    pub async fn put_if(&self, location: &Location, body: Bytes, expected: Option<&Object>) -> Result<bool> {
        let etag = expected.and_then(|object| object.etag.as_deref());
        self.backend(location).put_if(location, body, etag).await
    }

    /// Deletes objects, which must all lie inside `folder`. One that is already gone is no error. Local
    /// folders that this leaves empty go too, up to and including `folder`.
    pub async fn delete(&self, folder: &Location, objects: &[Location]) -> Result<()> {
        if let Some(outside) = objects.iter().find(|object| !folder.contains(object)) {
            let cause = format!("it is not inside {folder}, so nothing was deleted");
            return Err(ErrorKind::Invalid.at(outside, cause));
        }
        self.backend(folder).delete(folder, objects).await
    }

    /// Deletes an object unless another version has taken its place. The version is checked just before, and
    /// again as part of the delete by stores that honour `If-Match` there.
    pub async fn delete_version(&self, object: &Object) -> Result<()> {
        self.backend(&object.location).delete_version(object).await
    }

    /// Deletes whatever is inside `folder` now, with any local file that a killed writer left staged. Safe
    /// only for a folder that nothing will ever need again, such as one named by a finished job's UID.
    pub async fn delete_folder(&self, folder: &Location) -> Result<()> {
        if folder.as_path().is_some() {
            return folder::remove_tree(folder).await;
        }
        let objects: Vec<_> = self.list(folder).await?.into_iter().map(|object| object.location).collect();
        self.delete(folder, &objects).await
    }

    /// Starts an object that stays out of sight until it is completed. Fill it with
    /// [`upload_writer`](Self::upload_writer).
    pub async fn begin_upload(&self, location: &Location) -> Result<Upload> {
        self.backend(location).begin_upload(location).await
    }

    /// Makes the object appear, with no copy. The upload's writer must have finished. Succeeds again while
    /// the object is the one that this upload made; `NotFound` means that the bytes must be written anew.
    pub async fn complete(&self, upload: &Upload) -> Result<()> {
        self.backend(&upload.location).complete(upload).await
    }

    /// Writes an S3 upload's parts anew, from a `copy` of its bytes. MinIO loses them if it crashes while it completes
    /// the upload. `NotFound` means that the upload or the copy is gone.
    pub async fn refill(&self, upload: &Upload, copy: &Location) -> Result<()> {
        let copy = self.open(&self.head(copy).await?)?;
        // Backwards, since the first parts alone would pass for a whole upload.
        for (number, range) in crate::s3::parts::parts_of(copy.object().size).into_iter().rev() {
            self.s3.put_part(upload, number, copy.fetch(range).await?).await?;
        }
        Ok(())
    }

    /// Whether the object at the upload's location is the one that this upload made.
    pub async fn is_completed(&self, upload: &Upload) -> Result<bool> {
        self.backend(&upload.location).is_completed(upload).await
    }

    /// Frees an upload's bytes. One that is completed or already gone is left alone.
    pub async fn abort(&self, upload: &Upload) -> Result<()> {
        self.backend(&upload.location).abort(upload).await
    }

    /// On a disk an upload is a hidden file beside its object. This moves it to `shelf`, if that is on the same disk.
    pub async fn shelve(&self, upload: &Upload, shelf: &Location) -> Result<()> {
        self.move_staged(upload, shelf, false).await
    }

    /// Undoes [`shelve`](Self::shelve), so that the upload can be completed.
    pub async fn unshelve(&self, upload: &Upload, shelf: &Location) -> Result<()> {
        self.move_staged(upload, shelf, true).await
    }

    async fn move_staged(&self, upload: &Upload, shelf: &Location, back: bool) -> Result<()> {
        let Some(shelf) = upload.location.as_path().and(shelf.as_path()) else { return Ok(()) };
        let (folder, upload, shelf) = (self.folder, upload.clone(), shelf.to_owned());
        tokio::task::spawn_blocking(move || folder.shelve(&upload, &shelf, back)).await?
    }

    /// Frees those of a record's uploads that were never completed. A record that is gone is no error.
    pub async fn abort_recorded(&self, record: &Location) -> Result<()> {
        let Some(json) = if_found(self.get(record).await)? else { return Ok(()) };
        let uploads: Vec<Upload> = serde_json::from_slice(&json).unwrap_or_default();
        for upload in &uploads {
            self.abort(upload).await?;
        }
        Ok(())
    }

    /// Opens an object for ranged reads. Sends no request.
    pub fn open(&self, object: &Object) -> Result<ObjectReader> {
        ObjectReader::open(object, &self.s3, &self.runtime, false)
    }

    /// As [`open`](Self::open), but a local file that has only been appended to since it was listed is still read, as
    /// far as its listed size.
    pub fn open_appendable(&self, object: &Object) -> Result<ObjectReader> {
        ObjectReader::open(object, &self.s3, &self.runtime, true)
    }

    /// Writes an object of any size, which appears when the writer finishes.
    pub fn writer(&self, location: &Location) -> Result<ObjectWriter> {
        self.new_writer(location, None)
    }

    /// Writes an upload's bytes, once.
    pub fn upload_writer(&self, upload: &Upload) -> Result<ObjectWriter> {
        self.new_writer(&upload.location, Some(upload.clone()))
    }

    fn new_writer(&self, location: &Location, upload: Option<Upload>) -> Result<ObjectWriter> {
        let uploads = OwnUploads { s3: self.s3.clone(), are_recorded: self.records_uploads };
        ObjectWriter::new(self.runtime.clone(), self.folder, uploads, location, upload)
    }
}

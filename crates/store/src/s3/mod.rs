//! S3 and the stores that speak its protocol.

mod client;
mod multipart;
mod verdict;

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::Client;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::head_object::HeadObjectOutput;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

pub use self::client::Endpoint;
use crate::backend::{Backend, Wanted};
use crate::retry::{Patience, Retries};
use crate::{Error, ErrorKind, Location, Object, Result, Upload};

const KEYS_PER_DELETE: usize = 1000;
/// An upload shows no sign of life until it ends, so it is given time to move at this many bytes a second.
const SLOWEST_UPLOAD: u64 = 256 << 10;

pub(crate) struct S3 {
    endpoint: Option<Endpoint>,
    pub retries: Retries,
    client: OnceCell<Client>,
}

impl S3 {
    pub fn new(endpoint: Option<Endpoint>, patience: Patience) -> Self {
        Self { endpoint, retries: Retries::new(patience), client: OnceCell::new() }
    }

    /// One attempt at one request, which may take `extra` longer than most.
    async fn attempt<T, E, F>(
        &self,
        at: &Location,
        extra: Duration,
        send: impl FnOnce(Client) -> F,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let client = self.client.get_or_try_init(|| client::connect(self.endpoint.as_ref(), at)).await?;
        let limit = self.retries.patience.silence + extra;
        let answer = timeout(limit, Box::pin(send(client.clone()))).await.map_err(|_| silent(at, limit))?;
        answer.map_err(|error| verdict::of_request(at, &error))
    }

    async fn request<T, E, F>(&self, at: &Location, extra: Duration, send: impl Fn(Client) -> F) -> Result<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        self.retries.run(|| self.attempt(at, extra, &send)).await
    }

    /// Passes on a body's bytes as they arrive.
    async fn drain(&self, at: &Location, mut body: ByteStream, mut take: impl FnMut(&[u8])) -> Result<()> {
        let limit = self.retries.patience.silence;
        while let Some(chunk) = timeout(limit, body.next()).await.map_err(|_| silent(at, limit))? {
            take(&chunk.map_err(|error| ErrorKind::Unavailable.at(at, verdict::causes(&error)))?);
        }
        Ok(())
    }

    /// Reads exactly `range`. A body that breaks off is resumed where it broke.
    pub async fn read(&self, object: &Object, range: Range<u64>) -> Result<Bytes> {
        let at = &object.location;
        let (bucket, key) = at.bucket_and_key();
        let length = range.end.saturating_sub(range.start);
        let received = Mutex::new(Vec::with_capacity(length as usize));
        let attempt = || async {
            let from = range.start + received.lock().len() as u64;
            if from >= range.end {
                return Ok(());
            }
            let send = |client: Client| {
                let request = client.get_object().bucket(bucket).key(key).set_if_match(object.etag.clone());
                request.range(format!("bytes={from}-{}", range.end - 1)).send()
            };
            let answer = self.attempt(at, Duration::ZERO, send).await?;
            self.drain(at, answer.body, |chunk| received.lock().extend_from_slice(chunk)).await
        };
        self.retries.run(attempt).await?;
        let received = received.into_inner();
        if received.len() as u64 == length { Ok(received.into()) } else { Err(Error::short(at)) }
    }

    async fn describe(&self, at: &Location) -> Result<HeadObjectOutput> {
        let (bucket, key) = at.bucket_and_key();
        if key.is_empty() {
            return Err(ErrorKind::NotFound.at(at, "it is a bucket, not an object"));
        }
        let head =
            self.request(at, Duration::ZERO, |client| client.head_object().bucket(bucket).key(key).send());
        match head.await {
            // The answer to a HEAD has no body, so only another request can learn why it was refused.
            Err(refused @ Error::Refused { .. }) => {
                let get =
                    |client: Client| client.get_object().bucket(bucket).key(key).range("bytes=0-0").send();
                Err(self.request(at, Duration::ZERO, get).await.err().unwrap_or(refused))
            }
            other => other,
        }
    }

    async fn delete_batch(&self, folder: &Location, objects: &[Location]) -> Result<()> {
        let (bucket, _) = folder.bucket_and_key();
        let ids =
            objects.iter().map(|object| ObjectIdentifier::builder().key(object.bucket_and_key().1).build());
        let batch = ids
            .collect::<Result<_, _>>()
            .and_then(|ids| Delete::builder().set_objects(Some(ids)).quiet(true).build())
            .map_err(|error| ErrorKind::Invalid.at(folder, error))?;
        let attempt = || async {
            let send = |client: Client| client.delete_objects().bucket(bucket).delete(batch.clone()).send();
            let answer = self.attempt(folder, 5 * self.retries.patience.silence, send).await?;
            let mut failures = answer.errors().iter().map(|failure| {
                let what = format!("s3://{bucket}/{}", failure.key().unwrap_or_default());
                verdict::of_answer(what, None, failure.code(), failure.message())
            });
            failures.find(|failure| failure.kind() != ErrorKind::NotFound).map_or(Ok(()), Err)
        };
        self.retries.run(attempt).await
    }
}

#[async_trait]
impl Backend for S3 {
    async fn list(&self, folder: &Location, prefix: &str, wanted: Wanted) -> Result<Vec<Object>> {
        let (bucket, key) = folder.bucket_and_key();
        let top = if key.is_empty() { String::new() } else { format!("{key}/") };
        let mut objects = Vec::new();
        let mut token = None;
        loop {
            let send = |client: Client| {
                let request = client.list_objects_v2().bucket(bucket).prefix(format!("{top}{prefix}"));
                request.set_continuation_token(token.clone()).send()
            };
            let page = self.request(folder, Duration::ZERO, send).await?;
            objects.extend(page.contents().iter().filter_map(|entry| {
                let name = entry.key()?.strip_prefix(&top)?;
                let marks_a_folder = name.is_empty() || name.ends_with('/');
                (!marks_a_folder && wanted(name)).then(|| Object {
                    location: folder.listed(name),
                    size: entry.size.unwrap_or_default().unsigned_abs(),
                    etag: entry.e_tag.clone(),
                })
            }));
            token = page.next_continuation_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(objects);
            }
        }
    }

    async fn head(&self, location: &Location) -> Result<Object> {
        let found = self.describe(location).await?;
        let size = found.content_length.unwrap_or_default().unsigned_abs();
        Ok(Object { location: location.clone(), size, etag: found.e_tag })
    }

    async fn get(&self, location: &Location) -> Result<Bytes> {
        let (bucket, key) = location.bucket_and_key();
        let attempt = || async {
            let send = |client: Client| client.get_object().bucket(bucket).key(key).send();
            let answer = self.attempt(location, Duration::ZERO, send).await?;
            let mut body = Vec::new();
            self.drain(location, answer.body, |chunk| body.extend_from_slice(chunk)).await?;
            Ok(body.into())
        };
        self.retries.run(attempt).await
    }

    async fn put(&self, location: &Location, body: Bytes) -> Result<()> {
        let (bucket, key) = location.bucket_and_key();
        let send = |client: Client| {
            let request = client.put_object().bucket(bucket).key(key).body(body.clone().into());
            request.customize().disable_payload_signing().send()
        };
        self.request(location, time_to_send(&body), send).await.map(drop)
    }

    async fn delete(&self, folder: &Location, objects: &[Location]) -> Result<()> {
        for batch in objects.chunks(KEYS_PER_DELETE) {
            self.delete_batch(folder, batch).await?;
        }
        Ok(())
    }

    async fn delete_version(&self, object: &Object) -> Result<()> {
        let Object { location, etag, .. } = object;
        let (bucket, key) = location.bucket_and_key();
        let delete = |condition: Option<String>| {
            self.request(location, Duration::ZERO, move |client: Client| {
                client.delete_object().bucket(bucket).key(key).set_if_match(condition.clone()).send()
            })
        };
        let outcome = match self.head(location).await {
            Ok(found) if found.etag == *etag => match delete(etag.clone()).await {
                // Some stores refuse the condition itself.
                Err(Error::Refused { .. }) => delete(None).await.map(drop),
                outcome => outcome.map(drop),
            },
            outcome => outcome.map(drop),
        };
        match outcome {
            Err(Error::NotFound { .. } | Error::Changed { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    async fn begin_upload(&self, location: &Location) -> Result<Upload> {
        self.create_multipart(location).await
    }

    async fn complete(&self, upload: &Upload) -> Result<()> {
        self.complete_multipart(upload).await
    }

    async fn is_completed(&self, upload: &Upload) -> Result<bool> {
        self.made_by(upload).await
    }

    async fn abort(&self, upload: &Upload) -> Result<()> {
        self.abort_multipart(upload).await
    }
}

fn time_to_send(body: &[u8]) -> Duration {
    Duration::from_secs(body.len() as u64 / SLOWEST_UPLOAD)
}

fn silent(at: &Location, limit: Duration) -> Error {
    ErrorKind::Unavailable.at(at, format!("the store gave no answer for {limit:?}"))
}

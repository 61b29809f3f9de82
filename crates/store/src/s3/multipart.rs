//! Multipart uploads. An [`Upload`]'s id is a token of ours, a dot, and the store's own id. The token also
//! goes in the object's metadata, which is how a completed upload is recognised.

use std::time::Duration;

use aws_sdk_s3::Client;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;

use super::{S3, time_to_send};
use crate::{Error, ErrorKind, Location, Result, Upload};

const TOKEN: &str = "slatemill-upload";

impl S3 {
    pub(super) async fn create_multipart(&self, at: &Location) -> Result<Upload> {
        let (bucket, key) = at.bucket_and_key();
        let token = &uuid::Uuid::new_v4().simple().to_string()[20..];
        let send = |client: Client| {
            client.create_multipart_upload().bucket(bucket).key(key).metadata(TOKEN, token).send()
        };
        let id = self.request(at, Duration::ZERO, send).await?.upload_id;
        let id =
            id.ok_or_else(|| ErrorKind::Refused.at(at, "the store does not support multipart uploads"))?;
        Ok(Upload { location: at.clone(), id: format!("{token}.{id}") })
    }

    /// Sends a part. They are numbered from 1.
    pub async fn put_part(&self, upload: &Upload, number: i32, body: Bytes) -> Result<()> {
        let (bucket, key) = upload.location.bucket_and_key();
        let (_, id) = token_and_id(upload)?;
        let send = |client: Client| {
            let request = client.upload_part().bucket(bucket).key(key).upload_id(id).part_number(number);
            request.body(body.clone().into()).customize().disable_payload_signing().send()
        };
        self.request(&upload.location, time_to_send(&body), send).await.map(drop)
    }

    pub(super) async fn complete_multipart(&self, upload: &Upload) -> Result<()> {
        let Err(error) = self.join_parts(upload).await else { return Ok(()) };
        if error.kind() == ErrorKind::Unavailable {
            return Err(error);
        }
        // An earlier or concurrent call may have won, which stores report in several ways.
        match error {
            _ if self.made_by(upload).await? => Ok(()),
            Error::NotFound { .. } => Err(Error::upload_gone(&upload.location)),
            error => Err(error),
        }
    }

    pub(super) async fn made_by(&self, upload: &Upload) -> Result<bool> {
        let (token, _) = token_and_id(upload)?;
        let found = match self.describe(&upload.location).await {
            Err(Error::NotFound { .. }) => None,
            found => found?.metadata.and_then(|mut metadata| metadata.remove(TOKEN)),
        };
        Ok(found.as_deref() == Some(token))
    }

    async fn join_parts(&self, upload: &Upload) -> Result<()> {
        let (bucket, key) = upload.location.bucket_and_key();
        let (_, id) = token_and_id(upload)?;
        let parts =
            CompletedMultipartUpload::builder().set_parts(Some(self.list_parts(upload).await?)).build();
        let send = |client: Client| {
            let request = client.complete_multipart_upload().bucket(bucket).key(key).upload_id(id);
            request.multipart_upload(parts.clone()).send()
        };
        self.request(&upload.location, 5 * self.retries.patience.silence, send).await.map(drop)
    }

    /// The store remembers the parts, so a job's status need not.
    async fn list_parts(&self, upload: &Upload) -> Result<Vec<CompletedPart>> {
        let (bucket, key) = upload.location.bucket_and_key();
        let (_, id) = token_and_id(upload)?;
        let mut parts = Vec::new();
        let mut marker = None;
        loop {
            let send = |client: Client| {
                let request = client.list_parts().bucket(bucket).key(key).upload_id(id);
                request.set_part_number_marker(marker.clone()).send()
            };
            let page = self.request(&upload.location, Duration::ZERO, send).await?;
            parts.extend(page.parts().iter().map(|part| {
                CompletedPart::builder()
                    .set_part_number(part.part_number)
                    .set_e_tag(part.e_tag.clone())
                    .build()
            }));
            marker = page.next_part_number_marker.filter(|_| page.is_truncated == Some(true));
            if marker.is_none() {
                break;
            }
        }
        let whole =
            !parts.is_empty() && parts.iter().zip(1..).all(|(part, number)| part.part_number == Some(number));
        if whole { Ok(parts) } else { Err(Error::upload_gone(&upload.location)) }
    }

    pub(super) async fn abort_multipart(&self, upload: &Upload) -> Result<()> {
        let (bucket, key) = upload.location.bucket_and_key();
        let (_, id) = token_and_id(upload)?;
        let send =
            |client: Client| client.abort_multipart_upload().bucket(bucket).key(key).upload_id(id).send();
        match self.request(&upload.location, Duration::ZERO, send).await {
            Ok(_) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn token_and_id(upload: &Upload) -> Result<(&str, &str)> {
    let malformed =
        || ErrorKind::Invalid.at(&upload.location, format!("{:?} is not an upload's id", upload.id));
    upload.id.split_once('.').ok_or_else(malformed)
}

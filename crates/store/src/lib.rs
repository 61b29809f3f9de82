//! One object-store interface over S3 and a local folder.
